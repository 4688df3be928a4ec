"""Every attack against every defense, for two tiny rounds."""

import math

import numpy as np
import pytest
import torch

from fl import data
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.settings import registry
from fl.settings.resolve import resolve
from fl.settings.values import spelling
from tests.cheap import cheap

CPU = torch.device("cpu")
MODEL = """
from torch import nn
from fl.settings.registry import register_model

@register_model("matrix_net")
def matrix_net(shape, classes):
    return nn.Sequential(
        nn.Conv2d(shape[0], 2, 16, 16), nn.BatchNorm2d(2), nn.Tanh(), nn.Flatten(),
        nn.Linear(8, classes),
    )
"""


def built_in(role):
    return [entry.name for entry in registry.entries(role) if not entry.plugin]


def attacks():
    """Each mode meets every defense, under one backdoor or another."""
    given = {
        "semantic": {"indices": [0, 1], "test_indices": [3], "mode": "pgd"},
        "edge_case": {"target": 2, "poisoned": 4, "clean": 4, "mode": "smp"},
        "adaptive": {"queries": 6},
    }
    return [cheap(name) | given.get(name, {}) for name in built_in("attack")]


def defenses():
    """Those that give an aggregate. The other stages run as their parts."""
    whole = [name for name in built_in("defense") if name != "chain"]
    whole = [name for name in whole if registry.lookup("defense", name).value.kind == "reduce"]
    return [*whole, "nnm+arc+median"]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("matrix"), np.random.default_rng(0)
    for name, classes in (("pictures", 3), ("southwest", 1)):
        arrays = {}
        for split, count in (("train", 60), ("test", 6)):
            arrays[f"{split}_x"] = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
            arrays[f"{split}_y"] = np.arange(count) % classes
        np.savez(folder / f"{name}.npz", **arrays)
    (folder / "matrix_net.py").write_text(MODEL)
    yield {
        "dataset": str(folder / "pictures.npz"),
        "data_dir": folder,
        "plugins": [folder / "matrix_net.py"],
        "model": "matrix_net",
        "clients": 7,
        "per_round": 7,
        "malicious": 0.3,
        "partition": "iid",
        "rounds": 2,
        "local_steps": 1,
        "batch_size": 4,
        "eval_every": 2,
        "device": "cpu",
    }
    registry._entries["model"].pop(spelling("matrix_net"), None)


def run_two_rounds(given, dataset, device):
    defense = given["defense"]
    settings = resolve(given | {"defense": cheap(defense)})
    with configured(device, 1):
        simulation = Simulation(settings, dataset, device)
        rounds = [simulation.advance(), simulation.advance()]
    assert simulation.state.weights.device == device, defense
    assert not simulation.state.diverged, defense
    assert math.isfinite(rounds[-1]["loss"]), defense
    assert ("attack_success" in rounds[-1]) == hasattr(settings.attack, "target"), defense
    for row in rounds:
        honest = settings.attack.name == "none" or "attackers sent honest" in row["notes"]
        assert row["attackers"] == (0 if honest else 2), defense
        assert row["non_finite"] == 0, defense


@pytest.fixture(scope="module")
def dataset(small):
    return data.load(small["dataset"], resolve(small))


@pytest.mark.parametrize("attack", attacks(), ids=lambda attack: attack["name"])
def test_every_attack_runs_against_every_defense(small, dataset, attack):
    for defense in defenses():
        run_two_rounds({**small, "attack": attack, "defense": defense}, dataset, CPU)
