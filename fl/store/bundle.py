"""A bundle: the finished cells of a study in one file, results/<study>/cells.tar.xz.

docs/results.md states the format. Cells are read straight from a bundle, which is never unpacked
into the folders that it names.
"""

import io
import json
import lzma
import tarfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from typing_extensions import TypedDict

from fl.errors import InputError
from fl.files import atomic, modified, read_if_present
from fl.store.records import Damaged, parse_versioned

FILE = "cells.tar.xz"
FORMAT = 1
_INDEX = "bundle.json"
MAX_BYTES = 2**31
"""The most that a bundle may hold once it is unpacked, since it is read into memory."""
_LISTING_SECONDS = 2

Cells = dict[str, dict[str, bytes]]
"""The content of each cell's files, by the cell's id and the file's name."""

_listings: dict[Path, tuple[float, dict[str, Path]]] = {}


class _Index(TypedDict):
    format: int
    cells: list[str]


def find(results: Path, id: str) -> dict[str, bytes] | None:
    """Return the files of the cell with this id, if a bundle under `results` holds it."""
    path = _listing(results).get(id)
    return read(path).get(id) if path and path.exists() else None


def ids_under(results: Path) -> set[str]:
    return set(_listing(results))


def ids_in(path: Path) -> list[str]:
    return _ids(path.absolute(), modified(path))


def read(path: Path) -> Cells:
    return _read(path.absolute(), modified(path))


def write(path: Path, cells: Mapping[str, Mapping[str, bytes]]) -> None:
    if read_if_present(path) != (content := content_of(cells)):
        with atomic(path) as file:
            file.write(content)
    _listings.clear()


def content_of(cells: Mapping[str, Mapping[str, bytes]]) -> bytes:
    """Equal cells give equal bytes, so git sees a change only if there is one."""
    members = {_INDEX: json.dumps({"format": FORMAT, "cells": sorted(cells)}, indent=0).encode()}
    # Files of one kind compress best when they follow each other.
    for name, id in sorted((name, id) for id, files in cells.items() for name in files):
        members[f"cells/{id}/{name}"] = cells[id][name]
    return packed(members)


def packed(members: Mapping[str, bytes]) -> bytes:
    """Return a tar.xz of these files, in their order and with no date or owner."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:xz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _listing(results: Path) -> dict[str, Path]:
    """Map each bundled id to its bundle. A plan asks once for each cell, so this is cached."""
    results = results.absolute()
    listed, paths = _listings.get(results, (-_LISTING_SECONDS, {}))
    if time.monotonic() - listed >= _LISTING_SECONDS:
        bundles = sorted(results.glob(f"*/{FILE}"), reverse=True)
        paths = {id: path for path in bundles for id in ids_in(path)}
        _listings[results] = time.monotonic(), paths
    return paths


@lru_cache(maxsize=1024)
def _ids(path: Path, stamp: int) -> list[str]:
    """Read only the index, which is the first member. `stamp` keys the cache."""
    with _members(path) as members:
        return parse_versioned(next(members, ("", b""))[1], _Index, FORMAT, path)["cells"]


@lru_cache(maxsize=64)
def _read(path: Path, stamp: int) -> Cells:
    cells: Cells = {id: {} for id in _ids(path, stamp)}
    with _members(path) as members:
        for name, content in members:
            id, _, file = name.removeprefix("cells/").partition("/")
            if id in cells:
                cells[id][file] = content
    return cells


@contextmanager
def _members(path: Path) -> Iterator[Iterator[tuple[str, bytes]]]:
    def each(archive: tarfile.TarFile, stream: io.BufferedIOBase) -> Iterator[tuple[str, bytes]]:
        size = 0
        for member in archive:
            if (size := size + member.size + tarfile.BLOCKSIZE) > MAX_BYTES:
                raise InputError(f"{path} holds more than the limit of {MAX_BYTES // 2**30} GiB.")
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file.read()
        stream.read(2**20)  # xz verifies its checksum at the end, after tar's padding.

    try:
        with lzma.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            yield each(archive, stream)
    except (Damaged, lzma.LZMAError, tarfile.TarError, EOFError):
        # Not Damaged, for which all of its cells would be trained again unasked.
        raise InputError(f"{path} is damaged. Restore it, as from git, or delete it.") from None
