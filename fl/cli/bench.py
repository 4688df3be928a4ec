"""`fl bench`."""

from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "fl bench --only small --repeats 3"


def command(
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings to lay over every workload."),
    ] = None,
    only: Annotated[
        str,
        typer.Option(
            help="Sections, with commas between: cross_device, demo, small, population, "
            "cross_silo, lora, lora_full, attacks, screening, rules. By default all."
        ),
    ] = "",
    repeats: Annotated[int, typer.Option(min=1, help="Timed turns after the warm-up.")] = 5,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")] = Path("bench.json"),
) -> None:
    """Time rounds against a textbook loop and other libraries, and time each method."""
    from fl.settings.reading import parse_assignments
    from fl.store.identity import Cell

    overrides = parse_assignments(settings or [])
    checked = Cell.of(overrides).settings

    from fl.bench.suite import run_sections

    names = [name.strip() for name in only.split(",") if name.strip()]
    run_sections(names, checked.device, checked.threads, repeats, overrides, out)
