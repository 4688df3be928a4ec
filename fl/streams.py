"""Random streams. Each derives from (seed, purpose, round, client), so no checkpoint stores one."""

from __future__ import annotations

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from fl.lazy import torch


def stream(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    """Return a new generator. The same arguments always give the same numbers."""
    words = [zlib.crc32(purpose.encode()), round, client, seed]
    # NumPy converts a list of such words to this array, but slowly.
    entropy = np.array(words, np.uint32) if min(words) >= 0 and max(words) < 2**32 else words
    return np.random.Generator(np.random.PCG64(entropy))


def torch_seed(rng: np.random.Generator) -> int:
    """Draw the number that `rng.integers(2**62)` would, several times faster."""
    return rng.bit_generator.random_raw() >> 2


def torch_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    """Return a torch generator seeded from `rng`, for draws too large to make on the host."""
    return torch.Generator(device).manual_seed(torch_seed(rng))


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed torch's global generator of that device, from which dropout draws."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def seed_globally(seed: int, device: torch.device | None = None) -> None:
    """Seed the global generators of Python, NumPy and, if it is loaded, torch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if "torch" in sys.modules:
        seed_torch(seed, torch.device("cpu"))
    if device is not None and device.type != "cpu":
        seed_torch(seed, device)


@contextmanager
def global_generators(*gpus: torch.device, seed: int | None = None) -> Iterator[None]:
    """Restore the global generators' states after the block. A `seed` seeds them inside it."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        if "torch" in sys.modules:
            undo.enter_context(torch.random.fork_rng(devices=gpus))
        if seed is not None:
            seed_globally(seed)
        yield
