"""`fl sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.cli._options import RerunStale, Resources, Results, Slurm, Workers, slurm_request

EXAMPLE = "fl sweep model=mlp clients=20 rounds=10 attack=lie 'defense=[fedavg,krum]'"


def command(
    settings: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="A value such as [a,b] is an axis.")
    ],
    name: Annotated[
        str | None, typer.Option(help="Keep it as a study, for `fl status` and `fl report`.")
    ] = None,
    results: Results = Path("results"),
    workers: Workers = None,
    slurm: Slurm = False,
    resource: Resources = None,
    rerun_stale: RerunStale = False,
) -> None:
    """Train a grid of cells without a study file, and print a row for each."""
    from fl.errors import InputError
    from fl.launch.sweep import sweep
    from fl.settings.reading import parse_assignments
    from fl.store.records import METRICS
    from fl.store.status import FINISHED
    from fl.studies.grids import Grid

    grid = Grid({}, {}).overridden(parse_assignments(settings))
    frame = sweep(
        [grid.settings],
        grid=grid.axes,
        name=name,
        results=results,
        workers=workers,
        slurm=slurm_request(slurm, resource),
        rerun_stale=rerun_stale,
    )
    shown = (metric for metric in METRICS if metric != "best_accuracy")  # The test set picks that.
    measured = [metric for metric in shown if frame[metric].notna().any()]
    columns = ["cell", *(axis for axis in grid.axes if axis in frame), "status", *measured]
    print(frame[columns].to_string(index=False, na_rep="", float_format="{:.4g}".format))
    if unfinished := (~frame["status"].isin(FINISHED)).sum():
        raise InputError(f"{unfinished} of {len(frame)} cells have no current result.")
