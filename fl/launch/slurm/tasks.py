"""The work that the dispatcher sends to SLURM: a pack of cells, or any other command."""

import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fl import scheduler
from fl.errors import InputError
from fl.launch.logging import log
from fl.launch.packs import Pack
from fl.launch.resources import Resources, ResourceTable
from fl.launch.slurm import retry
from fl.launch.slurm.options import check_requests
from fl.launch.slurm.sender import SubmitRequest
from fl.scheduler import JobStatus
from fl.store import lease
from fl.store.folder import CellFolder
from fl.store.records import Allocation, Attempt, Submission, read_record, write_record
from fl.store.status import FINISHED, how_it_ended, last_words, result_status

_MAX_MISHAPS = 20
"""How many jobs in a row may be pre-empted or lose their node without gaining a round."""


class Task(ABC):
    """Work that takes one job, or several in turn."""

    def __init__(self, name: str, resources: Resources) -> None:
        self.name, self.resources = name, resources
        self.submission: Submission | None = None
        """Its present job."""
        self.failure: str | None = None
        """Why some of its work was given up."""

    @abstractmethod
    def is_pending(self) -> bool:
        """Whether it has work that is neither finished nor given up."""

    @abstractmethod
    def request(self, max_age: float, say: Callable[[str], None]) -> SubmitRequest | None:
        """Return the job to submit now, or None if the task waits for another run."""

    def submitted(self, submission: Submission) -> None:
        self.submission = submission

    @abstractmethod
    def shows_success(self, status: JobStatus) -> bool:
        """Whether the files of its ended job show here that all went well."""

    @abstractmethod
    def ended(self, submission: Submission, status: JobStatus) -> None:
        """Judge the job that has ended, and give up what another job would not cure."""

    def withdrawn(self) -> None:
        """Forget the present job, which has ended or was cancelled."""
        self.submission = None

    def give_up(self, cause: str, refused: bool) -> None:
        """Give up all that is left. `refused` says that SLURM takes no job for it."""
        self.failure = cause


class CommandTask(Task):
    """A command that is tried once. It has succeeded if it leaves the file `proof`."""

    def __init__(self, name: str, resources: Resources, command: list[str], proof: Path) -> None:
        super().__init__(name, resources)
        self._command, self._proof, self._tried = command, proof, False

    def is_pending(self) -> bool:
        return not self._tried and not self.failure

    def request(self, max_age: float, say: Callable[[str], None]) -> SubmitRequest:
        asked = self.resources
        return SubmitRequest(self.name, self._command, asked, asked.allocation, checkpoints=False)

    def shows_success(self, status: JobStatus) -> bool:
        return self._proof.exists()

    def ended(self, submission: Submission, status: JobStatus) -> None:
        job = submission.job
        if not self.shows_success(status):
            self.failure = (
                f"{': '.join([how_it_ended(status), *last_words(job, status)])} (log: {job.log})"
            )
        self._tried = True


class PackTask(Task):
    """A pack of cells. This is the one retry policy of the workflow, sweeps and audits.

    A job that ran out of time or had to make room costs no retry while its cells advance. Any other
    failure costs one. A cell is given up for good if its error is permanent, or if the same failure
    comes twice with the same memory and time.
    """

    def __init__(
        self, pack: Pack, resources: Resources, rerun_stale: bool, retries: int = 0
    ) -> None:
        super().__init__(pack.name, resources)
        self._command = [sys.executable, "-m", "fl", "train", f"--gpus={resources.gpus}"]
        self._command += pack.train_options(resources, rerun_stale)
        self._stamps = {CellFolder(Path(path)): stamp for path, stamp in pack.cells.items()}
        self._retries, self._mishaps = retries, 0
        self._finished: set[CellFolder] = set()
        self._failed: set[CellFolder] = set()
        self._hopeless: set[CellFolder] = set()
        self._last_failure: dict[CellFolder, tuple[str | None, Allocation]] = {}
        self._rounds_before: dict[CellFolder, int] = {}
        """The cells of the present job, and the round from which each starts."""

    def is_pending(self) -> bool:
        return bool(self._left())

    def request(self, max_age: float, say: Callable[[str], None]) -> SubmitRequest | None:
        folders = [folder for folder in self._left() if not _is_taken(folder, max_age, say)]
        if not folders:
            return None
        attempts = {folder: folder.read_attempt() for folder in folders}
        self._rounds_before = {f: last.round if last else 0 for f, last in attempts.items()}
        command = [*self._command, *(str(folder.path) for folder in folders)]
        allocation = retry.next_allocation(folders, self.resources)
        return SubmitRequest(self.name, command, self.resources, allocation, checkpoints=True)

    def submitted(self, submission: Submission) -> None:
        super().submitted(submission)
        for folder in self._rounds_before:
            write_record(folder.job, submission)

    def shows_success(self, status: JobStatus) -> bool:
        # A job that succeeded may have found that the result which the plan saw is current.
        any_result = status.state == "COMPLETED"
        unfinished = [f for f in self._rounds_before if not self._is_finished(f, any_result)]
        return not unfinished

    def ended(self, submission: Submission, status: JobStatus) -> None:
        unfinished = [folder for folder in self._rounds_before if not self._is_finished(folder)]
        lasts = filter(None, (folder.read_attempt() for folder in unfinished))
        stopped = any(a.job == submission.job.id and a.state == "interrupted" for a in lasts)
        noted = {f: retry.note_exit(f, submission, status, stopped) for f in unfinished}
        if attempts := {folder: attempt for folder, attempt in noted.items() if attempt}:
            self._judge(submission.allocation, status, attempts)
            self._tell(attempts)

    def withdrawn(self) -> None:
        for folder in self._rounds_before:
            if self.submission and read_record(folder.job, Submission) == self.submission:
                folder.job.unlink(missing_ok=True)
        super().withdrawn()

    def give_up(self, cause: str, refused: bool) -> None:
        super().give_up(cause, refused)
        for folder in self._left():
            self._hopeless.add(folder)
            if refused:
                retry.note_refusal(folder, cause)

    def try_again(self) -> None:
        """Spend a retry on the failed cells that another job may cure."""
        if curable := self._failed - self._hopeless:
            log(f"Submitting {_named(curable)} again.")
        self._failed.clear()
        self.failure = self.failure if self._hopeless else None

    def _left(self) -> list[CellFolder]:
        given_up = self._failed | self._hopeless
        return [f for f in self._stamps if f not in given_up and not self._is_finished(f)]

    def _is_finished(self, folder: CellFolder, any_result: bool = False) -> bool:
        if folder not in self._finished:
            status = result_status(folder, replacing=None if any_result else self._stamps[folder])
            if status and status.state in FINISHED:
                self._finished.add(folder)
        return folder in self._finished

    def _judge(
        self, allocation: Allocation, status: JobStatus, attempts: Mapping[CellFolder, Attempt]
    ) -> None:
        for folder, attempt in attempts.items():
            failure = attempt.cause, allocation
            repeated = attempt.state == "failed" and self._last_failure.get(folder) == failure
            self._last_failure[folder] = failure
            if attempt.permanent or repeated:
                self._hopeless.add(folder)
        gained = len(attempts) < len(self._rounds_before) or any(
            attempt.round > self._rounds_before[folder] for folder, attempt in attempts.items()
        )
        interrupted = any(attempt.state == "interrupted" for attempt in attempts.values())
        self._mishaps = 0 if gained else self._mishaps + 1
        advances = interrupted and gained and status.state != "CANCELLED"
        if advances or (status.state in retry.MISHAPS and self._mishaps <= _MAX_MISHAPS):
            return
        if self._retries:
            self._retries -= 1
        else:
            self._failed.update(attempts)

    def _tell(self, attempts: Mapping[CellFolder, Attempt]) -> None:
        """Print a line for each cause."""
        groups = defaultdict(list)
        for folder, attempt in attempts.items():
            groups[folder in self._failed | self._hopeless, attempt.cause].append(folder)
        for (given_up, cause), folders in groups.items():
            if given_up:
                self.failure = f"{_named(folders)} failed: {cause} (log: {folders[0].log})"
                log(f"Error: {self.failure}")
            else:
                log(f"Submitting {_named(folders)} again: {cause}")


def check_packs(packs: Iterable[Pack], table: ResourceTable) -> None:
    """Refuse packs for which SLURM would run no job, before any is submitted."""
    requests = [(pack, pack.resources(table)) for pack in packs]
    for pack, asked in requests:
        if pack.device not in ("auto", "cpu") and not asked.gpus:
            raise InputError(f"device={pack.device} needs a GPU, but the jobs ask for `gpus: 0`.")
    check_requests(asked for _, asked in requests)


def _is_taken(folder: CellFolder, max_age: float, say: Callable[[str], None]) -> bool:
    """Whether another run, which may since have died, has a job or a process for the cell."""
    if theirs := read_record(folder.job, Submission):
        status = scheduler.QUEUE.status(theirs.job, max_age)
        if not status.ended and not status.is_stuck:
            say(f"Waiting for SLURM job {theirs.job.id}, which another run submitted.")
            return True
        if status.ended and retry.note_exit(folder, theirs, status):
            folder.job.unlink(missing_ok=True)
    if held := lease.is_held(folder):
        say(f"Waiting for {folder.path.name}, which another process is training.")
    return held


def _named(folders: Iterable[CellFolder]) -> str:
    first, *others = sorted(folder.path.name for folder in folders)
    return first + (f" and {len(others)} more" if others else "")
