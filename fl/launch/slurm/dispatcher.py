"""Submitting tasks to SLURM and following them, until each is finished or given up."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fl import scheduler
from fl.launch.logging import log
from fl.launch.slurm import sender
from fl.launch.slurm.options import PartitionClosed, QueueFull, Refused, sbatch_options, words
from fl.launch.slurm.retry import steps_down
from fl.launch.slurm.sender import Sender, SubmitRequest
from fl.launch.slurm.tasks import Task
from fl.scheduler import UNKNOWN, Job, JobStatus, SchedulerUnavailable
from fl.store.records import Submission

OUTAGE_SECONDS = 1800
_LATENCY_SECONDS = 60
"""How long the files that a node wrote may take to show on this machine."""
_SURE = 3
"""SLURM has to say no this often, a poll apart, before a request is given up."""
_FULL_POLLS = 15
"""How long to wait for a full queue that holds no job of this user."""
_USUAL_REASONS = ("Priority", "Resources", "BeginTime", "JobArrayTaskLimit", "Cleaning", "Prolog")


class Dispatcher:
    """Keeps jobs in the queue for its tasks. Its owner calls `step` often, from one thread."""

    def __init__(self, sender: Sender, poll_seconds: float, keep_logs: bool = True) -> None:
        """Without `keep_logs`, the folder of each job that succeeds is deleted."""
        self.tasks: list[Task] = []
        self._sender, self._interval, self._keep_logs = sender, poll_seconds, keep_logs
        self._next_poll = 0.0
        self._has_new_task = self._paused = False
        self._trouble_since: float | None = None
        self._abandoned: str | None = None
        self._requested: dict[int, Task] = {}
        """The task of each request in the latest batch, by the request's `id`."""
        self._odd_polls: Counter[Job] = Counter()
        """For how many polls a job has been stuck, or has been over with no file in sight."""
        self._full_polls = 0
        self._refusals: Counter[tuple[str, ...]] = Counter()
        self._refused: dict[tuple[str, ...], str] = {}
        self._said: set[str] = set()

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        self._has_new_task = True

    def run(self, tasks: Iterable[Task]) -> None:
        """Return once these tasks are over. On Ctrl-C or an error, cancel their jobs."""
        try:
            for task in tasks:
                self.add(task)
            while self.tasks:
                self.step()
                time.sleep(min(0.5, self._interval))
        except BaseException:
            self.cancel()
            raise

    def step(self) -> list[Task]:
        """Do what is due, and return the tasks that are over."""
        polls = time.monotonic() >= self._next_poll
        if not polls and not self._has_new_task:
            return []
        self._has_new_task, over = False, []
        try:
            if polls and not self._abandoned:
                self._paused = False
                self._record(self._sender.recover())
                self._poll()
            if not self._paused and not self._abandoned:
                self._submit()
                self._trouble_since = None
            for task in self.tasks if self._abandoned else ():
                task.submission = None  # Its job goes on, and the next run finds it.
                task.give_up(str(self._abandoned), refused=False)
            over = [task for task in self.tasks if not task.submission and not task.is_pending()]
        except SchedulerUnavailable as error:
            self._wait_out(f"SLURM does not answer ({error})")
        except OSError as error:  # A shared file system fails now and then.
            self._wait_out(f"A file cannot be read or written ({error})")
        if polls:
            self._next_poll = time.monotonic() + self._interval
        self.tasks = [task for task in self.tasks if task not in over]
        return over

    def cancel(self) -> None:
        """Stop our jobs. Their cells save a checkpoint."""
        try:
            self._record(self._sender.recover())
        except SchedulerUnavailable as error:
            log(f"Error: {error}. To stop all jobs, type: scancel --name {self._sender.run_id}")
        try:
            sender.cancel(task.submission.job for task in self.tasks if task.submission)
        except SchedulerUnavailable as error:
            log(f"Error: {error}")
            return
        for task in self.tasks:
            task.withdrawn()

    def _poll(self) -> None:
        sent = [(task, task.submission) for task in self.tasks if task.submission]
        for _, submission in sent:
            scheduler.QUEUE.watch(submission.job)
        for task, submission in sent:
            status = scheduler.QUEUE.status(submission.job, self._interval / 2)
            if status.ended:
                self._handle_exit(task, submission, status)
            elif status.is_stuck:
                self._handle_stuck(task, submission, status)
            else:
                del self._odd_polls[submission.job]
                if status.state == "PENDING" and status.reason not in ("", *_USUAL_REASONS):
                    self._say_once(f"SLURM keeps jobs waiting: {status.reason}.")

    def _handle_stuck(self, task: Task, submission: Submission, status: JobStatus) -> None:
        self._odd_polls[submission.job] += 1
        if self._odd_polls[submission.job] < _SURE:
            return
        sender.cancel([submission.job])
        if status.never_starts:
            options = sbatch_options(task.resources, submission.allocation)
            why = Refused(options, f"it would wait for ever: {status.reason}")
            self._refused[words(options)] = str(why)
        else:
            task.ended(submission, JobStatus("HELD", status.reason or status.state))
        task.withdrawn()

    def _handle_exit(self, task: Task, submission: Submission, status: JobStatus) -> None:
        succeeded = task.shows_success(status)
        if not succeeded and status.state in ("COMPLETED", UNKNOWN):
            self._odd_polls[submission.job] += 1
            if (self._odd_polls[submission.job] - 1) * self._interval < _LATENCY_SECONDS:
                return
        task.ended(submission, status)
        task.withdrawn()
        if succeeded and not self._keep_logs:
            shutil.rmtree(Path(submission.job.log).parent, ignore_errors=True)

    def _submit(self) -> None:
        while not self._paused and (requests := self._next_batch()):
            first, key = requests[0], words(requests[0].options)
            try:
                self._record(self._sender.send(requests))
                self._refusals[key] = self._full_polls = 0
            except PartitionClosed as error:
                self._paused = True
                self._say_once(f"SLURM takes no jobs for now, so they wait here ({error}).")
            except QueueFull as error:
                self._wait_for_room(error)
            except Refused as refusal:
                self._refusals[key] += 1
                raised = first.allocation != first.resources.allocation
                if raised or self._refusals[key] >= _SURE:
                    self._refused[key] = str(refusal)
                else:
                    self._paused = True

    def _record(self, sent: list[tuple[SubmitRequest, Job]]) -> None:
        submissions = [
            (self._requested[id(request)], Submission(job=job, allocation=request.allocation))
            for request, job in sent
        ]
        # All jobs are noted in memory first, so that a failed write cannot lose one.
        for task, submission in submissions:
            task.submission = submission
        if sent:
            self._say_once(f"SLURM run ID: {self._sender.run_id}")
        for task, submission in submissions:
            task.submitted(submission)

    def _next_batch(self) -> list[SubmitRequest]:
        """Return requests with equal options, as many as one array and the queue have room for."""
        waiting = [task for task in self.tasks if not task.submission]
        room = (self._sender.max_jobs or len(self.tasks)) - (len(self.tasks) - len(waiting))
        batch: list[SubmitRequest] = []
        self._requested = {}
        for task in waiting:
            if len(batch) >= min(room, self._sender.array_size):
                break
            request = self._request(task)
            if request and (not batch or request.is_like(batch[0])):
                batch.append(request)
                self._requested[id(request)] = task
        return batch

    def _request(self, task: Task) -> SubmitRequest | None:
        """Return the task's request, with the highest limits that SLURM has not refused."""
        wanted = task.request(self._interval / 2, self._say_once) if task.is_pending() else None
        if wanted is None:
            return None
        for allocation in steps_down(wanted.allocation, task.resources.allocation):
            request = wanted._replace(allocation=allocation)
            if not (refusal := self._refused.get(words(request.options))):
                return request
        self._say_once(f"Error: {refusal}")
        task.give_up(str(refusal), refused=True)
        return None

    def _wait_for_room(self, error: QueueFull) -> None:
        self._paused = True
        self._say_once(f"SLURM takes no more jobs for now, so the others wait here ({error}).")
        ours = any(task.submission for task in self.tasks)
        if ours or not all(job.ended for job in scheduler.jobs_of(scheduler.own_user()).values()):
            self._full_polls = 0
            return
        self._full_polls += 1
        if self._full_polls >= _FULL_POLLS:
            cause = f"SLURM takes no job, although none of yours is in the queue ({error})."
            for task in self.tasks:
                task.give_up(cause, refused=True)
            self._abandon(f"{cause} `fl doctor --slurm` shows the site's limits.")

    def _wait_out(self, trouble: str) -> None:
        if self._abandoned:
            raise OSError(trouble)
        self._paused = True
        if self._trouble_since is None:
            self._trouble_since = time.monotonic()
            log(f"{trouble}. Jobs go on, and we will try again.")
        elif time.monotonic() - self._trouble_since > OUTAGE_SECONDS:
            self._abandon(
                f"{trouble}, and that has lasted for {OUTAGE_SECONDS // 60} minutes. Submitted "
                "jobs go on. Run the same command again when it is over."
            )

    def _abandon(self, why: str) -> None:
        self._abandoned = why
        log(f"Error: {why}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log(text)
