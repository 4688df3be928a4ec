"""Refuse a cell that is too large to run, before it trains."""

import math
import os
import resource
from pathlib import Path

from fl.errors import InputError
from fl.settings.schema import Settings

MAX_DRAWS = 2**28
"""The most examples that one round's clients may draw in all. Their positions alone take 2 GB."""
_FEWEST_PARAMETERS = {"resnet8": 77_000, "resnet18": 11_160_000, "vgg9": 9_210_000}
"""Lower bounds for any data set, with which we can refuse a study without building its model."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class NotEnoughMemory(InputError, MemoryError):
    """This is also a MemoryError, so that a SLURM job is tried again with more memory."""


def check_limits(s: Settings) -> None:
    """Check what follows from the settings alone."""
    check_draws(s, 1)
    check_client_memory(s, _FEWEST_PARAMETERS.get(s.model, 0), 0)


def check_draws(s: Settings, examples: int) -> None:
    """`examples` is the size of the largest client, to whose steps all others are padded."""
    steps = s.local_steps or (s.local_epochs or 1) * math.ceil(examples / s.batch_size)
    if (draws := s.per_round * s.batch_size * steps) > MAX_DRAWS:
        raise InputError(
            f"A round would draw {draws:,} examples or more; the limit is {MAX_DRAWS:,}. Lower "
            "local_steps, local_epochs, batch_size or per_round."
        )


def check_updates_fit(s: Settings, parameters: int, gpu_bytes: int | None) -> None:
    """Refuse a round whose updates alone exceed the memory of the GPU, or else of this machine."""
    needed, available = 4 * s.per_round * parameters, gpu_bytes or _host_bytes()
    if needed > available:
        raise (InputError if gpu_bytes else NotEnoughMemory)(
            f"The {s.per_round} updates of a round take {needed / 1e9:.3g} GB for {s.model}, and "
            f"{'the GPU has' if gpu_bytes else 'this process may use'} {available / 1e9:.3g} GB. "
            "Lower per_round, choose a smaller model, or run it where there is more memory."
        )


def _host_bytes() -> int:
    """Return the smallest of the machine's memory, `ulimit` and a container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    texts = [file.read_text().strip() for file in map(Path, _CONTAINER_LIMITS) if file.exists()]
    limits += [int(text) for text in texts if text != "max"]
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)


def check_client_memory(s: Settings, parameters: int, statistics: int) -> None:
    each = parameters if s.worker_momentum else 0
    each += statistics if s.client_buffers == "own" else 0
    gigabytes = 4 * each * s.clients / 1e9
    if gigabytes > s.client_memory_gb:
        raise InputError(
            f"What {s.clients} clients keep across rounds for {s.model} (worker_momentum, "
            f"client_buffers) takes {gigabytes:.3g} GB, on the device and in every checkpoint. The "
            f"limit, client_memory_gb, is {s.client_memory_gb:g}. Use fewer clients or a smaller "
            "model, or raise it if the machine has the room."
        )
