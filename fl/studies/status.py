"""The status of a study's cells, as planning and `fl status` need it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from fl import scheduler
from fl.settings import plugins, registry
from fl.store import identity
from fl.store.fingerprint import Fingerprint
from fl.store.folder import cell_folder
from fl.store.records import Submission, read_record
from fl.store.status import FINISHED, CellState, CellStatus, cell_status
from fl.studies.cost import counted, estimate
from fl.studies.recorded import entries_of

_LISTED = 20


def entry_status(results: Path, entry: Mapping[str, Any]) -> CellStatus:
    """Return the status of a cell as a manifest lists it."""
    # Tables pick settings by the validation accuracy, which only rounds.csv holds.
    validated = bool(entry.get("settings", {}).get("validation"))
    expected = _as_installed(entry["fingerprint"])
    return cell_status(cell_folder(results, entry["id"]), expected, needs_rounds=validated)


def entry_statuses(results: Path, entries: Iterable[Mapping[str, Any]]) -> dict[str, CellStatus]:
    """Return the statuses of many cells by id. SLURM is asked about all their jobs at once."""
    by_id = {entry["id"]: entry for entry in entries}
    for id in by_id:
        if sent := read_record(cell_folder(results, id).job, Submission):
            scheduler.QUEUE.watch(sent.job)
    return {id: entry_status(results, entry) for id, entry in by_id.items()}


def is_current(results: Path, id: str) -> bool:
    """Whether the cell has a result from the installed versions of the engine and its methods."""
    if (result := cell_folder(results, id).readable_result()) is None:
        return False
    return entry_status(results, {"id": id, "fingerprint": result["fingerprint"]}).state in FINISHED


def _as_installed(planned: Fingerprint) -> Fingerprint:
    """Return the fingerprint with the present versions of the engine and the installed methods."""
    methods = {**planned["methods"], "engine": str(identity.ENGINE_VERSION)}
    for key, version in planned["methods"].items():
        role, _, name = key.partition(":")
        entry = registry.find(role, name) if name and key not in planned.get("files", ()) else None
        if entry and _is_installed(entry, "+" in version):
            methods[key] = entry.version
    parent = _as_installed(planned["parent"]) if planned["parent"] else None
    return {**planned, "methods": methods, "parent": parent}


def _is_installed(entry: registry.Entry, as_plugin: bool) -> bool:
    if entry.origin is None:
        return not as_plugin
    return as_plugin and entry.origin.file is not None and not plugins.is_named(entry.origin)


def study_progress(results: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Count a study's cells and pretrainings by state, list them, and estimate the time left."""
    cells = {cell["id"]: cell for cell in entries_of(manifest)}
    states = entry_statuses(results, cells.values())
    known = [(cells[id]["settings"], state) for id, state in states.items()]
    counts = Counter(state.state for state in states.values())
    searches = manifest.get("searches", ())
    tuning = [{"defense": search["defense"], "draw": search["winner"]} for search in searches]
    return {
        "name": manifest["name"],
        **({"tuning": tuning} if tuning else {}),
        "counts": {state: counts[state] for state in get_args(CellState)},
        "seconds_spent": sum(state.seconds for state in states.values()),
        "estimate_left": asdict(estimate((p for p in known if p[1].state not in FINISHED), known)),
        "cells": [
            {
                "id": id,
                "state": state.state,
                "round": state.round,
                "rounds": cells[id]["settings"]["rounds"],
                "cause": state.cause,
                "remarks": state.remarks,
                "log": _log(results, id, state),
            }
            for id, state in states.items()
        ],
    }


def _log(results: Path, id: str, state: CellStatus) -> str | None:
    log = cell_folder(results, id).log
    unwritten = state.state == "missing" or (state.state == "queued" and not log.exists())
    return state.log or (None if unwritten else str(log))


def remark_lines(remarks: Mapping[str, list[str]]) -> Iterator[str]:
    """Yield a line for each distinct remark, the most common first. `remarks` are by cell id."""
    holders = defaultdict(list)
    for id, texts in remarks.items():
        for text in texts:
            holders[text].append(id)
    for text in sorted(holders, key=lambda text: -len(holders[text]))[:_LISTED]:
        first, *others = holders[text]
        yield f"Remark on {counted(1 + len(others)) if others else first}: {text}"
    if len(holders) > _LISTED:
        yield f"And {len(holders) - _LISTED:,} more remarks, which each cell's result.json holds."
