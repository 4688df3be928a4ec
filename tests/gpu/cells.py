"""Running small cells on the card, and on the CPU to compare."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fl import data
from fl.engine.hardware import configured, pick_device
from fl.engine.simulation import Simulation
from fl.settings.resolve import resolve
from tests.cheap import cheap
from tests.gpu import emulator

KERNELS = emulator.card is None
"""For tests that are not about the kernels, which take minutes in Triton's interpreter."""
_NEEDED = {
    "semantic": {"indices": [0, 1], "test_indices": [3]},
    "adaptive": {"queries": 6},
    "edge_case": {"target": 2, "poisoned": 4, "clean": 4},
}


def attack(name, **parameters):
    return cheap(name) | _NEEDED.get(name, {}) | parameters


def simulate(given, device="cuda"):
    """The finished simulation, and how far its model moved."""
    settings, place = resolve(given | {"device": device}), pick_device(device)
    with _disable_current_modes() if device == "cpu" else nullcontext(), configured(place, 1):
        simulation = Simulation(settings, data.load(settings.dataset, settings), place)
        start = simulation.state.weights.cpu()
        while not simulation.finished:
            simulation.advance()
    assert simulation.state.weights.device == place and not simulation.state.diverged
    return simulation, simulation.state.weights.cpu() - start


def assert_agrees_with_the_cpu(given, tolerance=1e-3):
    """The card takes its fast paths, and gives none of them up."""
    simulation, got = simulate(given)
    assert not simulation.paths.remarks, simulation.paths.remarks
    _, want = simulate({"engine": "stacked"} | given, "cpu")
    assert_near(got, want, tolerance)
    return simulation


def assert_near(got, want, tolerance):
    off = float(torch.dist(got, want) / want.norm())
    assert off <= tolerance, f"differs by {off:.1e}"
