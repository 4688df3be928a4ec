"""Which cells of some studies need work, and their settings frozen for the jobs to read."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.files import json_text, write_changed
from fl.launch.preflight import check_files, check_runnable
from fl.report.spec import check as check_report
from fl.store import migrate
from fl.store.folder import cell_folder
from fl.store.identity import Cell
from fl.store.placement import Store, claim
from fl.store.status import FINISHED, CellStatus
from fl.studies.cost import counted, estimate
from fl.studies.manifest import check_replaces, manifest_files, placed
from fl.studies.recorded import RecordedStudy, entries_of
from fl.studies.slices import selects
from fl.studies.status import entry_statuses
from fl.studies.study import Study, about, with_parents
from fl.studies.tuned import draw_ids, is_waiting


@dataclass(frozen=True)
class Plan:
    results: Path
    studies: Sequence[Study]
    manifests: list[dict[str, Any]]
    entries: dict[str, dict[str, Any]]
    """The manifests' cells, draws and pretrainings, by id."""
    states: dict[str, CellStatus]
    todo: list[Cell]
    """The cells to train, each pretraining before its children."""
    left_out: Mapping[str, list[str]]
    """Ids of cells that were asked for: `running`, `stale`, and `blocked` by a stale parent."""
    stamps: Mapping[str, int]
    """The `result_stamp` of each cell from just before its status was read, by id."""
    rerun_stale: bool
    untuned: Collection[str] = ()
    """Ids of cells that were asked for, but whose settings wait for the draws of tuning."""

    @property
    def tunes(self) -> bool:
        """Whether draws are being trained, after which another plan will have more cells."""
        draws = {entry["id"] for manifest in self.manifests for entry in manifest.get("draws", ())}
        return bool(self.untuned and draws.intersection(self.awaited))

    @property
    def awaited(self) -> list[str]:
        """The ids of the cells that should be finished at the end, by us or by others."""
        return [cell.id for cell in self.todo] + self.left_out["running"]

    def progress(self, ids: Iterable[str]) -> list[tuple[dict[str, Any], CellStatus]]:
        """Return the settings and status of these cells, as `estimate` takes them."""
        return [(self.entries[id]["settings"], self.states[id]) for id in ids]

    def files(self, with_manifests: bool = True) -> dict[Path, str]:
        """Return what must be written before a job starts: the frozen cells and the manifests.

        A manifest lists its whole study, even if only a slice is trained.
        """
        files: dict[Path, str] = {}
        for study, manifest in zip(self.studies, self.manifests, strict=True):
            files |= manifest_files(self.results, study, manifest) if with_manifests else {}
        for cell in self.todo:
            folder = cell_folder(self.results, cell.id)
            files |= claim(folder, cell) | {folder.frozen: json_text(cell.frozen_settings())}
        for id, status in self.states.items():
            if status.result and status.state in FINISHED:
                folder, current = cell_folder(self.results, id), self.entries[id]["fingerprint"]
                files |= migrate.provenance(folder, status.result, current)
        return files

    def record(self, with_manifests: bool = True) -> None:
        write_changed(self.files(with_manifests))

    def describe(self) -> Iterator[str]:
        for manifest in self.manifests:
            yield f"Study {manifest['name']}: {self._counts(manifest['cells'])}."
            if "draws" in manifest:
                budget = manifest["tune"]["budget"]
                yield f"Its tuning, with a budget of {budget}: {self._counts(manifest['draws'])}."
        if self.todo:
            cost = estimate(self.progress(c.id for c in self.todo), self.progress(self.states))
            yield f"To train: {counted(len(self.todo))}. Rough estimate: {cost}."
        else:
            yield "Nothing to train."
        if self.untuned:
            cost = estimate(self.progress(self.untuned), self.progress(self.states))
            yield f"Waiting for tuning: {counted(len(self.untuned))}. Rough estimate: {cost}."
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

    def _counts(self, entries: Iterable[Mapping[str, Any]]) -> str:
        ids = {entry["id"] for entry in entries}
        counts = Counter(self.states[id].state for id in ids)
        parts = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
        return f"{counted(len(ids))} ({parts})"


def make_plan(
    studies: Sequence[Study],
    results: Path,
    only: Mapping[str, Any] | None = None,
    rerun_stale: bool = False,
    names: Collection[str] | None = None,
) -> Plan:
    """Check the studies whole, and find the cells to train. Nothing is written.

    Args:
        studies: The studies.
        results: The results folder.
        only: A slice, as `selects` takes it.
        rerun_stale: Whether stale cells are to be trained again.
        names: The studies to plan, if not all. The others only keep their ids from being reused.
    """
    studies, manifests = _placed(studies, results)
    if names is not None:
        studies = [study for study in studies if study.name in names]
        manifests = [manifest for manifest in manifests if manifest["name"] in names]
    cells = with_parents(cell for study in studies for cell in (*study.draws, *study.cells))
    entries = {entry["id"]: entry for m in manifests for entry in entries_of(m)}
    stamps = {id: cell_folder(results, id).result_stamp() for id in entries}
    states = entry_statuses(results, entries.values())
    asked, untuned = set(), set()
    for manifest in manifests:
        selected = [entry for entry in manifest["cells"] if selects(only or {}, entry)]
        asked |= {entry["id"] for entry in selected}
        untuned |= {entry["id"] for entry in selected if is_waiting(entry)}
        for search in {entry["search"] for entry in selected if is_waiting(entry)}:
            asked |= draw_ids(manifest["searches"][search])
    if not asked:
        raise InputError(f"No cell matches the slice {only}.")

    unfinished = ("missing", "queued", "failed", "damaged", *(["stale"] if rerun_stale else []))
    todo: dict[str, Cell] = {}

    def schedule(cell: Cell) -> bool:
        """Add the cell, after its pretraining if that is needed. Fail if that one is stale."""
        if (parent := cell.parent) and parent.id not in todo:
            state = states[parent.id].state
            if state == "stale" and not rerun_stale:
                return False
            lacking = state in unfinished or not cell_folder(results, parent.id).weights.exists()
            if state != "running" and lacking and not schedule(cells[parent.id]):
                return False
        check_files(cell)
        todo.setdefault(cell.id, cell)
        return True

    left_out: dict[str, list[str]] = {"running": [], "stale": [], "blocked": []}
    for id in (id for id in cells if id in asked):
        if states[id].state in unfinished:
            if not schedule(cells[id]):
                left_out["blocked"].append(id)
        elif states[id].state in left_out:
            left_out[states[id].state].append(id)
    # A fault in a cell that waits for tuning must show now, not after all the draws.
    waiting = [
        cell
        for study, manifest in zip(studies, manifests, strict=True)
        for cell, entry in zip(study.cells, manifest["cells"], strict=True)
        if entry["id"] in untuned
    ]
    for cell in waiting:
        check_files(cell)
    check_runnable([*todo.values(), *waiting])
    work = list(todo.values())
    return Plan(
        results, studies, manifests, entries, states, work, left_out, stamps, rerun_stale, untuned
    )


def _placed(studies: Sequence[Study], results: Path) -> tuple[list[Study], list[dict[str, Any]]]:
    """The studies with the ids that their cells have under `results`, and their manifests."""
    for name, count in Counter(study.name for study in studies).items():
        if count > 1:
            raise InputError(f"Two studies are named '{name}'. Rename one file.")
    store, found, manifests = Store(results), [], []
    for study in studies:
        record = RecordedStudy(results, study.name)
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
