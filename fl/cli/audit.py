"""`fl audit`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.cli._options import (
    Against,
    Budget,
    Defenses,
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
    words: Defenses,
    benchmark: Annotated[
        str | None,
        typer.Option(metavar="TIER", help="Start from this tier's settings: mnist or cifar10."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick/--full", help="--full tries more strengths and seeds.")
    ] = True,
    attack: Annotated[
        list[str] | None, typer.Option(help="Try only this attack and your own. May be repeated.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(help="Leave this attack out. May be repeated.")
    ] = None,
    share: Annotated[
        list[float] | None,
        typer.Option(help="An attacker share, in place of 0.1 to 0.4. May be repeated."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="The accuracy below oracle's, as a fraction, that is a break.")
    ] = 0.1,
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

    from fl.audit.benchmark import borrowing
    from fl.audit.command_line import AuditRequest
    from fl.audit.leaderboard import write
    from fl.audit.printout import as_json, as_text
    from fl.audit.procedure import audit
    from fl.errors import InputError

    if not 0 <= tolerance < 1:
        raise InputError(f"--tolerance cannot be {tolerance:g}: for 10 points, give 0.1.")
    if not tune and (budget is not None or against or fixed):
        raise InputError("--budget, --against and --fixed need --tune.")
    protocol = tuning_protocol(budget, against, fixed) if tune else None
    where = slurm_request(slurm, resource)
    train = borrowing(results, workers=workers, slurm=where, rerun_stale=rerun_stale)
    with redirect_stdout(sys.stderr):  # A plugin may print.
        asked = AuditRequest.of(
            words, benchmark, not quick, attack or (), skip or (), share or (), tune
        )
        scope = asked.scope.tuned(protocol, results, train) if protocol else asked.scope
        audits = audit(scope, asked.suite, tolerance, train)
        written = write(audits, asked.tier, results)
    print(as_json(audits, written) if json else as_text(audits, written))
