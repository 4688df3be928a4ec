"""Asking SLURM how a job is doing."""

import os
import pwd
import re
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

_COMMAND_SECONDS = 120
_ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"),
    *("NODE_FAIL", "BOOT_FAIL", "DEADLINE", "SPECIAL_EXIT"),
)
UNKNOWN = "UNKNOWN"
"""The state of a job that has left the queue, where no accounting tells how it ended."""
_NEVER_STARTS = re.compile(
    r"Max\w*Per(Job|Node)|QOSMin|MaxMemPerLimit|NotAllowed|InvalidQOS|BadConstraints"
    r"|Partition(Time|Node)Limit|PartitionConfig|DependencyNeverSatisfied"
)
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class SchedulerUnavailable(Exception):
    """SLURM gave no answer, which says nothing about any job."""


class Job(NamedTuple):
    id: str
    """A task of an array is `12_3`."""
    user: str
    cluster: str | None
    submitted: float
    log: str

    @property
    def address(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []


class JobStatus(NamedTuple):
    state: str
    reason: str = ""
    partitions: str = ""

    @property
    def ended(self) -> bool:
        return self.state in (*_ENDED, UNKNOWN)

    @property
    def never_starts(self) -> bool:
        """Whether it waits for a limit that its own request breaks.

        With several partitions, the reason may hold for only one of them.
        """
        hopeless = _NEVER_STARTS.search(self.reason) and "," not in self.partitions
        return self.state == "PENDING" and bool(hopeless)

    @property
    def is_stuck(self) -> bool:
        """Also true of a job that SLURM holds because a node failed to launch it."""
        return self.never_starts or "requeued held" in self.reason.replace("_", " ")

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def own_job_id() -> str | None:
    """The job that this process is part of, as squeue names it."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    return os.environ.get("SLURM_JOB_ID")


def own_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def plain_environment() -> dict[str, str]:
    """Without the limits of a job that we run in, and the user's filters for squeue and scancel."""
    prefixes = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SCANCEL_", "SUBMITIT_")
    return {
        name: value
        for name, value in os.environ.items()
        if name in _FINDS_THE_CLUSTER or not name.startswith(prefixes)
    }


def call(command: Sequence[str], text: str = "") -> "subprocess.CompletedProcess[str]":
    """Run one of SLURM's commands. Ctrl-C spares it, so that no job goes unrecorded."""
    try:
        return subprocess.run(
            command,
            input=text,
            capture_output=True,
            text=True,
            errors="replace",
            env=plain_environment(),
            timeout=_COMMAND_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise SchedulerUnavailable(f"{command[0]} timed out") from None
    except OSError as error:
        raise SchedulerUnavailable(f"{command[0]}: {error.strerror}") from None


def ask(*command: str) -> str:
    answer = call(command)
    if answer.returncode:
        raise SchedulerUnavailable(one_line(answer.stderr) or f"{command[0]} failed")
    return answer.stdout


def one_line(text: str) -> str:
    return "; ".join(line.strip() for line in text.splitlines() if line.strip())


def jobs_of(user: str, cluster: str | None = None) -> dict[str, JobStatus]:
    """By id: every job that the controller knows, in hidden partitions too."""
    command = ["squeue", "--all", "--array", "--noheader", "--states=all", f"--user={user}"]
    command += [f"--clusters={cluster}"] if cluster else []
    rows = (
        line.strip().split("|", 3) for line in ask(*command, "--format=%i|%T|%P|%r").split("\n")
    )
    return {
        id: JobStatus(state, "" if reason == "None" else reason, partitions)
        for id, state, partitions, reason in (row for row in rows if len(row) == 4)
    }


class Queue:
    """One squeue call serves all questions for `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._answers: dict[tuple[str, str | None], tuple[float, dict[str, JobStatus] | str]] = {}

    def sighting(self, job: Job) -> JobStatus:
        """Raises SchedulerUnavailable."""
        key = job.user, job.cluster
        asked, jobs = self._answers.get(key, (0.0, ""))
        # An answer that is older than the job would make it seem gone.
        if time.time() - asked > self._seconds or asked < job.submitted < time.time():
            try:
                asked = time.time()
                jobs = jobs_of(*key)
            except SchedulerUnavailable as error:
                asked, jobs = time.time(), str(error)
            self._answers[key] = asked, jobs
        if isinstance(jobs, str):
            raise SchedulerUnavailable(jobs)
        if job.id not in jobs:
            jobs[job.id] = _accounted(job)
        return jobs[job.id]


def _accounted(job: Job) -> JobStatus:
    """How a job ended that the controller has forgotten, as it does after some minutes."""
    try:
        words = ask("sacct", "-nXP", "--format=State", f"--jobs={job.id}", *job.address).split()
    except SchedulerUnavailable:
        words = []
    return JobStatus(words[0] if words and words[0] in _ENDED else UNKNOWN)
