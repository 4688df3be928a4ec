"""A rough estimate of the compute that cells still need."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median_high
from typing import Any

from fl.settings.schema import affecting
from fl.store.status import CellStatus

STEP_MS = {
    # model: (one H100, one CPU core)
    "resnet8": (0.16, 35.0),
    "resnet18": (1.1, 1000.0),
    "vgg9": (1.5, 700.0),
    "lenet": (0.3, 30.0),
    "small_cnn": (0.03, 1.0),
    "mlp": (0.02, 1.0),
    "small_mlp": (0.005, 1.0),
    "logistic": (0.02, 1.0),
}
"""Milliseconds for one client's step on 32 examples, with its share of the rest of the round.
The figures for vgg9, mlp and logistic are guesses, as is that for small_cnn on a GPU. Other models
count as resnet18."""
ROUND_MS = 5.0
"""What a small round spends outside its arithmetic on a CPU. We assume the same on a GPU."""

_EXAMPLES = {
    "digits": 1_438,
    "mnist": 60_000,
    "fashion_mnist": 60_000,
    "mnist_writers": 60_000,
    "svhn": 73_257,
}
_USUAL_EXAMPLES = 50_000
_DIGITS_ON_CPU = 0.15
"""An 8x8 image's share of the time of a full-size one."""

Progress = tuple[Mapping[str, Any], CellStatus]
"""A cell's stored settings and its state."""


@dataclass
class Estimate:
    seconds: float = 0.0
    """For the cells whose like has run already, at that pace."""
    unmeasured_cells: int = 0
    unmeasured_gpu_seconds: float = 0.0
    unmeasured_cpu_seconds: float = 0.0
    hardware: list[str] = field(default_factory=list)
    """What that pace was measured on, which may be far from what trains the rest."""

    def __str__(self) -> str:
        measured = f"{duration(self.seconds)} at the pace of similar cells"
        if self.hardware:
            measured += f" on {' and '.join(self.hardware)}"
        if not self.unmeasured_cells:
            return measured
        guessed = (
            f"{duration(self.unmeasured_gpu_seconds)} on one H100, "
            f"or {duration(self.unmeasured_cpu_seconds)} on one CPU core"
        )
        return f"{measured}, and for the others {guessed}" if self.seconds else guessed


def estimate(left: Iterable[Progress], known: Iterable[Progress]) -> Estimate:
    """What the cells `left` will take, judged by the `known` ones where any are like them."""
    paces = defaultdict(list)
    for settings, state in known:
        if state.round and state.seconds:
            hardware = (state.result or {}).get("environment", {}).get("hardware", "")
            for kind in (kind_of(settings), training_of(settings)):
                paces[kind].append((state.seconds / state.round, hardware))
    pace = {kind: median_high(values) for kind, values in paces.items()}
    total = Estimate()
    for settings, state in left:
        rounds = settings["rounds"] - (0 if state.result else state.round)
        if found := pace.get(kind_of(settings)) or pace.get(training_of(settings)):
            seconds, hardware = found
            total.seconds += rounds * seconds
            if hardware and hardware not in total.hardware:
                total.hardware.append(hardware)
            continue
        gpu, cpu = STEP_MS.get(settings["model"], STEP_MS["resnet18"])
        cpu *= _DIGITS_ON_CPU if settings["dataset"] == "digits" else 1
        steps = rounds * settings["per_round"] * _examples_a_round(settings) / 32
        total.unmeasured_cells += 1
        total.unmeasured_gpu_seconds += max(steps * gpu, rounds * ROUND_MS) / 1000
        total.unmeasured_cpu_seconds += max(steps * cpu, rounds * ROUND_MS) / 1000
    return total


def counted(cells: int) -> str:
    return "1 cell" if cells == 1 else f"{cells:,} cells"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.0f} h"


def kind_of(settings: Mapping[str, Any]) -> str:
    """Return a key that cells share if their rounds take equally long."""
    return json.dumps(
        [training_of(settings), settings["attack"], settings["defense"]], sort_keys=True
    )


def training_of(settings: Mapping[str, Any]) -> str:
    """Like `kind_of`, for the clients' training alone."""
    return json.dumps([settings[key] for key in affecting("cost")])


def _examples_a_round(settings: Mapping[str, Any]) -> float:
    if settings["local_steps"]:
        return settings["local_steps"] * settings["batch_size"]
    held = _EXAMPLES.get(settings["dataset"], _USUAL_EXAMPLES) / settings["clients"]
    return settings["local_epochs"] * max(held, settings["batch_size"])
