"""Which cells of some studies need work, and their settings frozen for the jobs to read."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.files import write_json
from fl.launch.frozen import frozen
from fl.launch.runnable import check_runnable
from fl.launch.tasks import result_stamp
from fl.report.spec import check as check_report
from fl.settings import hub
from fl.settings.resolve import is_path
from fl.store.fingerprint import is_users
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.store.placement import Store, claim, migrate
from fl.studies.cost import counted, estimate
from fl.studies.manifest import check_replaces, placed, write_manifest
from fl.studies.records import Record
from fl.studies.slices import selects
from fl.studies.states import FINISHED, CellState, cell_folder, cell_state
from fl.studies.study import Study, about, with_parents


@dataclass(frozen=True)
class Plan:
    results: Path
    studies: Sequence[Study]
    manifests: list[dict[str, Any]]
    entries: dict[str, dict[str, Any]]
    """The manifests' cells and pretrainings, by id."""
    states: dict[str, CellState]
    todo: list[Cell]
    """The cells to train, each pretraining before its children."""
    left_out: Mapping[str, list[str]]
    """Ids of cells that were asked for: `running`, `stale`, and `blocked` by a stale parent."""
    seen: Mapping[str, int | None]
    """The `result_stamp` of each cell from before its state was read, by id."""

    def stamps(self, cells: Iterable[Cell]) -> dict[str, int | None]:
        """The same by the cells' absolute folders."""
        return {
            str(cell_folder(self.results, c.id).path.absolute()): self.seen[c.id] for c in cells
        }

    @property
    def awaited(self) -> list[str]:
        """The ids of the cells that should be finished at the end, by us or by others."""
        return [cell.id for cell in self.todo] + self.left_out["running"]

    def freeze(self) -> None:
        """Write what the jobs read, and migrate the results that an earlier release stored."""
        for cell in self.todo:
            folder, settings = cell_folder(self.results, cell.id), frozen(cell.settings)
            claim(folder, cell)
            text = json.dumps(settings, indent=1) + "\n"
            if not folder.frozen.exists() or folder.frozen.read_bytes() != text.encode():
                write_json(folder.frozen, settings)
        for id, state in self.states.items():
            current = self.entries[id]["fingerprint"]
            if state.state in FINISHED and is_users(current):
                migrate(cell_folder(self.results, id), current)

    def record(self) -> None:
        """Write the manifests, whole even if only a slice is trained, and freeze the cells."""
        for study, manifest in zip(self.studies, self.manifests, strict=True):
            write_manifest(self.results, study, manifest)
        self.freeze()

    def describe(self) -> Iterator[str]:
        for manifest in self.manifests:
            ids = {cell["id"] for cell in manifest["cells"]}
            counts = Counter(self.states[id].state for id in ids)
            parts = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
            yield f"Study {manifest['name']}: {counted(len(ids))} ({parts})."
        known = {id: (self.entries[id]["settings"], state) for id, state in self.states.items()}
        if self.todo:
            cost = estimate((known[cell.id] for cell in self.todo), known.values())
            yield f"To train: {counted(len(self.todo))}. Rough estimate: {cost}."
        else:
            yield "Nothing to train."
        notes = {
            "running": "being trained by another process",
            "stale": "stale",
            "blocked": "waiting for a stale pretraining",
        }
        for kind, ids_left in self.left_out.items():
            if ids_left:
                yield f"Left out: {counted(len(ids_left))}, {notes[kind]}."
        if self.left_out["stale"] or self.left_out["blocked"]:
            yield "To retrain stale cells, add `--config rerun_stale=true` (`fl`: --rerun-stale)."


def make_plan(
    studies: Sequence[Study],
    results: Path,
    only: Mapping[str, Any] | None = None,
    rerun_stale: bool = False,
) -> Plan:
    """Check the studies whole and find the work. Nothing is written."""
    studies, manifests = _placed(studies, results)
    cells = with_parents(cell for study in studies for cell in study.cells)
    entries = {entry["id"]: entry for m in manifests for entry in (*m["parents"], *m["cells"])}
    seen = {id: result_stamp(cell_folder(results, id)) for id in entries}
    states = {id: cell_state(results, entry) for id, entry in entries.items()}
    asked = {entry["id"] for m in manifests for entry in m["cells"] if selects(only or {}, entry)}
    if not asked:
        raise InputError(f"No cell matches the slice {only}.")

    unfinished = ("missing", "queued", "failed", "damaged", *(["stale"] if rerun_stale else []))
    todo: dict[str, Cell] = {}

    def schedule(cell: Cell) -> bool:
        """Add the cell after any pretraining that it lacks. False if that one is stale."""
        if (parent := cell.parent) and parent.id not in todo:
            state = states[parent.id].state
            if state == "stale" and not rerun_stale:
                return False
            lacking = state in unfinished or not cell_folder(results, parent.id).weights.exists()
            if state != "running" and lacking and not schedule(cells[parent.id]):
                return False
        _check_inputs(cell)
        todo.setdefault(cell.id, cell)
        return True

    left_out: dict[str, list[str]] = {"running": [], "stale": [], "blocked": []}
    for id in (id for id in cells if id in asked):
        if states[id].state in unfinished:
            if not schedule(cells[id]):
                left_out["blocked"].append(id)
        elif states[id].state in left_out:
            left_out[states[id].state].append(id)
    check_runnable(todo.values())
    return Plan(results, studies, manifests, entries, states, list(todo.values()), left_out, seen)


def _placed(studies: Sequence[Study], results: Path) -> tuple[list[Study], list[dict[str, Any]]]:
    """The studies with the ids that their cells have under `results`, and their manifests."""
    for name, count in Counter(study.name for study in studies).items():
        if count > 1:
            raise InputError(f"Two studies are named '{name}'. Rename one file.")
    store, found, manifests = Store(results), [], []
    for study in studies:
        record = Record(results, study.name)
        with about(f"Study {study.path or study.name}"):
            study, manifest = placed(study, store, record)
            check_replaces(record, study, manifest)
        check_report(manifest)
        found.append(study)
        manifests.append(manifest)
    if store.in_bf16:
        raise InputError(
            f"{counted(len(set(store.in_bf16)))} such as {store.in_bf16[0]} ran in bf16, which the "
            "machine chose, and the default is now fp32. To keep that work, add `precision: bf16` "
            "to the settings. To train anew in float32, add `precision: fp32`."
        )
    return found, manifests


def _check_inputs(cell: Cell) -> None:
    """Named data sets are downloaded, but the user's own files have to be there."""
    for name in cell.data_sets.values():
        if is_path(name) and not Path(name).exists():
            raise InputError(f"Cell {cell.id}: the data set {name} does not exist.")
    for name in filter(hub.is_prefixed, (cell.settings.dataset, cell.settings.model)):
        if (folder := hub.own_folder(name)) and not folder.exists():
            raise InputError(f"Cell {cell.id}: the folder of {name} does not exist.")
        hub.require_extra(name)
    start = cell.settings.init_from
    if isinstance(start, str) and not CellFolder(Path(start)).weights.exists():
        raise InputError(f"Cell {cell.id}: init_from needs {CellFolder(Path(start)).weights}.")
