"""From the resources of a job to sbatch's options, and from sbatch's complaints to errors."""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress

from fl import scheduler
from fl.errors import InputError
from fl.launch.logging import log
from fl.launch.resources import Resources, is_gpu
from fl.launch.slurm.extra import Options, read_extra
from fl.scheduler import SchedulerUnavailable
from fl.store.records import Allocation

_UNAVAILABLE = re.compile(
    "Unable to contact|timed out|temporarily|Zero Bytes|standby mode|Connection refused"
    "|authentication error|rate limit",
    re.IGNORECASE,
)
_CLOSED = re.compile("down, drained or reserved|nodes are busy|partition not available")
_NO_SUCH_NODE = "Requested node configuration is not available"
_FULL = re.compile(r"(Max|Grp)SubmitJob|Invalid job array specification")
_NAMED_LIMIT = re.compile(r"(QOS|Assoc)(Max|Min|Grp)")
_RIVALS = {
    "mem": ("mem-per-cpu", "mem-per-gpu"),
    "cpus-per-task": ("cpus-per-gpu",),
    "gpus": ("gpus-per-node", "gpus-per-task"),
    "ntasks": ("ntasks-per-gpu", "ntasks-per-node"),
    "time-min": ("time",),
    "requeue": ("no-requeue",),
}
"""Each of our options is left out if `extra` has one of these, or the same option."""


class Refused(InputError):
    """SLURM will not run a job with these options."""

    def __init__(self, options: Options, why: str) -> None:
        super().__init__(
            f"SLURM refuses a job with {' '.join(words(options))} ({why}). Change the `slurm` "
            "section of config/config.yaml; `fl doctor --slurm` shows the site's limits."
        )


class QueueFull(Exception):
    """SLURM takes no more of this user's jobs for now, or no array of this size."""


class PartitionClosed(Exception):
    """The partition takes no jobs for now, as during maintenance."""


def sbatch_options(asked: Resources, allocation: Allocation | None = None) -> Options:
    """Return all that a job asks of the site. A retry's `allocation` has more memory or time."""
    memory_mb, minutes = allocation or asked.allocation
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
        # With it, SLURM refuses a grown request above the partition's limit, and we ask for less.
        # A lower minimum would let its backfill cut the job down to the time that was too short.
        "time-min": minutes if minutes > asked.minutes else None,
        "nodes": 1,
        "ntasks": 1,
        "requeue": True,
    }
    return {
        key: True if value is True else str(value)
        for key, value in ours.items()
        if value and not extra.keys() & _RIVALS.get(key, ())
    } | extra


def words(options: Options) -> tuple[str, ...]:
    return tuple(f"--{k}" if value is True else f"--{k}={value}" for k, value in options.items())


def error_for(options: Options, complaint: str) -> Exception:
    """Tell from what sbatch printed whether the request is at fault, or the trouble will pass."""
    why = scheduler.one_line(complaint)
    if _FULL.search(why) or ("job submit limit" in why and not _NAMED_LIMIT.search(why)):
        return QueueFull(why)
    if _CLOSED.search(why):
        return PartitionClosed(why)
    return SchedulerUnavailable(why) if _UNAVAILABLE.search(why) else Refused(options, why)


def check_requests(requests: Iterable[Resources]) -> None:
    """Try each distinct request with `sbatch --test-only`, which submits nothing."""
    for asked in {words(sbatch_options(asked)): asked for asked in requests}.values():
        if not shutil.which("sbatch"):
            raise InputError("SLURM's sbatch is not on this machine's PATH. Use a login node.")
        if asked.gpu_gres and not asked.gpus:
            log(f"Warning: despite `gpus: 0`, jobs ask for the GPU in gres ({asked.gres}).")
        options = sbatch_options(asked)
        # SLURM would queue a job above its partition's time limit, but refuses such a minimum.
        options.setdefault("time-min", options["time"])
        # Trouble that will pass says nothing against the request.
        with suppress(QueueFull, PartitionClosed, SchedulerUnavailable):
            answer = scheduler.run(["sbatch", "--test-only", "--wrap=true", *words(options)])
            if answer.returncode and not (_NO_SUCH_NODE in answer.stderr and _nodes_out(options)):
                raise error_for(options, answer.stderr)


def _nodes_out(options: Options) -> bool:
    """Whether some nodes are down or drained. Only `--test-only` overlooks those."""
    where = words({key: options[key] for key in options.keys() & {"partition", "clusters"}})
    states = scheduler.ask("sinfo", "--all", "--noheader", "--format=%T", *where)
    return bool(re.search("down|drain|maint|fail", states))
