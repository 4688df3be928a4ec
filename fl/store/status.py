"""The status of a cell. Planning, training, retries, progress lines and reports all ask here."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fl import scheduler
from fl.scheduler import UNKNOWN, Job, JobStatus, SchedulerUnavailable
from fl.store import lease
from fl.store.fingerprint import Fingerprint, differences, lineage
from fl.store.folder import CellFolder
from fl.store.records import Damaged, FromLaterRelease, Submission, read_record

CellState = Literal[
    "done", "diverged", "stale", "damaged", "failed", "running", "queued", "missing"
]
FINISHED = ("done", "diverged")
KILLED = "killed without warning (out of memory, a full disk, a lost node or SIGKILL)"
_TAIL_BYTES = 4000


@dataclass(frozen=True)
class CellStatus:
    state: CellState
    result: dict[str, Any] | None = None
    """The content of result.json, also if it is stale, but never if it is damaged."""
    cause: str | None = None
    """Why the cell has failed, is stale or damaged, or is still queued."""
    round: int = 0
    """The number of finished rounds."""
    seconds: float = 0.0
    """The time that they took."""
    log: str | None = None
    """The log of a SLURM job that ended before it reached the cell."""

    @property
    def remarks(self) -> list[str]:
        return self.result.get("remarks", []) if self.result and self.state in FINISHED else []


def cell_status(
    folder: CellFolder,
    expected: Fingerprint | None = None,
    *,
    needs_rounds: bool = False,
    replacing: int | None = None,
    max_age: float = 5,
) -> CellStatus:
    """Tell how far a cell is. This needs neither its data nor any plugin.

    Args:
        folder, expected, needs_rounds, replacing: As in `result_status`.
        max_age: How many seconds old SLURM's answer about the cell's job may be.
    """
    try:
        status = result_status(folder, expected, needs_rounds=needs_rounds, replacing=replacing)
    except FromLaterRelease as error:
        return CellStatus("failed", cause=str(error))
    if status and status.state in FINISHED:
        return status
    running = lease.is_held(folder)
    if status and not running:
        return status
    attempt = folder.read_attempt()
    progress = (attempt.round, attempt.seconds) if attempt else (0, 0.0)
    if running:
        return CellStatus("running", None, None, *progress)
    if (sent := read_record(folder.job, Submission)) and shutil.which("squeue"):
        job = sent.job
        reached = attempt.state if attempt and attempt.job == job.id else None
        if reached != "failed":
            return _by_job(job, reached is not None, progress, max_age)
    if attempt is None:
        return CellStatus("missing")
    cause = KILLED if attempt.state == "running" else attempt.cause or attempt.state
    return CellStatus("failed", None, cause, *progress)


def result_status(
    folder: CellFolder,
    expected: Fingerprint | None = None,
    *,
    needs_rounds: bool = False,
    replacing: int | None = None,
) -> CellStatus | None:
    """Judge the cell's result as finished, stale or damaged. Return None if it has no result.

    Args:
        folder: The cell's folder.
        expected: The fingerprint of a current result. Without one, no result is stale.
        needs_rounds: Whether a result without its rounds.csv counts as damaged.
        replacing: The folder's `result_stamp` when a plan decided to train the cell. Only a
            result that was written since then counts.
    """
    if replacing is not None and folder.result_stamp() in (0, replacing):
        return None
    try:
        if (result := folder.read_result()) is None:
            return None
        progress = result["rounds_done"], result.get("seconds", 0.0)
        if expected and (reasons := differences(result["fingerprint"], expected)):
            return CellStatus("stale", result, "; ".join(reasons), *progress)
        folder.check_rounds(result, needs_rounds)
    except Damaged as damage:
        return CellStatus("damaged", cause=str(damage))
    # One plugin can have two digests, that of its text and that of its code. Tables show only one.
    for stored, current in zip(lineage(result["fingerprint"]), lineage(expected), strict=False):
        stored["methods"] = current["methods"]
    return CellStatus(result["status"], result, None, *progress)


def _by_job(job: Job, reached: bool, progress: tuple[int, float], max_age: float) -> CellStatus:
    """Ask SLURM about a cell that nobody holds. The process that submitted its job may be gone."""
    try:
        status = scheduler.QUEUE.status(job, max_age)
    except SchedulerUnavailable:
        return CellStatus("queued", None, f"SLURM job {job.id}; SLURM does not answer", *progress)
    if not status.ended:
        return CellStatus("queued", None, f"SLURM job {job.id} is {status}", *progress)
    if reached:
        return CellStatus("failed", None, how_it_ended(status), *progress)
    return CellStatus("failed", None, why_unreached(job, status), *progress, job.log)


def how_it_ended(status: JobStatus) -> str:
    return "its SLURM job " + (
        "left the queue" if status.state == UNKNOWN else f"ended as {status}"
    )


def why_unreached(job: Job, status: JobStatus) -> str:
    """Give the cause for a cell whose job ended before it began the cell."""
    cause = f"{how_it_ended(status)} before it reached the cell"
    return ": ".join([cause, *last_words(job, status)])


def last_words(job: Job, status: JobStatus) -> list[str]:
    """Return the last line of a failed job's log, or a line that says why there is none."""
    if status.state == "FAILED" and not Path(job.log).exists():
        return ["it left no log, so the node may not see this project's folder"]
    return last_lines(Path(job.log), 1) if status.state in ("FAILED", UNKNOWN) else []


def last_lines(log: Path, count: int) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    return [line for line in text.splitlines() if line.strip()][-count:]
