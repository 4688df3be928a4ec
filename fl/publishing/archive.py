"""The file that `fl bundle --out` writes. docs/publishing.md states its format.

It may come from anyone. So it is read into memory and checked before anything is written.
"""

import hashlib
import io
import json
import lzma
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import FiniteFloat
from typing_extensions import TypedDict

from fl import __version__
from fl.errors import InputError
from fl.files import atomic, json_text
from fl.store import bundle
from fl.store.records import parse_versioned
from fl.studies.study import check_name

FORMAT = 1
INDEX, SUMS, REQUIREMENTS = "contents.json", "SHA256SUMS", "requirements.txt"
_LISTED = 10


class StoredMetric(TypedDict):
    """A plugin's metric with its values, so that tables can be built without running it."""

    higher_is_better: bool
    unit: str
    values: dict[str, FiniteFloat | None]
    """By the cell's id."""


class Index(TypedDict):
    format: int
    study: str
    fl: str
    """See `installed_fl`."""
    python: str
    sources: dict[str, str]
    """The member that holds each of the user's files, by the location that results give it."""
    metrics: dict[str, StoredMetric]


@dataclass(frozen=True)
class Archive:
    index: Mapping[str, Any]
    """An `Index`."""
    files: Mapping[str, bytes]
    """The content of each member, by its path."""

    @property
    def folder(self) -> str:
        return f"results/{self.index['study']}"

    def write(self, path: Path) -> None:
        members = {INDEX: json_text(self.index).encode(), **dict(sorted(self.files.items()))}
        _check_paths(list(members), path)
        with atomic(path) as file:
            file.write(bundle.packed(members | {SUMS: _sums(members).encode()}))

    def extract(self, folder: Path, names: list[str] | None = None) -> None:
        """Write these members, or all, as plain files. `folder` must be new or empty."""
        for name in self.files if names is None else names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(self.files[name])


def read_archive(path: Path) -> Archive:
    """Read an archive, and raise unless each of its files has the recorded checksum."""
    files = _members(path)
    if not {INDEX, SUMS} <= files.keys():
        raise InputError(
            f"{path} has no {INDEX} or no {SUMS}. It must come from `fl bundle STUDY --out FILE`; "
            f"a study's own {bundle.FILE} is only a part of that."
        )
    lines = (line.partition("  ") for line in files[SUMS].decode(errors="replace").splitlines())
    recorded = {name: digest for digest, _, name in lines}
    faults = [f"{json.dumps(name)} is absent" for name in recorded.keys() - files.keys()]
    for name in files.keys() - {SUMS}:
        if name not in recorded:
            faults.append(f"{name} has no checksum")
        elif recorded[name] != sha256(files[name]):
            faults.append(f"{name} does not have its checksum")
    if faults:
        raise InputError(listed(f"{path} has changed since it was made:", sorted(faults)))
    index = parse_versioned(files[INDEX], Index, FORMAT, path / INDEX)
    check_name(index["study"])
    archive = Archive(index, files)
    own = (f"{archive.folder}/{name}" for name in ("study.json", bundle.FILE))
    if absent := {*own, *index["sources"].values()} - files.keys():
        raise InputError(f"{path} lacks {json.dumps(min(absent))}.")
    return archive


def installed_fl() -> str:
    """Return our version with a digest of our source, which tells apart two commits of it."""
    package = Path(__file__).parents[1]
    sources = sorted(set(package.rglob("*.py")) - set(package.glob("template/**/*.py")))
    return f"{__version__}+{sha256(b''.join(map(Path.read_bytes, sources)))[:8]}"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def listed(heading: str, lines: list[str]) -> str:
    """Return a heading with the first of these lines below it."""
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return "\n  ".join([heading, *lines[:_LISTED], *more])


def _sums(members: Mapping[str, bytes]) -> str:
    return "".join(f"{sha256(content)}  {name}\n" for name, content in members.items())


def _members(path: Path) -> dict[str, bytes]:
    too_large = InputError(f"{path} holds more than the limit of {bundle.MAX_BYTES // 2**30} GiB.")
    try:
        with lzma.open(path) as stream:
            content = stream.read(bundle.MAX_BYTES + 1)
        if len(content) > bundle.MAX_BYTES:
            raise too_large
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            members = [member for member in archive if not member.isdir()]
            if odd := [m.name for m in members if not m.isfile() or m.issparse()]:
                raise InputError(f"{path} holds {json.dumps(odd[0])}, which is not a plain file.")
            names = [member.name.removeprefix("./") for member in members]
            _check_paths(names, path)
            opened = zip(names, map(archive.extractfile, members), strict=True)
            return {name: file.read() for name, file in opened if file}
    except (lzma.LZMAError, tarfile.TarError, EOFError):
        raise InputError(
            f"{path} is damaged, or does not come from `fl bundle STUDY --out FILE`."
        ) from None


def _check_paths(names: list[str], archive: Path) -> None:
    """Refuse a path that leads out of its folder, or that collides with another."""
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    seen = set()
    for name in names:
        leaves = not {"", ".", ".."}.isdisjoint(name.split("/"))
        if leaves or "\\" in name or not name.isprintable() or name in folders or name in seen:
            raise InputError(f"{archive} cannot hold a file with the path {json.dumps(name)}.")
        seen.add(name)
