"""Submitting tasks to SLURM and following them, until each is finished or given up."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from fl.launch import sbatch
from fl.launch.endings import note_refusal, settle
from fl.launch.grants import Grant, next_grant, steps_down
from fl.launch.saying import say
from fl.launch.tasks import Submission, Task
from fl.scheduler import UNKNOWN, Job, JobStatus, Queue, SchedulerUnavailable, jobs_of, own_user
from fl.store import lease as holders
from fl.store.attempts import Attempt, is_running
from fl.store.folder import CellFolder
from fl.store.jobs import forget_job, read_job, record_job

OUTAGE_SECONDS = 1800
_SURE = 3
"""SLURM has to say no this often, a poll apart, before a request is given up."""
_FULL_POLLS = 15
"""How long to wait for a full queue that holds no job of this user."""
_USUAL_REASONS = (
    "",
    "Priority",
    "Resources",
    "BeginTime",
    "JobArrayTaskLimit",
    "Cleaning",
    "Prolog",
)


class Order(NamedTuple):
    task: Task
    folders: list[CellFolder]
    grant: Grant

    @property
    def request(self) -> tuple[str, ...]:
        return tuple(sbatch.words(sbatch.options(self.task.asked, self.grant)))


class Sender(Protocol):
    max_jobs: int | None
    """Queued and running at once."""

    def send(self, orders: Sequence[Order]) -> list[Job]:
        """Submit the first few of these alike orders. Raises what `sbatch.submit` does."""


class Dispatcher:
    """Its owner calls `step` again and again, from one thread."""

    def __init__(
        self, sender: Sender, poll_seconds: float, latency_seconds: float, keep_logs: bool = True
    ) -> None:
        """`latency_seconds` is how long a node's files may take to show here."""
        self.tasks: list[Task] = []
        self._sender, self._keep_logs = sender, keep_logs
        self._interval, self._latency = poll_seconds, latency_seconds
        self._queue = Queue(self._interval / 2)
        self._due = 0.0
        self._news = self._paused = False
        self._away_since: float | None = None
        self._full_polls = 0
        self._noes: Counter[tuple[str, ...]] = Counter()
        self._refused: dict[tuple[str, ...], str] = {}
        self._abandoned = False
        self._said: set[str] = set()

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        self._news = True

    def step(self) -> list[Task]:
        """Do what is due. Returns the tasks that are over: they failed if they gave up a cell."""
        polls = time.monotonic() >= self._due
        if not polls and not self._news:
            return []
        self._news = False
        try:
            if polls and not self._abandoned:
                self._paused = False
                self._poll()
            if not self._paused and not self._abandoned:
                self._submit()
                self._away_since = None
        except SchedulerUnavailable as error:
            self._wait_for_controller(error)
        if polls:
            self._due = time.monotonic() + self._interval
        for task in self.tasks if self._abandoned else ():
            task.submission = None
            task.given_up.update(task.left())
        over = [task for task in self.tasks if not task.submission and not task.left()]
        self.tasks = [task for task in self.tasks if task not in over]
        return over

    def cancel(self) -> None:
        """Stop our jobs. Their cells save a checkpoint."""
        sent = [task.submission for task in self.tasks if task.submission]
        try:
            sbatch.cancel(one.job for one in sent)
        except SchedulerUnavailable as error:
            say(f"Error: {error}")
            return
        for one in sent:
            _forget(one)

    def _poll(self) -> None:
        for task in self.tasks:
            if not (sent := task.submission):
                continue
            seen = self._queue.sighting(sent.job)
            if seen.ended:
                self._ended(task, sent, seen)
            elif seen.is_stuck:
                self._held(task, sent, seen)
            else:
                sent.odd_polls = 0
                if seen.state == "PENDING" and seen.reason not in _USUAL_REASONS:
                    self._say_once(f"SLURM keeps jobs waiting: {seen.reason}.")

    def _held(self, task: Task, sent: Submission, seen: JobStatus) -> None:
        """SLURM would keep the job in the queue for ever."""
        sent.odd_polls += 1
        if sent.odd_polls < _SURE:
            return
        sbatch.cancel([sent.job])
        if seen.never_starts:
            options = sbatch.options(task.asked, sent.grant)
            why = sbatch.Refused(options, f"it would wait for ever: {seen.reason}")
            self._refused[tuple(sbatch.words(options))] = str(why)
            _forget(sent)
            task.submission = None
        else:
            self._ended(task, sent, JobStatus("FAILED", seen.reason))

    def _ended(self, task: Task, sent: Submission, seen: JobStatus) -> None:
        folders = list(sent.rounds)
        if seen.state == "COMPLETED":
            task.accept_results(folders)
        unfinished = [folder for folder in folders if not task.is_finished(folder)]
        if unfinished and seen.state in ("COMPLETED", UNKNOWN):
            sent.odd_polls += 1
            if (sent.odd_polls - 1) * self._interval < self._latency:
                return
        attempts = {f: last for f in unfinished if (last := settle(f, sent.job, seen, sent.grant))}
        _forget(sent)
        task.submission = None
        if attempts:
            task.judge(sent, seen, attempts)
            _tell(task, attempts)
        elif not self._keep_logs:
            Path(sent.job.log).unlink(missing_ok=True)

    def _submit(self) -> None:
        while orders := self._orders():
            try:
                self._send(orders)
            except sbatch.QueueFull as full:
                self._wait_for_room(full)
                return
            except sbatch.Refused as refusal:
                first = orders[0]
                self._noes[first.request] += 1
                if self._noes[first.request] < _SURE and first.grant == first.task.asked.grant:
                    self._paused = True
                    return
                self._refused[first.request] = str(refusal)

    def _send(self, orders: list[Order]) -> None:
        jobs = self._sender.send(orders)
        for order, job in zip(orders, jobs, strict=False):
            order.task.submitted(job, order.grant, order.folders)
            for folder in order.folders:
                record_job(folder, job)
        self._noes[orders[0].request] = self._full_polls = 0

    def _orders(self) -> list[Order]:
        """Tasks that need a job and ask for the same, as many as there is room for."""
        waiting = [task for task in self.tasks if not task.submission]
        limit = self._sender.max_jobs or len(self.tasks)
        room = limit - (len(self.tasks) - len(waiting))
        orders: list[Order] = []
        for task in waiting:
            if len(orders) >= room:
                break
            order = self._order(task)
            if order and (not orders or _alike(order, orders[0])):
                orders.append(order)
        return orders

    def _order(self, task: Task) -> Order | None:
        folders = [folder for folder in task.left() if not self._is_taken(folder)]
        if not folders:
            return None
        wanted = next_grant((folder.path for folder in folders), task.asked.model_dump())
        for grant in steps_down(wanted, task.asked.grant):
            order = Order(task, folders, grant)
            if order.request not in self._refused:
                return order
        self._say_once(f"Error: {self._refused[order.request]}")
        for folder in folders:
            note_refusal(folder, self._refused[order.request])
        task.given_up.update(folders)
        return None

    def _is_taken(self, folder: CellFolder) -> bool:
        """Whether another run, which may have been killed, has a job or a process for the cell."""
        if job := read_job(folder):
            seen = self._queue.sighting(job)
            if not seen.ended and not seen.is_stuck:
                self._say_once(f"Waiting for SLURM job {job.id}, which another run submitted.")
                return True
            if seen.state != UNKNOWN:
                holders.release(folder, job.id)
        if running := is_running(folder):
            self._say_once(f"Waiting for {folder.path.name}, which another process is training.")
        return running

    def _wait_for_room(self, full: sbatch.QueueFull) -> None:
        self._paused = True
        self._say_once(f"SLURM takes no more jobs for now, so the others wait here ({full}).")
        ours = any(task.submission for task in self.tasks)
        if ours or not all(seen.ended for seen in jobs_of(own_user()).values()):
            self._full_polls = 0
            return
        self._full_polls += 1
        if self._full_polls >= _FULL_POLLS:
            cause = f"SLURM takes no job, although none of yours is in the queue ({full})."
            for folder in (folder for task in self.tasks for folder in task.left()):
                note_refusal(folder, cause)
            self._abandon(f"{cause} `fl doctor --slurm` shows the site's limits.")

    def _wait_for_controller(self, error: SchedulerUnavailable) -> None:
        self._paused = True
        if self._away_since is None:
            self._away_since = time.monotonic()
            say(f"SLURM does not answer ({error}). Jobs go on, and it will be asked again.")
        elif time.monotonic() - self._away_since > OUTAGE_SECONDS:
            self._abandon(
                f"SLURM has not answered for {OUTAGE_SECONDS // 60} minutes ({error}). Submitted "
                "jobs go on. Run the same command again when it is back."
            )

    def _abandon(self, why: str) -> None:
        self._abandoned = True
        say(f"Error: {why}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def _alike(one: Order, other: Order) -> bool:
    return one.grant == other.grant and one.task.asked == other.task.asked


def _forget(sent: Submission) -> None:
    for folder in sent.rounds:
        forget_job(folder, sent.job)


def _tell(task: Task, attempts: dict[CellFolder, Attempt]) -> None:
    """A line for each cause."""
    groups: dict[tuple[bool, str | None], list[CellFolder]] = defaultdict(list)
    for folder, attempt in attempts.items():
        groups[folder in task.given_up, attempt["cause"]].append(folder)
    for (given_up, cause), folders in groups.items():
        cells = _named(folders)
        if given_up:
            say(f"Error: {cells} failed: {cause} (log: {folders[0].log})")
        else:
            say(f"Submitting {cells} again: {cause}")


def _named(folders: Iterable[CellFolder]) -> str:
    first, *others = folders
    return first.path.name + (f" and {len(others)} more" if others else "")
