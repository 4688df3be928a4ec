"""`fl audit`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.cli._options import (
    Against,
    Budget,
    Fixed,
    RerunStale,
    Resources,
    Results,
    Slurm,
    Workers,
    slurm_request,
    tuning_protocol,
)

EXAMPLE = "fl audit median model=mlp clients=20 rounds=10 --attack lie"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DEFENSE]... [CELL.yaml] [KEY=VALUE]...",
            help="A defense is a name, or a chain such as clip+median.",
        ),
    ] = None,
    benchmark: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK", help="Use this task of the benchmark. May be repeated."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick/--full", help="--full tries more strengths and seeds.")
    ] = True,
    attack: Annotated[
        list[str] | None,
        typer.Option(
            help="Try only this attack and your own. With no defense, try it against those of the "
            "benchmark. May be repeated."
        ),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(help="Leave this attack out. May be repeated.")
    ] = None,
    share: Annotated[
        list[float] | None,
        typer.Option(help="An attacker share, in place of 0.1 to 0.4. May be repeated."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="The accuracy below oracle's that is a break. By default 0.1."),
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Tune the defenses first, as `fl tune` does.")
    ] = False,
    budget: Budget = None,
    against: Against = None,
    fixed: Fixed = None,
    json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    results: Results = Path("results"),
    workers: Workers = None,
    slurm: Slurm = False,
    resource: Resources = None,
    rerun_stale: RerunStale = False,
) -> None:
    """Find the worst that the attacks can do to defenses, and rank them. It resumes.

    With nothing but defenses, plugins and a place to run, this is the benchmark.
    """
    import sys
    from contextlib import redirect_stdout
    from functools import partial

    from fl.audit import printout, procedure, saved
    from fl.audit.attack_suite import suite_for
    from fl.audit.command_line import (
        changes_task,
        method_of,
        names_built_in_attack,
        no_defense,
        split_words,
    )
    from fl.audit.scope import FULL, QUICK, Scope
    from fl.benchmark import printout as ranking
    from fl.benchmark.definition import Benchmark
    from fl.benchmark.submission import Submission
    from fl.errors import InputError
    from fl.launch.sweep import sweep

    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"--tolerance cannot be {tolerance:g}: for 10 points, give 0.1.")
    if not tune and (budget is not None or against or fixed):
        raise InputError("--budget, --against and --fixed need --tune.")
    protocol = tuning_protocol(budget, against, fixed) if tune else None
    where = slurm_request(slurm, resource)
    train = partial(sweep, results=results, workers=workers, slurm=where, rerun_stale=rerun_stale)
    with redirect_stdout(sys.stderr):  # A plugin may print.
        defenses, given = split_words(words or ())
        narrowed = (defenses and attack) or names_built_in_attack(skip or ())
        if changes_task(given) or narrowed or tune or share or not quick:
            if not defenses:
                raise no_defense("audit", words or ())
            if benchmark:
                given = Benchmark.shipped().changed(benchmark, given)
            scope = Scope.of(defenses, given, QUICK if quick else FULL, share or ())
            suite = suite_for(scope, attack or (), skip or ())
            scope = scope.tuned(protocol, results, train) if protocol else scope
            audits = procedure.audit(scope, suite, 0.1 if tolerance is None else tolerance, train)
            show = printout.as_json if json else printout.as_text
            output = show(audits, saved.write(audits, results))
        else:
            if tolerance is not None:
                raise InputError("The benchmark has its own rule for a break, and no --tolerance.")
            attacks = [method_of("attack", word) for word in attack or ()]
            asked = Submission.of(defenses, given, benchmark or (), attacks, skip or ())
            board, folder = asked.run(results, train)
            output = (ranking.as_json if json else ranking.as_text)(asked, board, folder)
    print(output)
