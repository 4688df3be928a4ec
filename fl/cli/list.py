"""`fl list`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "fl list krum"


def command(
    name: Annotated[
        str | None,
        typer.Argument(help="attacks, defenses, models, datasets, settings, studies, or one name."),
    ] = None,
    plugin: Annotated[list[Path] | None, typer.Option(help="Load this file too.")] = None,
) -> None:
    """List the attacks, defenses, models, data sets or studies, or describe one."""
    from fl.settings.plugins import load_plugins
    from fl.settings.reference import listing

    load_plugins(plugin or ())
    print("\n".join(_studies()) if name == "studies" else listing(name))


def _studies() -> Iterator[str]:
    from textwrap import shorten

    from fl.files import named_studies
    from fl.settings.reading import read_yaml

    studies = named_studies()
    for folder in dict.fromkeys(path.parent for path in studies.values()):
        yield f"In {folder}:"
        for name, path in studies.items():
            if path.parent == folder:
                about = str(read_yaml(path).get("description") or "")
                yield f"  {name:19} {shorten(about, 78, placeholder=' ...')}".rstrip()
