"""Options that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fl.errors import InputError, unknown

if TYPE_CHECKING:
    from fl.tuning.protocol import Protocol

Defenses = Annotated[
    list[str],
    typer.Argument(
        metavar="DEFENSE... [CELL.yaml] [KEY=VALUE]...",
        help="A defense is a name, or a chain such as clip+median.",
    ),
]
Budget = Annotated[int | None, typer.Option(help="Draws of tuning for each defense. By default 8.")]
Against = Annotated[
    list[str] | None,
    typer.Option(metavar="ATTACK", help="Tune against this attack too. May be repeated."),
]
Fixed = Annotated[
    list[str] | None,
    typer.Option(metavar="SETTING", help="Do not tune lr, or worker_momentum. May be repeated."),
]
Studies = Annotated[list[str] | None, typer.Argument(help="Studies by name. By default all.")]
Results = Annotated[Path, typer.Option(help="The results folder.")]
BundleFile = Annotated[Path, typer.Argument(help="What `fl bundle STUDY --out FILE` wrote.")]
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


def tuning_protocol(
    budget: int | None, against: list[str] | None, fixed: list[str] | None, **more: Any
) -> "Protocol":
    """Turn --budget, --against and --fixed into what `tune` holds in a study."""
    from fl.audit.command_line import method_of
    from fl.tuning.protocol import Protocol

    attacks = [method_of("attack", word) for word in against or ()]
    given = {"against": attacks, "fixed": fixed or (), **more}
    return Protocol.of(given if budget is None else given | {"budget": budget})


@contextmanager
def plain_text() -> Iterator[Callable[[str], None]]:
    """Yield a `print` for a stranger's text. In it and in errors, control characters are shown."""

    def plain(text: str) -> str:
        return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)

    try:
        yield lambda text: print(plain(text), flush=True)
    except InputError as error:
        raise InputError(plain(str(error))) from None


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
