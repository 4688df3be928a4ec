"""Which folder of results/cells belongs to a cell that reads the user's own files.

An id knows a file by its name alone, so that it survives a move of the file. Where that id's folder
was made from another file of the same name, the cell gets a variant of the id: `<id>-<6 digits>`.
A folder is the cell's if each of its files has the same location or the same content.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from fl.data.loading import data_settings
from fl.errors import InputError
from fl.files import json_text
from fl.settings.baseline import BASELINE
from fl.settings.reading import plain
from fl.store import migrate
from fl.store.absent_data import Seen, as_last_seen, recall
from fl.store.fingerprint import Fingerprint, lineage, same_version
from fl.store.folder import CellFolder, cell_ids
from fl.store.identity import Cell, data_word, plain_id, slug
from fl.store.locations import absolute, project_of
from fl.store.records import Claim, read_record


class Store:
    """The cells under one results folder, and those that are being planned for it."""

    def __init__(self, results: Path) -> None:
        self.cells, self.project = results / "cells", project_of(results)
        self._owners: dict[str, Fingerprint | None] = {}
        self._planned: set[str] = set()
        self._recalled: dict[str, dict[str, Any] | None] = {}
        self._namesakes: dict[Path, bool] = {}
        self.in_bf16: list[str] = []
        """Ids of bf16 cells that were not reused only because the study names no precision."""

    def cell(self, given: Mapping[str, Any], seen: Seen | None = None) -> Cell:
        """Like `Cell.of`, but if the data is absent, stored results give the defaults."""
        asked = data_settings(plain(given))
        if (key := repr(asked)) not in self._recalled:
            self._recalled[key] = self._recall(asked, seen or {})
        return Cell.of(given, self._recalled[key])

    def place(self, cell: Cell, seen: Seen | None = None) -> Cell:
        """Return the cell with the id of its folder. No other file's cell gets that id afterwards.

        A cell may be stored under one of its `aliases`, if it was trained in its precision there.
        """
        passed_over = []
        aliases = [pair for pair in cell.aliases() if self._ids[pair[0].id]]
        for alias, names_precision in aliases:
            placed = self.variant(alias, seen)
            if names_precision and len(aliases) == 1 and not cell.parent:
                return placed
            used = migrate.precision_used(CellFolder(self.cells / placed.id))
            if used and (names_precision or used == cell.settings.precision):
                return placed
            passed_over += [placed.id] if used == "bf16" else []
        if "precision" not in cell.settings.model_fields_set:
            self.in_bf16 += passed_over
        if parent := cell.parent and self.place(cell.parent, seen):
            digests = (cell.digest_after(parent), *(part.digest for part in parent.lineage()))
            cell = replace(cell, digests=digests)
        return self.variant(cell, seen)

    def variant(self, cell: Cell, seen: Seen | None = None) -> Cell:
        """Return the cell with the variant of its id that belongs to its input files."""
        parent = cell.parent and self.variant(cell.parent, seen)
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
    def _stored(self) -> list[str]:
        return cell_ids(self.cells.parent)

    @cached_property
    def _ids(self) -> dict[str, set[str]]:
        """The ids that are in use, grouped by the id without its variant."""
        found = defaultdict(set)
        for id in self._stored:
            found[plain_id(id)].add(id)
        return found

    def _owner(self, id: str) -> Fingerprint | None:
        if id not in self._owners:
            folder = CellFolder(self.cells / id)
            if result := folder.readable_result():
                self._owners[id] = result["fingerprint"]
            else:
                claimed = read_record(folder.claim, Claim)
                self._owners[id] = claimed.fingerprint if claimed else None
        return self._owners[id]

    def _is_free(self, id: str) -> bool:
        """Whether no cell has claimed this folder, and it holds nothing that could be another's."""
        folder = CellFolder(self.cells / id)
        unused = not folder.has(folder.result) and not folder.frozen.exists()
        return self._owner(id) is None and (unused or id != plain_id(id))

    def _rank(self, id: str, cell: Cell, wanted: Fingerprint) -> tuple[bool, bool] | None:
        """Compare the input files that a folder records with those of this cell.

        Return `(same contents, same locations)`, or None if the folder belongs to another cell.
        """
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
        """Whether a folder that does not say where its files were may have come from this one."""
        planned = migrate.was_planned_from(CellFolder(self.cells / id), path, self.project)
        if planned is None and path not in self._namesakes:
            self._namesakes[path] = migrate.has_namesake(path, self.project)
        return not self._namesakes[path] if planned is None else planned

    def _recall(self, asked: Mapping[str, Any], seen: Seen) -> dict[str, Any] | None:
        name = slug(data_word(str(asked.get("dataset", "digits"))))
        folders = (CellFolder(self.cells / id) for id in self._stored if id.startswith(f"{name}-"))
        return recall(asked, folders, self.project, seen)


def cell_alone(given: Mapping[str, Any], out: Path) -> Cell:
    """Return the cell that `fl run --out` trains in a folder of the user's choice."""
    out = absolute(out)
    project = project_of(out.parents[1]) if out.parent.name == "cells" else out.parent
    folder = CellFolder(out)
    cell = Cell.of(given, recall(data_settings(plain(given)), [folder], project, {}))
    by_id = out.parent.name == "cells"
    cell = _as_stored_in(folder, cell, by_id)
    if by_id and plain_id(out.name) == cell.id:
        placed = Store(out.parents[1]).variant(cell)
        return replace(placed, variants=(out.name.removeprefix(cell.id), *placed.variants[1:]))
    return replace(cell, project=project)


def _as_stored_in(folder: CellFolder, cell: Cell, by_id: bool) -> Cell:
    result = folder.readable_result() if folder.result.is_file() else None
    words = (
        {result["fingerprint"]["settings"]} if result else migrate.words_in(folder.checkpoints[0])
    )
    words = words or migrate.words_in(folder.checkpoints[1])
    for alias, names_precision in cell.aliases():
        if alias.digest in words or (by_id and plain_id(folder.path.name) == alias.id):
            used = migrate.precision_used(folder)
            if not names_precision and used not in (None, cell.settings.precision):
                raise InputError(
                    f"{folder.path} was trained in {used}. Set precision={used} to use it, or "
                    "choose another folder."
                )
            return alias
    return cell


def claim(folder: CellFolder, cell: Cell) -> dict[Path, str]:
    """Return claim.json, which keeps the cells of other files out of a folder with no result."""
    if not cell.project or not any(part.files for part in cell.lineage()):
        return {}
    record = Claim(variants=cell.variants, fingerprint=cell.fingerprint())
    return {folder.claim: json_text(record.model_dump(mode="json"))}


def thaw(folder: CellFolder) -> Cell:
    """Return the cell whose settings a plan has frozen in this folder."""
    if (frozen := read_record(folder.frozen, dict)) is None:
        raise InputError(f"{folder.frozen} is absent or damaged. Plan the study again.")
    if frozen.get("precision") == BASELINE["settings"]["precision"]:
        raise InputError(f"{folder.frozen} names no precision. Plan the study again.")
    claimed = read_record(folder.claim, Claim)
    project, variants = project_of(folder.path.parents[1]), claimed.variants if claimed else ()
    cell = replace(Cell.of(frozen), project=project, variants=variants)
    cell = next((alias for alias, _ in cell.aliases() if alias.id == folder.path.name), cell)
    if cell.id != folder.path.name:
        raise InputError(f"{folder.frozen} now describes {cell.id}. Plan the study again.")
    return cell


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
