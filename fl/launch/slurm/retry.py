"""What the end of a job means for a cell that it left unfinished, and what the next job gets."""

from collections.abc import Iterable
from contextlib import suppress

from fl.launch.resources import Resources
from fl.scheduler import UNKNOWN, JobStatus
from fl.store import lease
from fl.store.folder import CellFolder
from fl.store.records import Allocation, Attempt, Submission, read_record, write_record
from fl.store.status import how_it_ended, why_unreached

MISHAPS = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
"""The ends of a job that have nothing to do with its cells."""
_STOPPED = ("CANCELLED", "TIMEOUT", "DEADLINE", *MISHAPS)


def note_exit(
    folder: CellFolder, sent: Submission, status: JobStatus, interrupted: bool = False
) -> Attempt | None:
    """Add what SLURM knows to the cell's last attempt, and return that attempt.

    Return None if another process holds the cell. `interrupted` says that a signal stopped another
    cell of the job, which is then no fault of a cell that the job never reached.
    """
    job = sent.job
    if status.state != UNKNOWN:
        lease.release_job(folder, job.id)
    with suppress(lease.CellBusy), lease.hold(folder):
        last = folder.read_attempt()
        own = last if last and last.job == job.id else None
        stopped = status.state in _STOPPED or (interrupted and not own)
        if not own or own.state == "running" or (own.state == "interrupted" and stopped):
            lacked = own.lacked if own and status.state not in MISHAPS else None
            # Not every SLURM names the lack of memory for which it killed a job.
            if status.state == "OUT_OF_MEMORY" or (own and status.state in ("FAILED", UNKNOWN)):
                lacked = "memory"
            elif status.state == "TIMEOUT":
                lacked = "time"
            cause = how_it_ended(status) if own else why_unreached(job, status)
            folder.append_to_log(f"{cause} (job {job.id}, log: {job.log})")
            folder.note_attempt(
                "interrupted" if stopped else "failed", cause=cause, job=job.id, lacked=lacked
            )
        attempt, (memory_mb, minutes) = folder.read_attempt(), sent.allocation
        if attempt and attempt.lacked:
            doubled = (
                (2 * memory_mb, minutes) if attempt.lacked == "memory" else (memory_mb, 2 * minutes)
            )
            write_record(folder.retry, Allocation(*doubled))
        return attempt
    return None


def note_refusal(folder: CellFolder, cause: str) -> None:
    """Record why a cell gets no job, unless another process holds it."""
    with suppress(lease.CellBusy), lease.hold(folder):
        folder.append_to_log(f"failed: {cause}")
        folder.note_attempt("failed", cause=cause, job=None)


def next_allocation(folders: Iterable[CellFolder], asked: Resources) -> Allocation:
    """Return the limits in `asked`, raised to what earlier jobs of these cells have shown."""
    needs = [need for folder in folders if (need := read_record(folder.retry, Allocation))]
    memory_mb = min(asked.max_memory_mb, max((need.memory_mb for need in needs), default=0))
    minutes = max((need.minutes for need in needs), default=0)
    minutes = min(minutes, asked.max_minutes or minutes)
    memory_mb = max(asked.memory_mb, memory_mb) if asked.memory_mb else 0
    return Allocation(memory_mb, max(asked.minutes, minutes))


def steps_down(allocation: Allocation, least: Allocation) -> list[Allocation]:
    """List the limits to try if the site refuses a raised request, down to the configured one."""
    memories, times = map(_halvings, allocation, least)
    return [Allocation(memory_mb, minutes) for memory_mb in memories for minutes in times]


def _halvings(value: int, least: int) -> list[int]:
    return [value, *_halvings(max(value // 2, least), least)] if value > least else [least]
