"""What the end of a SLURM job means for a cell that it left unfinished."""

import time
from contextlib import suppress
from typing import Literal

from fl.launch.grants import Grant, record_grant, taken_up_by
from fl.scheduler import UNKNOWN, Job, JobStatus
from fl.store import lease as holders
from fl.store.attempts import Attempt, CellBusy, exclusive, progress_of, read_attempt, write_attempt
from fl.store.folder import CellFolder
from fl.store.jobs import how_it_ended, why_unreached

_STOPPED_FROM_OUTSIDE = ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")


def settle(folder: CellFolder, job: Job, seen: JobStatus, grant: Grant) -> Attempt | None:
    """Add what SLURM knows to the cell's last attempt. None if another process holds the cell."""
    if seen.state != UNKNOWN:
        holders.release(folder, job.id)
    with suppress(CellBusy), exclusive(folder):
        last = read_attempt(folder)
        own = last["state"] if last and last.get("job") == job.id else None
        begun = own is not None or taken_up_by(folder, job.id)
        stopped = seen.state in _STOPPED_FROM_OUTSIDE
        if own == "failed" or (own == "interrupted" and not stopped):
            return last
        # Not every SLURM names the lack of memory for which it killed a job.
        out_of_memory = seen.state == "OUT_OF_MEMORY" or (
            begun and seen.state in ("FAILED", UNKNOWN)
        )
        if out_of_memory and not begun:
            record_grant(folder, grant, time.time(), job.id)
        cause = how_it_ended(seen) if begun else why_unreached(job, seen)
        _note(folder, "interrupted" if stopped else "failed", cause, out_of_memory, job)
        return read_attempt(folder)
    return None


def note_refusal(folder: CellFolder, cause: str) -> None:
    """For a cell that gets no job."""
    with suppress(CellBusy), exclusive(folder):
        _note(folder, "failed", cause, False, None)


def _note(
    folder: CellFolder,
    state: Literal["interrupted", "failed"],
    cause: str,
    out_of_memory: bool,
    job: Job | None,
) -> None:
    where = f" (job {job.id}, log: {job.log})" if job else ""
    with folder.log.open("a") as log:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), f"{state}: {cause}{where}", file=log)
    progress = progress_of(read_attempt(folder))
    write_attempt(folder, state, *progress, cause, out_of_memory, job=job.id if job else None)
