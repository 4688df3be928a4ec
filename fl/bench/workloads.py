"""The cells that are timed, and the timer.

Random images stand in for CIFAR-10, so nothing is downloaded.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from statistics import median
from typing import Any

import numpy as np
import torch

from fl import data
from fl.data.examples import Dataset, Examples
from fl.engine.simulation import Simulation
from fl.models.precision import has_bf16
from fl.store.identity import Cell

Section = dict[str, dict[str, Any]]
"""One table of the benchmark: for each row's name, its values by column."""

NEVER = 10**9
"""A round number that no benchmark reaches."""
CROSS_DEVICE = {"dataset": "cifar10", "attack": "lie", "defense": "fedgram"}
CROSS_SILO = {**CROSS_DEVICE, "model": "resnet18", "clients": 50, "eval_every": NEVER}
DEMO = {**CROSS_DEVICE, "dataset": "digits", "clients": 40, "per_round": 20, "local_steps": 2}


@dataclass(frozen=True)
class Bench:
    device: torch.device
    repeats: int
    overrides: dict[str, Any] = field(default_factory=dict)
    """Settings that override those of every workload."""

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def cross_device(self) -> dict[str, Any]:
        """The cross-device workload. On a CPU it skips evaluation, as most rounds there do."""
        return {**CROSS_DEVICE, "eval_every": 1 if self.gpu else NEVER}

    def simulation(self, settings: dict[str, Any], **changes: Any) -> Simulation:
        # The studies on ResNets and on LoRA use bf16, so their workloads do too.
        fast = settings.get("dataset") != "digits" and has_bf16(self.device)
        settings = {"precision": "bf16" if fast else "fp32", **settings}
        s = Cell.of({**settings, "rounds": NEVER, **self.overrides, **changes}).settings
        dataset = random_images() if s.dataset == "cifar10" else data.load(s.dataset, s)
        return Simulation(s, dataset, self.device)


@cache
def random_images() -> Dataset:
    rng = np.random.default_rng(0)
    train, test = (
        Examples(rng.integers(256, size=(n, 32, 32, 3), dtype=np.uint8), np.arange(n) % 10)
        for n in (50_000, 10_000)
    )
    return Dataset("cifar10", train, test, tuple("0123456789"), "random")


def seconds(work: Callable[[], object], device: torch.device) -> float:
    gpu = device.type == "cuda"
    if gpu:
        torch.cuda.synchronize()
    began = time.perf_counter()
    work()
    if gpu:
        torch.cuda.synchronize()
    return time.perf_counter() - began


def interleaved(
    contenders: Mapping[str, Callable[[], object]], device: torch.device, repeats: int
) -> dict[str, float]:
    """Return each contender's median seconds over `repeats` turns, after one turn of warm-up.

    The contenders take turns, so that a change in the machine's load affects all of them alike.
    """
    turns = [
        {name: seconds(work, device) for name, work in contenders.items()}
        for _ in range(repeats + 1)
    ]
    return {name: median(turn[name] for turn in turns[1:]) for name in contenders}
