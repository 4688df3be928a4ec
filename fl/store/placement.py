"""Which folder of results/cells belongs to a cell that reads the user's own files.

An id knows a file by its name alone, so that it survives a move of the file. Where that id's folder
was made from another file of the same name, the cell gets a variant of the id: `<id>-<6 digits>`.
A folder is the cell's if each of its files has the same location or the same content.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from fl.data.loading import data_settings
from fl.errors import InputError
from fl.files import write_json
from fl.settings.baseline import BASELINE
from fl.settings.reading import plain
from fl.store.absence import Seen, as_last_seen, recall
from fl.store.fingerprint import Fingerprint, completed, differences, lineage, same_version
from fl.store.folder import CellFolder, has_fields, is_fingerprint
from fl.store.identity import Cell, data_word, plain_id, slug
from fl.store.locations import absolute, location, project_of
from fl.store.migrate import words_in


class Store:
    """The cells under one results folder, and those that are being planned for it."""

    def __init__(self, results: Path) -> None:
        self.cells, self.project = results / "cells", project_of(results)
        self._owners: dict[str, Fingerprint | None] = {}
        self._planned: set[str] = set()
        self._recalled: dict[str, dict[str, Any] | None] = {}
        self._namesakes: dict[Path, bool] = {}
        self.in_bf16: list[str] = []
        """Folders that were passed over only because a cell names no precision, and so has fp32."""

    def cell(self, given: Mapping[str, Any], seen: Seen | None = None) -> Cell:
        """`Cell.of`, where results stand in for absent data in deciding the defaults."""
        asked = data_settings(plain(given))
        if (key := repr(asked)) not in self._recalled:
            self._recalled[key] = self._recall(asked, seen or {})
        return Cell.of(given, self._recalled[key])

    def place(self, cell: Cell, seen: Seen | None = None) -> Cell:
        """The cell with the id of its folder, which no other file's cell is given afterwards."""
        passed_over = []
        for alias, names_precision in cell.aliases():
            if self._ids[alias.id]:
                placed = self._place(alias, seen)
                used = CellFolder(self.cells / placed.id).precision_used()
                if used and (names_precision or used == cell.settings.precision):
                    return placed
                passed_over += [placed.id] if used == "bf16" else []
        if "precision" not in cell.settings.model_fields_set:
            self.in_bf16 += passed_over
        if parent := cell.parent and self.place(cell.parent, seen):
            digests = (cell.digest_after(parent), *(part.digest for part in parent.lineage()))
            cell = replace(cell, digests=digests)
        return self._place(cell, seen)

    def _place(self, cell: Cell, seen: Seen | None) -> Cell:
        parent = cell.parent and self._place(cell.parent, seen)
        if not cell.files and not (parent and parent.project):
            return cell
        cell = replace(cell, project=self.project, variants=("", *getattr(parent, "variants", ())))
        wanted = as_last_seen(cell, seen or {})
        taken = self._ids[cell.id]
        ranks = {id: rank for id in taken if (rank := self._rank(id, cell, wanted))}
        if ranks:
            id = max(sorted(ranks), key=ranks.__getitem__)
        else:
            id = next(id for id in _names(cell.id, wanted) if id not in taken or self._is_free(id))
        if id not in self._planned:
            self._planned.add(id)
            self._owners[id] = wanted
            taken.add(id)
        if id == cell.id:
            return cell
        return replace(cell, variants=(id.removeprefix(cell.id), *cell.variants[1:]))

    @cached_property
    def _ids(self) -> dict[str, set[str]]:
        """The folders that are in use, by their id without its variant."""
        found = defaultdict(set)
        for path in self.cells.glob("*"):
            found[plain_id(path.name)].add(path.name)
        return found

    def _owner(self, id: str) -> Fingerprint | None:
        if id not in self._owners:
            folder = CellFolder(self.cells / id)
            record = folder.readable_result() or _read_claim(folder)
            self._owners[id] = record["fingerprint"] if record else None
        return self._owners[id]

    def _is_free(self, id: str) -> bool:
        """Nothing says whose it is, and it holds no result or job that could be another's."""
        folder = CellFolder(self.cells / id)
        unused = not folder.result.exists() and not folder.frozen.exists()
        return self._owner(id) is None and (unused or id != plain_id(id))

    def _rank(self, id: str, cell: Cell, wanted: Fingerprint) -> tuple[bool, bool] | None:
        """None for another's folder; else whether all contents, and all locations, are ours."""
        if self._is_free(id):
            return None
        owners = list(lineage(self._owner(id)))
        contents = locations = True
        for depth, (part, ours) in enumerate(zip(cell.lineage(), lineage(wanted), strict=True)):
            theirs = owners[depth] if depth < len(owners) else None
            for key, path in part.files.items():
                if theirs and f"dataset:{key}" in theirs["methods"].keys() - ours["methods"]:
                    return None  # A folder that is named like a registered data set.
                equal = bool(theirs and _same_content(theirs, ours, key))
                known = theirs and theirs.get("files", {}).get(key)
                there = known == ours["files"][key]
                if not (equal or there) and (known or not self._may_be_from(id, path)):
                    return None
                contents, locations = contents and equal, locations and there
        return contents, locations

    def _may_be_from(self, id: str, path: Path) -> bool:
        """For a folder that does not say where its files were, as those of release 0.1.0."""
        here = location(path, self.project)
        frozen = _read_json(CellFolder(self.cells / id).frozen)
        if not isinstance(frozen, dict):
            return not self._has_namesake(path)
        relative = os.path.relpath(path) if here.startswith("~") else here
        tail = tuple(part for part in Path(relative).parts if part != "..")
        for old in map(absolute, _absolute_paths(frozen)):
            gone = not (old.is_relative_to(self.project) and old.exists())
            if location(old, self.project) == here or gone and old.parts[-len(tail) :] == tail:
                return True
        return False

    def _has_namesake(self, path: Path) -> bool:
        if path not in self._namesakes:
            near = (*self.project.glob("*/"), *self.project.glob("*/*/"), self.project)
            others = (folder / path.name for folder in (*near, *path.parent.parent.glob("*/")))
            self._namesakes[path] = any(
                other.exists() and other.resolve() != path.resolve() for other in others
            )
        return self._namesakes[path]

    def _recall(self, asked: Mapping[str, Any], seen: Seen) -> dict[str, Any] | None:
        name = slug(data_word(str(asked.get("dataset", "digits"))))
        return recall(asked, map(CellFolder, self.cells.glob(f"{name}-*")), self.project, seen)


def cell_alone(given: Mapping[str, Any], out: Path) -> Cell:
    """The cell of `fl run --out`, whose folder the user chose."""
    out = absolute(out)
    project = project_of(out.parents[1]) if out.parent.name == "cells" else out.parent
    folder = CellFolder(out)
    cell = Cell.of(given, recall(data_settings(plain(given)), [folder], project, {}))
    by_id = out.parent.name == "cells"
    cell = _as_stored_in(folder, cell, by_id)
    if by_id and plain_id(out.name) == cell.id:
        store = Store(out.parents[1])
        placed = store._place(cell, None)
        return replace(placed, variants=(out.name.removeprefix(cell.id), *placed.variants[1:]))
    return replace(cell, project=project)


def _as_stored_in(folder: CellFolder, cell: Cell, by_id: bool) -> Cell:
    result = folder.readable_result() if folder.result.is_file() else None
    words = {result["fingerprint"]["settings"]} if result else words_in(folder.checkpoints[0])
    words = words or words_in(folder.checkpoints[1])
    for alias, names_precision in cell.aliases():
        if alias.digest in words or (by_id and plain_id(folder.path.name) == alias.id):
            used = folder.precision_used()
            if not names_precision and used not in (None, cell.settings.precision):
                raise InputError(
                    f"{folder.path} was trained in {used}. Set precision={used} to use it, or "
                    "choose another folder."
                )
            return alias
    return cell


def claim(folder: CellFolder, cell: Cell) -> None:
    """Keep other files' cells out of the folder while it has no result."""
    if cell.project:
        content = {"variants": list(cell.variants), "fingerprint": cell.fingerprint()}
        if _read_claim(folder) != content:
            write_json(folder.claim, content)


def thaw(folder: CellFolder) -> Cell:
    """The cell that was frozen in this folder."""
    frozen = _read_json(folder.frozen)
    if not isinstance(frozen, dict):
        raise InputError(f"{folder.frozen} is absent or damaged. Plan the study again.")
    if frozen.get("precision") == BASELINE["settings"]["precision"]:
        raise InputError(f"{folder.frozen} names no precision. Plan the study again.")
    variants = tuple((_read_claim(folder) or {}).get("variants", ()))
    cell = replace(Cell.of(frozen), project=project_of(folder.path.parents[1]), variants=variants)
    named = (alias for alias, _ in cell.aliases() if alias.id == folder.path.name)
    cell = next(named, cell)
    if cell.id != folder.path.name:
        raise InputError(f"{folder.frozen} now describes {cell.id}. Plan the study again.")
    return cell


def migrate(folder: CellFolder, current: Fingerprint) -> None:
    """Add to a result of release 0.1.0 what is known only while its files are as they were."""
    if (result := folder.readable_result()) is None:
        return
    stored = result["fingerprint"]
    if not differences(stored, current) and (full := completed(stored, current)) != stored:
        with suppress(OSError):  # Results that cannot be written to can be read all the same.
            write_json(folder.result, {**(folder.read_as_stored() or {}), "fingerprint": full})


def _names(id: str, wanted: Fingerprint) -> Iterator[str]:
    yield id
    files = [part.get("files") for part in lineage(wanted)]
    for attempt in count():
        text = json.dumps([files, attempt], sort_keys=True)
        yield f"{id}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _same_content(theirs: Fingerprint, ours: Fingerprint, key: str) -> bool:
    if key in ours["methods"]:
        return same_version(theirs, ours, key)
    return ours["data"][key] is not None and ours["data"][key] == theirs["data"].get(key)


def _absolute_paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _absolute_paths(item)
    elif isinstance(value, str) and Path(value).is_absolute():
        yield value


def _read_claim(folder: CellFolder) -> dict[str, Any] | None:
    content = _read_json(folder.claim)
    whole = has_fields(content, {"variants": list}) and is_fingerprint(content.get("fingerprint"))
    return content if whole else None


def _read_json(path: Path) -> Any:
    """A working file's content, or None if it is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
