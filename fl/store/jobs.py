"""job.json: the SLURM job that was submitted for a cell, until its end has been noted."""

import json
from numbers import Real
from pathlib import Path

from fl.files import write_json
from fl.scheduler import UNKNOWN, Job, JobStatus
from fl.store.folder import CellFolder, has_fields

_FIELDS = {"id": str, "user": str, "cluster": str | None, "submitted": Real, "log": str}
_TAIL_BYTES = 4000


def record_job(folder: CellFolder, job: Job) -> None:
    write_json(folder.job, job._asdict())


def read_job(folder: CellFolder) -> Job | None:
    try:
        job = json.loads(folder.job.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return Job(**{key: job[key] for key in _FIELDS}) if has_fields(job, _FIELDS) else None


def forget_job(folder: CellFolder, job: Job) -> None:
    if (recorded := read_job(folder)) and recorded.id == job.id:
        folder.job.unlink(missing_ok=True)


def how_it_ended(seen: JobStatus) -> str:
    return "its SLURM job " + ("left the queue" if seen.state == UNKNOWN else f"ended as {seen}")


def why_unreached(job: Job, seen: JobStatus) -> str:
    """The cause for a cell that its job never began."""
    cause = f"{how_it_ended(seen)} before it reached the cell"
    if seen.state not in ("FAILED", UNKNOWN):
        return cause
    words = last_lines(Path(job.log), 1)
    if not Path(job.log).exists() and seen.state == "FAILED":
        words = ["it left no log, so the node may not see this project's folder"]
    return ": ".join([cause, *words])


def last_lines(log: Path, count: int) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return []
    return [line for line in text.splitlines() if line.strip()][-count:]
