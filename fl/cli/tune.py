"""`fl tune`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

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

EXAMPLE = "fl tune krum median model=mlp clients=20 rounds=10 --against lie --budget 4"


def command(
    words: Defenses,
    budget: Budget = None,
    against: Against = None,
    fixed: Fixed = None,
    seeds: Annotated[int, typer.Option(help="Seeds for each draw and attack.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    results: Results = Path("results"),
    workers: Workers = None,
    slurm: Slurm = False,
    resource: Resources = None,
    rerun_stale: RerunStale = False,
) -> None:
    """Tune defenses on the same budget, by validation accuracy in the worst case. It resumes."""
    import json
    import sys
    from contextlib import redirect_stdout
    from functools import partial

    from fl.audit.command_line import no_defense, split_words
    from fl.audit.scope import labelled
    from fl.errors import InputError
    from fl.launch.sweep import sweep
    from fl.launch.tune import tune

    where = slurm_request(slurm, resource)
    protocol = tuning_protocol(budget, against, fixed, seeds=seeds)
    train = partial(sweep, results=results, workers=workers, slurm=where, rerun_stale=rerun_stale)
    with redirect_stdout(sys.stderr):  # A plugin may print.
        defenses, given = split_words(words)
        if not defenses:
            raise no_defense("tune", words)
        if any(str(key).partition(".")[0] == "attack" for key in given):
            raise InputError("Name the attacks of the draws with --against, not with attack=.")
        if "defense" in given:
            raise InputError("Give the defense as the first argument, not as defense=.")
        found = tune(*labelled(defenses, given), protocol, results, train)
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        print("\n\n".join("\n".join(_lines(*pair)) for pair in found.items()))
        print("\nThe last columns are the final validation accuracy (%). A diverged run has 0.")


def _lines(defense: str, search: dict[str, Any]) -> Iterator[str]:
    import json
    import shlex

    from fl.audit.printout import aligned
    from fl.report.load.axes import text
    from fl.settings.registry import unverified_remarks

    trials = search["trials"]
    rows = [("draw", *search["ranges"], *trials[0]["cells"], "worst", "")]
    for trial in trials:
        scores = (
            f"{100 * a:.1f}" for a in (*trial["validation_accuracy"].values(), trial["worst"])
        )
        marks = {"chosen": trial["draw"] == search["winner"], "diverged": trial["diverged"]}
        mark = ", ".join(word for word, applies in marks.items() if applies)
        rows.append((str(trial["draw"]), *map(text, trial["values"].values()), *scores, mark))
    words = (
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in search["chosen"].items()
    )
    yield f"{defense}: {shlex.join(words) or 'nothing to tune'}"
    yield from (f"  {name} is drawn from {range}" for name, range in search["ranges"].items())
    yield from aligned(rows)
    if all(trial["broken"] for trial in trials):
        yield "Every draw ends near chance in its worst case, so the best mean wins."
    for remark in unverified_remarks("defense", defense):
        yield f"Remark: {remark}"
