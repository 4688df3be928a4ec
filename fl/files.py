"""Reading and writing files that other processes, on other nodes too, use at the same time."""

import errno
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_PACKAGE = Path(__file__).parent
SHIPPED = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
"""The folder with the workflow, the studies and the profiles, in a wheel or the checkout."""


def named_studies() -> dict[str, Path]:
    """Return the study files that run by name: the project's own, or else those that we ship."""
    folders = SHIPPED / "config" / "studies", Path("config", "studies")
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.y*ml"))}


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def json_text(content: Any) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as file:
        file.write(json_text(content).encode())


def write_changed(texts: Mapping[Path, str]) -> None:
    """Write each of these files, unless it has that text already."""
    for path, text in texts.items():
        if read_if_present(path) != text.encode():
            with atomic(path) as file:
                file.write(text.encode())


def read_if_present(path: Path) -> bytes | None:
    """Return the content of a file, or None if there is no such file."""
    try:
        try:
            return path.read_bytes()
        except OSError as error:
            # NFS says this when another node has just replaced the file. The new one can be read.
            if error.errno != errno.ESTALE:
                raise
            return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def modified(path: Path) -> int:
    """Return when a file or folder last changed, in nanoseconds, or 0 if it is absent."""
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0
