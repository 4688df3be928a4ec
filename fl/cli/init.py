"""`fl init`."""

from pathlib import Path
from typing import Annotated

import typer

from fl.files import SHIPPED

_PARTS = ("Snakefile", ".gitignore", "config", "profiles")
"""pyproject.toml puts the same ones into the wheel."""


def command(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a project: a Snakefile, the studies and the profiles."""
    for part in _PARTS:
        for file in (SHIPPED / part, *sorted((SHIPPED / part).rglob("*"))):
            if not file.is_dir() and "__pycache__" not in file.parts:
                _place(file.read_bytes(), folder / file.relative_to(SHIPPED))
    link = folder / "slurm"
    if not link.is_symlink() and not link.exists():
        link.symlink_to("profiles/slurm")
    print(f"The project is in {folder}. Try `snakemake --cores all demo` there.")


def _place(content: bytes, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    elif target.read_bytes() != content:
        print(f"Kept your own {target}.")
