"""Times what each attack and each defense adds to a round."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from fl.attacks.base import Attack
from fl.attacks.learned import LearnedBackdoor
from fl.bench.workloads import NEVER, Bench, Section, interleaved
from fl.defenses import xmam
from fl.defenses.apply import defend
from fl.engine.round import Round
from fl.errors import InputError
from fl.settings import registry
from fl.settings.method import Context
from fl.streams import stream

SIZES = (("resnet8", 50), ("resnet8", 500), ("vgg9", 30), ("vgg9", 300))
_CPU_BYTES = 4 * 2**30
"""On a CPU, rounds whose updates are larger are skipped. 300 updates of VGG9 would take 11 GB."""
_SLOW_SECONDS = 1.0
"""A defense that takes longer is timed once, after its warm-up."""
_NOT_TIMED = ("deepsight", "fldetector", "indicator")
"""DeepSight runs each model on 60,000 inputs. The other two do their work outside a first call."""


def screening(bench: Bench) -> Section:
    """Milliseconds for each defense, on random updates of about the real norm."""
    rows: Section = {}
    for model, n in SIZES:
        column = f"{n} x {model}"
        for name, value in _screen(bench, model, n).items():
            rows.setdefault(name, {})[column] = value
    return rows


def _screen(bench: Bench, model: str, n: int) -> dict[str, Any]:
    simulation = bench.simulation({**bench.cross_device, "model": model})
    state, size = simulation.state, simulation.network.size
    room = torch.cuda.mem_get_info()[1] // 4 if bench.gpu else _CPU_BYTES
    defenses = {}
    for entry in registry.entries("defense"):
        try:
            defense = registry.build("defense", entry.name, Context(n, n // 10, model=model))
            defense.check_network(simulation.network)
        except InputError:  # It has no meaning without parameters, or on this model.
            continue
        if defense.kind == "reduce" and not defense.omniscient and entry.name not in _NOT_TIMED:
            defenses[entry.name] = defense
    if 4 * n * size > room:
        return dict.fromkeys(defenses, "too large")
    updates = torch.randn(n, size, device=bench.device).mul_(size**-0.5)
    stats = state.stats.repeat(n, 1)
    clients = stream(0, "bench").integers(simulation.settings.clients, size=n)

    def screen(defense: Any) -> None:
        state.defense_memory.clear()
        round = Round(1, clients, np.ones(n, bool), np.zeros(n, bool), [])
        defend(defense, updates, stats, simulation.server.view(round, state))

    works: dict[str, Callable[[], object]] = {
        name: partial(screen, defense) for name, defense in defenses.items()
    }
    points = xmam.slous(simulation.network, updates, state.stats).cpu().numpy()
    works["xmam, clustering alone"] = lambda: xmam.largest_cluster(xmam.project(points))
    times: dict[str, float] = {}
    for name in works:
        work = {name: works[name]}
        times |= interleaved(work, bench.device, 1)
        if times[name] < _SLOW_SECONDS:
            times |= interleaved(work, bench.device, bench.repeats)
    return {name: 1000 * t for name, t in times.items()}


def attacks(bench: Bench) -> Section:
    """Time each attack's rewriting of updates, in a cross-device round against FedGraM.

    Changes to local training belong to the training phase, and so does the learning of a trigger.
    Attacks that do only those things are left out.
    """
    rows: Section = {}
    for entry in registry.entries("attack"):
        if entry.value.rewrite is Attack.rewrite or issubclass(entry.value, LearnedBackdoor):
            continue
        # One short step is quick, and gives updates of the right size.
        cheap = {"local_steps": 1, "batch_size": 2, "eval_every": NEVER, "attackers": "count"}
        try:
            simulation = bench.simulation(bench.cross_device, attack=entry.name, **cheap)
        except InputError as error:
            rows[entry.name] = {"not run": str(error)}
            continue
        for _ in range(bench.repeats + 1):
            simulation.advance()
        rows[entry.name] = {"ms": 1000 * median(t["attack"] for t in simulation.state.timings[1:])}
    return rows
