"""How stored results name a user's file: by its path from the project, never an absolute one."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path


def absolute(path: Path | str) -> Path:
    """Make a path absolute and remove `..`. Links stay, since `results` or `data` often is one."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def project_of(results: Path) -> Path:
    return absolute(results).parent


def location(path: Path | str, project: Path) -> str:
    """Return a path such as `data/own.csv`, which stays the same when the project is moved.

    The path to a file far from the project would show this machine's folders, so a hash replaces
    them, as in `~1f2e3d4c/own.csv`.
    """
    return _location(absolute(path), project)


@lru_cache(maxsize=1024)
def _location(path: Path, project: Path) -> str:
    if path.is_relative_to(project):
        return path.relative_to(project).as_posix()
    path, project = path.parent.resolve() / path.name, project.resolve()
    common = Path(os.path.commonpath([path, project]))
    if common == common.parent or common in Path.home().parents:
        return f"~{hashlib.sha256(bytes(path.parent)).hexdigest()[:8]}/{path.name}"
    return Path(os.path.relpath(path, project)).as_posix()


def is_outside(location: str) -> bool:
    return location.startswith(("../", "~"))
