"""Running SLURM's commands, and asking it about jobs. fl/launch/slurm submits them."""

import os
import pwd
import re
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

UNKNOWN = "UNKNOWN"
"""The state of a job that has left the queue, if no accounting database tells how it ended."""
_ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"),
    *("NODE_FAIL", "BOOT_FAIL", "DEADLINE"),
)
_HELD = re.compile(r"REQUEUE_HOLD|RESV_DEL_HOLD|SPECIAL_EXIT|JobHoldMaxRequeue|requeued.held")
_NEVER_STARTS = re.compile(
    r"Max\w*Per(Job|Node)|QOSMin|MaxMemPerLimit|NotAllowed|InvalidQOS|BadConstraints"
    r"|Partition(Time|Node)Limit|PartitionConfig|DependencyNeverSatisfied"
)
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_")
_COMMAND_SECONDS = 120


class SchedulerUnavailable(Exception):
    """SLURM gave no answer. That says nothing about any job."""


class Job(NamedTuple):
    """A job that was submitted."""

    id: str
    """A task of an array is `12_3`."""
    user: str
    cluster: str | None
    submitted: float
    log: str


class JobStatus(NamedTuple):
    """What SLURM says about a job."""

    state: str
    reason: str = ""
    partitions: str = ""

    @property
    def ended(self) -> bool:
        return self.state in (*_ENDED, UNKNOWN)

    @property
    def never_starts(self) -> bool:
        """Whether the job waits because its own request breaks a limit of the site.

        With several partitions, the reason may hold for only one of them.
        """
        hopeless = _NEVER_STARTS.search(self.reason) and "," not in self.partitions
        return self.state == "PENDING" and bool(hopeless)

    @property
    def is_stuck(self) -> bool:
        """Whether the job would stay in the queue for ever, also because SLURM holds it."""
        return self.never_starts or (not self.ended and bool(_HELD.search(str(self))))

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def own_job_id() -> str | None:
    """Return the id of the job that this process is part of, as squeue prints it."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    return os.environ.get("SLURM_JOB_ID")


def own_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def on_cluster(cluster: str | None) -> list[str]:
    """Return the option that directs one of SLURM's commands to this cluster."""
    return [f"--clusters={cluster}"] if cluster else []


def run(
    command: Sequence[str], text: str = "", unset: Collection[str] = ()
) -> "subprocess.CompletedProcess[str]":
    """Run one of SLURM's commands with `text` as its input, and without the variables `unset`.

    The command gets neither the user's filters for squeue and scancel, nor the limits of a job
    that we run in. Ctrl-C lets it finish, so that it leaves no job half submitted.
    """
    prefixes: tuple[str, ...] = ("SQUEUE_", "SCANCEL_", "SUBMITIT_")
    prefixes += ("SLURM_", "SLURMD_", "SRUN_") if own_job_id() else ()
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in unset
        and (name.startswith(_FINDS_THE_CLUSTER) or not name.startswith(prefixes))
    }
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise SchedulerUnavailable(f"{command[0]}: {error.strerror}") from None
    with process:
        try:
            output, errors = process.communicate(text, _COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise SchedulerUnavailable(f"no answer in {_COMMAND_SECONDS} s") from None
        except KeyboardInterrupt:
            process.wait(_COMMAND_SECONDS)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def ask(*command: str) -> str:
    """Return what the command prints. If it fails, raise SchedulerUnavailable."""
    answer = run(command)
    if answer.returncode:
        raise SchedulerUnavailable(one_line(answer.stderr) or f"{command[0]} failed")
    return answer.stdout


def one_line(text: str) -> str:
    return "; ".join(line.strip() for line in text.splitlines() if line.strip())


def squeue(user: str, cluster: str | None, fields: str, *filters: str) -> list[list[str]]:
    """Return these fields of all the user's jobs that the controller knows, hidden ones too."""
    options = ["--all", "--array", "--noheader", "--states=all", f"--user={user}", *filters]
    lines = ask("squeue", *options, *on_cluster(cluster), f"--format={fields}").splitlines()
    rows = (line.strip().split("|", fields.count("|")) for line in lines)
    return [row for row in rows if len(row) == fields.count("|") + 1]


def jobs_of(user: str, cluster: str | None = None) -> dict[str, JobStatus]:
    """Return the status of each of the user's jobs in the queue, by id."""

    def listed(cluster: str | None, *filters: str) -> list[tuple[str, JobStatus]]:
        rows = squeue(user, cluster, "%i|%T|%P|%r", *filters)
        return [(id, JobStatus(state, "" if r == "None" else r, p)) for id, state, p, r in rows]

    jobs = dict(listed(cluster))
    # In a federation, a job is REVOKED on the cluster that it was sent to when another one runs it.
    if revoked := {id for id, status in jobs.items() if status.state == "REVOKED"}:
        moved = (job for job in listed(None, "--federation") if job[1].state != "REVOKED")
        jobs |= {id: status for id, status in moved if id in revoked}
    return jobs


class Queue:
    """SLURM's queue, with a cache: one squeue call and one sacct call serve all jobs."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str | None], tuple[float, dict[str, JobStatus] | str]] = {}
        self._watched: set[Job] = set()
        self._ended: dict[Job, JobStatus] = {}
        self._lock = threading.Lock()

    def watch(self, job: Job) -> None:
        """Announce a question about this job, so that one sacct call can cover it with others."""
        with self._lock:
            self._watched.add(job)

    def status(self, job: Job, max_age: float) -> JobStatus:
        """Return a status that is at most `max_age` seconds old, or raise SchedulerUnavailable."""
        key = job.user, job.cluster
        with self._lock:
            asked, jobs = self._answers.get(key, (0.0, ""))
            # An answer that is older than the job would make it seem gone.
            if time.time() - asked > max_age or asked < job.submitted < time.time():
                try:
                    asked = time.time()
                    jobs = jobs_of(*key)
                except SchedulerUnavailable as error:
                    asked, jobs = time.time(), str(error)
                self._answers[key] = asked, jobs
            if isinstance(jobs, str):
                raise SchedulerUnavailable(jobs)
            if job.id not in jobs and job not in self._ended:
                same = (other for other in self._watched if (other.user, other.cluster) == key)
                self._account([job, *(o for o in same if o.id not in jobs and o.submitted < asked)])
            return jobs.get(job.id) or self._ended[job]

    def _account(self, jobs: list[Job]) -> None:
        """Ask how these jobs ended. The controller forgets a job some minutes after its end."""
        ids, states = ",".join({job.id: None for job in jobs}), {}
        with suppress(SchedulerUnavailable):
            options = ["-nXP", "--format=JobID,State", f"--jobs={ids}"]
            for line in ask("sacct", *options, *on_cluster(jobs[0].cluster)).splitlines():
                id, _, state = line.partition("|")
                if (state := state.partition(" ")[0]) in _ENDED:  # It may be "CANCELLED by 0".
                    states[id] = state
        self._ended |= {job: JobStatus(states.get(job.id, UNKNOWN)) for job in jobs}
        self._watched.difference_update(jobs)


QUEUE = Queue()
