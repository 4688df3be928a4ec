"""How far a cell is. Planning, status and reports all ask here."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fl.errors import InputError
from fl.scheduler import Job, Queue, SchedulerUnavailable
from fl.settings import plugins, registry
from fl.store import identity
from fl.store.attempts import Attempt, is_running, progress_of, read_attempt
from fl.store.fingerprint import Fingerprint, differences, lineage
from fl.store.folder import CellFolder, Damaged
from fl.store.jobs import how_it_ended, read_job, why_unreached

State = Literal["done", "diverged", "stale", "damaged", "failed", "running", "queued", "missing"]

FINISHED = ("done", "diverged")
KILLED = "killed without warning (out of memory, a full disk, a lost node or SIGKILL)"

_QUEUE = Queue(seconds=5)


@dataclass(frozen=True)
class CellState:
    state: State
    result: dict[str, Any] | None = None
    """The content of result.json, a stale one too, but never a damaged one."""
    cause: str | None = None
    """Why the cell failed, is stale or damaged, or is still queued."""
    round: int = 0
    """Rounds done."""
    seconds: float = 0.0
    """Time spent on them."""
    log: str | None = None
    """The log of a job that never reached the cell."""


def cell_folder(results: Path, id: str) -> CellFolder:
    return CellFolder(results / "cells" / id)


def cell_state(results: Path, cell: Mapping[str, Any]) -> CellState:
    """The state of a manifest's cell. It needs neither the data nor any plugin."""
    folder = cell_folder(results, cell["id"])
    try:
        if result := folder.read_result():
            state = _judged(folder, result, cell)
            if state.state in FINISHED or not is_running(folder):
                return state
    except Damaged as damage:
        if not is_running(folder):
            return CellState("damaged", cause=str(damage))
    except InputError as error:
        return CellState("failed", cause=str(error))
    attempt = read_attempt(folder)
    progress = progress_of(attempt)
    if is_running(folder):
        return CellState("running", None, None, *progress)
    if (job := read_job(folder)) and shutil.which("squeue") and (known := _by_job(job, attempt)):
        return known
    if attempt is None:
        return CellState("missing")
    cause = KILLED if attempt["state"] == "running" else attempt["cause"] or attempt["state"]
    return CellState("failed", None, cause, *progress)


def _by_job(job: Job, attempt: Attempt | None) -> CellState | None:
    """What SLURM adds about a cell that nobody holds. Whoever submitted the job may be gone."""
    progress = progress_of(attempt)
    reached = attempt["state"] if attempt and attempt.get("job") == job.id else None
    if reached == "failed":
        return None
    try:
        seen = _QUEUE.sighting(job)
    except SchedulerUnavailable:
        return CellState("queued", None, f"SLURM job {job.id}; SLURM does not answer", *progress)
    if not seen.ended:
        return CellState("queued", None, f"SLURM job {job.id} is {seen}", *progress)
    if reached:
        return CellState("failed", None, how_it_ended(seen), *progress)
    return CellState("failed", None, why_unreached(job, seen), *progress, job.log)


def _judged(folder: CellFolder, result: dict[str, Any], cell: Mapping[str, Any]) -> CellState:
    progress = result["rounds_done"], result.get("seconds", 0.0)
    stored, current = result["fingerprint"], _as_installed(cell["fingerprint"])
    if reasons := differences(stored, current):
        return CellState("stale", result, "; ".join(reasons), *progress)
    # Tables pick settings by the validation accuracy, which only rounds.csv holds.
    folder.check_rounds(result, needed=bool(cell.get("settings", {}).get("validation")))
    # One plugin can have two digests, that of its text and that of its code. Show only one.
    for old, new in zip(lineage(stored), lineage(current), strict=False):
        old["methods"] = new["methods"]
    return CellState(result["status"], result, None, *progress)


def _as_installed(planned: Fingerprint) -> Fingerprint:
    """The fingerprint with the versions that the engine and installed methods have now."""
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
