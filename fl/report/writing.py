"""Writing a report's files. Only what a report wrote, and nobody has edited, is ever deleted."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from fl.files import atomic, write_json

_RECORD = ".written.json"


def replace_all(folder: Path, kind: str, files: Mapping[str, bytes]) -> None:
    """Make these the folder's generated files of their kind. Their names may hold a subfolder."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        record = {}
    known, own = record.get(kind, {}), folder / kind if (folder / kind).is_dir() else folder
    # By what is in the folder, since a record that someone sent could name any path.
    for path in filter(Path.is_file, own.glob("*")):
        name = path.relative_to(folder).as_posix()
        if name in known and name not in files and _digest(path.read_bytes()) == known[name]:
            path.unlink()
    for name, content in files.items():
        write(folder / name, content)
    written = {name: _digest(content) for name, content in sorted(files.items())}
    if written != known:
        write_json(folder / _RECORD, record | {kind: written})


def write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
