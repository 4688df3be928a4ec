"""The one way in which a job reaches SLURM: for the workflow, sweeps, audits and `fl doctor`."""

import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fl import scheduler
from fl.launch.resources import Resources
from fl.launch.slurm.extra import Options
from fl.launch.slurm.options import QueueFull, error_for, sbatch_options
from fl.scheduler import Job, SchedulerUnavailable
from fl.store.records import Allocation

_VARIABLES = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE", "array": "SBATCH_ARRAY_INX"}
"""The environment variable of any other option is its name in capitals."""
_STOP_AT_A_FAILURE = (
    # Unlike `set -e`, this leaves alone what happens inside a site's scripts and functions.
    "trap '[ ${#BASH_SOURCE[@]} -gt 1 ] || "
    '{ echo "a line of setup failed: $BASH_COMMAND" >&2; exit 1; }\' ERR'
)


class SubmitRequest(NamedTuple):
    """A job that is ready to be submitted."""

    name: str
    command: list[str]
    resources: Resources
    allocation: Allocation
    checkpoints: bool
    """Whether the command saves its work when SIGUSR2 warns it of the time limit."""

    def is_like(self, other: "SubmitRequest") -> bool:
        """Whether the two can be tasks of one array."""
        return (self.resources, self.allocation) == (other.resources, other.allocation)

    @property
    def options(self) -> Options:
        return sbatch_options(self.resources, self.allocation)


class _Batch(NamedTuple):
    requests: Sequence[SubmitRequest]
    options: Options
    folder: Path


@dataclass
class Sender:
    """Submits the jobs of one run. All of them have the run's id as their name."""

    logs: Path
    array_size: int = 1
    """The most jobs to send as one array. It shrinks if the site refuses that many."""
    max_jobs: int | None = None
    """The most jobs to have queued and running at once."""
    array_limit: int = 1
    """The most tasks of one array that run at once."""
    run_id: str = field(default_factory=lambda: f"fl-{uuid.uuid4().hex[:8]}")
    _unconfirmed: _Batch | None = field(default=None, init=False)
    _known: set[str] = field(default_factory=set, init=False)

    def send(self, requests: Sequence[SubmitRequest]) -> list[tuple[SubmitRequest, Job]]:
        """Submit the first few of these requests, which have equal options.

        Raises the errors of `error_for`. After SchedulerUnavailable or Ctrl-C the jobs may exist
        all the same, so call `recover` before sending anything else.
        """
        while True:
            try:
                return self._send(requests[: self.array_size])
            except QueueFull:
                if (size := min(self.array_size, len(requests))) == 1:
                    raise
                # A site's submit limit counts every task of an array, even those held back.
                self.array_size = size // 2
                self.max_jobs = min(self.max_jobs or self.array_limit, self.array_limit)

    def recover(self) -> list[tuple[SubmitRequest, Job]]:
        """Return the jobs that SLURM has queued although sbatch never confirmed them."""
        if not (batch := self._unconfirmed):
            return []
        sent = self._jobs(batch, *found) if (found := self._find(batch)) else []
        if sent:
            _call_submitit({"folder": str(batch.folder), "adopt": [job.id for _, job in sent]})
        self._unconfirmed = None
        return sent

    def _send(self, requests: Sequence[SubmitRequest]) -> list[tuple[SubmitRequest, Job]]:
        first = requests[0]
        folder = self.logs.absolute() / f"{first.name}-{uuid.uuid4().hex[:6]}"
        folder.mkdir(parents=True)
        warned = first.checkpoints and first.allocation.minutes >= 3
        options: Options = {
            "job-name": self.run_id,
            "comment": first.name,
            "output": f"{str(folder).replace('%', '%%')}/{'%A_%a' if requests[1:] else '%j'}.log",
            "export": "ALL",
            "signal": "B:USR2@60" if warned else "CONT@1",  # submitit always names some signal.
            **first.options,
        }
        parameters = {
            "array_parallelism": self.array_limit,
            "setup": setup_lines(first.resources),
            "additional_parameters": {key.replace("-", "_"): v for key, v in options.items()},
        }
        commands = [request.command for request in requests]
        self._unconfirmed = batch = _Batch(requests, options, folder)
        asked = {"folder": str(folder), "commands": commands, "parameters": parameters}
        try:
            id = _call_submitit(asked, options).split()[-1].partition("_")[0]
        except SchedulerUnavailable:
            raise
        except Exception:
            self._unconfirmed = None
            shutil.rmtree(folder, ignore_errors=True)
            raise
        clusters = _clusters(options)
        found = self._find(batch) if clusters[1:] else None  # submitit does not say which it was.
        self._unconfirmed = None
        return self._jobs(batch, *(found or (id, clusters[0])))

    def _find(self, batch: _Batch) -> tuple[str, str | None] | None:
        """Look for a job with the batch's name that we do not know. Return its id and cluster."""
        name, comment = batch.options["job-name"], batch.options["comment"]
        for cluster in _clusters(batch.options):
            for id, its in scheduler.squeue(
                scheduler.own_user(), cluster, "%i|%k", f"--name={name}"
            ):
                id = id.partition("_")[0]
                # A name from `extra` may also be that of another run's jobs.
                if f"{cluster}/{id}" not in self._known and (name == self.run_id or its == comment):
                    return id, cluster
        return None

    def _jobs(self, batch: _Batch, id: str, cluster: str | None) -> list[tuple[SubmitRequest, Job]]:
        self._known.add(f"{cluster}/{id}")
        count, user = len(batch.requests), scheduler.own_user()
        ids = [f"{id}_{task}" for task in range(count)] if count > 1 else [id]
        jobs = (Job(id, user, cluster, time.time(), str(batch.folder / f"{id}.log")) for id in ids)
        return list(zip(batch.requests, jobs, strict=True))


def _clusters(options: Options) -> list[str | None]:
    """Return the clusters among which sbatch chooses. None stands for the local one."""
    named = options.get("clusters") or os.environ.get("SBATCH_CLUSTERS")
    named = named or os.environ.get("SLURM_CLUSTERS")
    return [*str(named).split(",")] if named else [None]


def _call_submitit(asked: dict[str, Any], options: Options | None = None) -> str:
    # submitit writes options into the script, where a variable such as SBATCH_QOS would beat them.
    names = (*(options or ()), "array")
    unset = [_VARIABLES.get(key, f"SBATCH_{key.upper().replace('-', '_')}") for key in names]
    command = [sys.executable, "-m", "fl.launch.slurm.submitit_call"]
    answer = scheduler.run(command, json.dumps(asked), unset)
    if answer.returncode:
        raise error_for(_without_labels(options or {}), answer.stderr)
    return answer.stdout


def _without_labels(options: Options) -> Options:
    """Leave out the options that only label a job, so that a message shows what matters."""
    labels = ("job-name", "comment", "output", "export", "signal")
    return {key: value for key, value in options.items() if key not in labels}


def setup_lines(asked: Resources) -> list[str]:
    return [_STOP_AT_A_FAILURE, *asked.setup, "trap - ERR"] if asked.setup else []


def cancel(jobs: Iterable[Job]) -> None:
    """Cancel these jobs. If SLURM does not answer, the error has the command to type later."""
    jobs = list(jobs)
    for cluster in {job.cluster for job in jobs}:
        ids = (job.id for job in jobs if job.cluster == cluster)
        command = ["scancel", *scheduler.on_cluster(cluster), *ids]
        try:
            scheduler.ask(*command)
        except SchedulerUnavailable as error:
            cure = f"To stop the jobs, type: {' '.join(command)}"
            raise SchedulerUnavailable(f"{error}. {cure}") from None
