"""`fl init`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from fl.files import SHIPPED

EXAMPLE = "fl init my-project"
_COPIED = ("Snakefile", ".gitignore", "profiles")
"""pyproject.toml puts these and config/ into the wheel."""
_STARTERS = {"starter.yaml": "config/studies", "starter.py": "plugins"}
"""The files of config/starter, each with its folder in a project."""


def command(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a project, with a starter study and a starter plugin. It overwrites no file."""
    for part in _COPIED:
        for file in (SHIPPED / part, *sorted((SHIPPED / part).rglob("*"))):
            if not file.is_dir() and "__pycache__" not in file.parts:
                _place(file.read_bytes(), folder / file.relative_to(SHIPPED))
    config = (SHIPPED / "config" / "config.yaml").read_bytes()
    config = re.sub(rb"(?m)^studies: .*", b"studies: [starter]", config)
    _place(config, folder / "config" / "config.yaml")
    for name, place in _STARTERS.items():
        _place((SHIPPED / "config" / "starter" / name).read_bytes(), folder / place / name)
    link = folder / "slurm"
    if not link.is_symlink() and not link.exists():
        link.symlink_to("profiles/slurm")
    print(
        f"The project is in {folder}. There, `snakemake --cores all starter` compares the defense "
        "in plugins/starter.py\nwith two others, as config/studies/starter.yaml says. "
        "`fl list studies` shows the papers' studies."
    )


def _place(content: bytes, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    elif target.read_bytes() != content:
        print(f"Kept your own {target}.")
