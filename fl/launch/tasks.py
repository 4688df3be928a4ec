"""A pack of cells on its way through SLURM, and when it deserves another job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fl.launch.grants import Grant
from fl.launch.resources import Resources
from fl.scheduler import Job, JobStatus
from fl.store.attempts import Attempt, progress_of, read_attempt
from fl.store.folder import CellFolder

_MISHAPS = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_MAX_MISHAPS = 20
"""In a row, with no round gained."""


def result_stamp(folder: CellFolder) -> int | None:
    """It tells a new result from the stale or damaged one that a plan saw."""
    try:
        return folder.result.stat().st_mtime_ns
    except FileNotFoundError:
        return None


@dataclass
class Submission:
    job: Job
    grant: Grant
    rounds: dict[CellFolder, int]
    """The job's cells, and how far each was before it."""
    odd_polls: int = 0
    """For how many polls it has been held for good, or ended with no result in sight."""


@dataclass(eq=False)
class Task:
    name: str
    stamps: Mapping[str, int | None]
    """The cells' folders, each with the `result_stamp` that the plan saw."""
    asked: Resources
    pretraining: bool = False
    retries: int = 0
    submission: Submission | None = None
    given_up: set[CellFolder] = field(default_factory=set)
    _accepted: set[CellFolder] = field(default_factory=set)
    _causes: dict[CellFolder, tuple[str | None, Grant]] = field(default_factory=dict)
    _mishaps: int = 0

    @property
    def folders(self) -> list[CellFolder]:
        return [CellFolder(Path(path)) for path in self.stamps]

    def is_finished(self, folder: CellFolder) -> bool:
        stamp = result_stamp(folder)
        return folder in self._accepted or stamp not in (None, self.stamps[str(folder.path)])

    def left(self) -> list[CellFolder]:
        return [f for f in self.folders if f not in self.given_up and not self.is_finished(f)]

    def accept_results(self, folders: list[CellFolder]) -> None:
        """After a job that succeeded: it may have found an old result to be current."""
        self._accepted.update(folder for folder in folders if folder.result.exists())

    def submitted(self, job: Job, grant: Grant, folders: list[CellFolder]) -> None:
        rounds = {folder: progress_of(read_attempt(folder))[0] for folder in folders}
        self.submission = Submission(job, grant, rounds)

    def judge(
        self, sent: Submission, seen: JobStatus, attempts: Mapping[CellFolder, Attempt]
    ) -> None:
        """Give up the cells that another job would not help. `attempts` has the unfinished ones."""
        for folder, attempt in attempts.items():
            # A failure that comes twice, with the same memory and time, would come again.
            failure = attempt["cause"], sent.grant
            repeated = attempt["state"] == "failed" and self._causes.get(folder) == failure
            self._causes[folder] = failure
            if attempt.get("lasting") or repeated:
                self.given_up.add(folder)
        gained = len(attempts) < len(sent.rounds) or any(
            attempt["round"] > sent.rounds[folder] for folder, attempt in attempts.items()
        )
        interrupted = any(attempt["state"] == "interrupted" for attempt in attempts.values())
        self._mishaps = 0 if gained else self._mishaps + 1
        if interrupted and gained and seen.state != "CANCELLED":
            return  # It ran out of time or had to make room, and the next job goes on from there.
        if seen.state in _MISHAPS and self._mishaps <= _MAX_MISHAPS:
            return
        if self.retries:
            self.retries -= 1
        else:
            self.given_up.update(attempts)
