"""Options that several commands share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from fl.errors import InputError, unknown

Studies = Annotated[list[str] | None, typer.Argument(help="Studies by name. By default all.")]
Results = Annotated[Path, typer.Option(help="The results folder.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Local processes, or array tasks at once.")
]
Slurm = Annotated[bool, typer.Option("--slurm", help="Submit the cells as SLURM arrays.")]
Resources = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="With --slurm: gpus=0, minutes=30 and so on."),
]
RerunStale = Annotated[
    bool, typer.Option("--rerun-stale", help="Discard stale results and train them again.")
]


def slurm_request(slurm: bool, resources: list[str] | None) -> dict[str, Any] | bool:
    """Turn --slurm and --resource into the `slurm` argument of `sweep`."""
    from fl.settings.reading import parse_assignments

    if resources and not slurm:
        raise InputError("--resource needs --slurm.")
    return parse_assignments(resources or ()) if slurm else False


def each_manifest(
    results: Path, names: list[str] | None, faults: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield the studies that can be read. Append what is wrong with the others to `faults`."""
    from fl.studies.manifest import current_manifest
    from fl.studies.recorded import study_names

    known = study_names(results)
    for name in names or ():
        if name not in known:
            raise unknown("study", name, known)
    for name in names or known:
        try:
            yield current_manifest(results, name)
        except InputError as error:
            faults.append(str(error))
