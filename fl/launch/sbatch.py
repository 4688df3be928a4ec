"""From resources to a SLURM job, for the workflow, sweeps, the admission check and `fl doctor`."""

import re
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fl.errors import InputError
from fl.launch.extra import Options, read_extra
from fl.launch.grants import Grant
from fl.launch.resources import Resources, is_gpu
from fl.scheduler import Job, SchedulerUnavailable, ask, call, one_line, own_user

_AWAY = re.compile(
    "Unable to contact|timed out|temporarily|Zero Bytes|standby mode|Connection refused"
    "|down, drained or reserved|nodes are busy"
)
_FULL = re.compile(r"(Max|Grp)SubmitJob|Invalid job array specification")
_NAMED_LIMIT = re.compile(r"(QOS|Assoc)(Max|Min|Grp)")
_RIVALS = {
    "mem": ("mem-per-cpu", "mem-per-gpu"),
    "cpus-per-task": ("cpus-per-gpu",),
    "gpus": ("gpus-per-node", "gpus-per-task"),
    "ntasks": ("ntasks-per-gpu",),
    "time-min": ("time",),
    "requeue": ("no-requeue",),
}
"""Each of our options gives way to these in `extra`, as it does to its namesake."""
_STOP_AT_A_FAILURE = (
    # Unlike `set -e`, this leaves alone what happens inside a site's scripts and functions.
    "trap '[ ${#BASH_SOURCE[@]} -gt 1 ] || "
    '{ echo "a line of setup failed: $BASH_COMMAND" >&2; exit 1; }\' ERR'
)


class Refused(InputError):
    """SLURM will not run a job with these options."""

    def __init__(self, options: Options, why: str) -> None:
        super().__init__(
            f"SLURM refuses a job with {' '.join(words(options))} ({why}). Change the `slurm` "
            "section of config/config.yaml; `fl doctor --slurm` shows the site's limits."
        )


class QueueFull(Exception):
    """SLURM takes no more of this user's jobs for now, or no array of this size."""


def options(asked: Resources, grant: Grant | None = None) -> Options:
    """Everything that a job asks of the site. `grant` has the memory and time of a retry."""
    memory_mb, minutes = grant or asked.grant
    extra = read_extra(asked.extra)
    gres = [*asked.listed_gres, *filter(None, str(extra.pop("gres", "")).split(","))]
    if asked.gres is True and asked.gpus and not any(map(is_gpu, gres)):
        gres.append(f"gpu:{asked.gpu_request}")
    ours = {
        **asked.model_dump(include={"partition", "account", "qos", "constraint"}),
        "gpus": None if any(map(is_gpu, gres)) else asked.gpu_request,
        "gres": ",".join(dict.fromkeys(gres)),
        "cpus-per-task": asked.cpus,
        "mem": memory_mb,
        "time": minutes,
        # It lets SLURM cut a grown request down to the partition's limit.
        "time-min": asked.minutes if minutes > asked.minutes else None,
        "nodes": 1,
        "ntasks": 1,
        "requeue": True,
    }
    return {
        key: True if value is True else str(value)
        for key, value in ours.items()
        if value and not extra.keys() & _RIVALS.get(key, ())
    } | extra


def words(options: Options) -> list[str]:
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]


def setup_lines(asked: Resources) -> list[str]:
    return [_STOP_AT_A_FAILURE, *asked.setup, "trap - ERR"] if asked.setup else []


def try_out(options: Options) -> None:
    """Raise what `submit` would, and submit nothing."""
    _sbatch(options, ["--test-only", "--wrap=true"])


def submit(
    asked: Resources, grant: Grant, command: Sequence[str], logs: Path, labels: Mapping[str, str]
) -> Job:
    """One job that runs the set-up lines and then `command`. Its log is `logs`/ID.log."""
    logs = logs.absolute()
    logs.mkdir(parents=True, exist_ok=True)
    own: Options = {"output": f"{str(logs).replace('%', '%%')}/%j.log", "open-mode": "append"}
    own |= {"export": "ALL", **labels}
    if grant.minutes >= 3:
        own["signal"] = "B:TERM@60"
    # Without exec, the shell dies of SLURM's SIGTERM and leaves no time for a checkpoint.
    script = ["#!/bin/bash", *setup_lines(asked), f"exec {shlex.join(command)}", ""]
    answer = _sbatch(options(asked, grant), ["--parsable", *words(own)], "\n".join(script))
    # Some sites print more than the id.
    found = re.search(r"^(?:Submitted batch job )?(\d+)(?:;(\S+))?\s*$", answer, re.MULTILINE)
    if not found:
        raise Refused(options(asked, grant), f"sbatch gave no job id: {one_line(answer)}")
    return Job(found[1], own_user(), found[2], time.time(), str(logs / f"{found[1]}.log"))


def _sbatch(options: Options, own: list[str], script: str = "") -> str:
    answer = call(["sbatch", *own, *words(options)], script)
    if answer.returncode:
        raise refusal(options, answer.stderr)
    return answer.stdout


def refusal(options: Options, said: str) -> Exception:
    """sbatch's complaint as SchedulerUnavailable, QueueFull or Refused."""
    why = one_line(said)
    if _FULL.search(why) or ("job submit limit" in why and not _NAMED_LIMIT.search(why)):
        return QueueFull(why)
    return SchedulerUnavailable(why) if _AWAY.search(why) else Refused(options, why)


def cancel(jobs: Iterable[Job]) -> None:
    """Raises SchedulerUnavailable, with the command to type later."""
    jobs = list(jobs)
    for address in {tuple(job.address) for job in jobs}:
        command = ["scancel", *address, *(job.id for job in jobs if tuple(job.address) == address)]
        try:
            ask(*command)
        except SchedulerUnavailable as error:
            raise SchedulerUnavailable(
                f"{error}. To stop the jobs, type: {' '.join(command)}"
            ) from None
