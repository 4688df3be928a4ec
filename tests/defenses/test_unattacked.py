"""With no attack, a defense at its defaults must learn about as well as FedAvg.

A default from another scale would lose every comparison before any attacker arrives. A defense may
fall behind only if its page has a paragraph that starts "With no attack" and gives the reason.
That paragraph must name the kind of data, so that it excuses nothing on the other kind.
`deepsight` and `indicator` run with less of the server's work, since their defaults take minutes.
"""

from functools import cache

import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification

from fl import data
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.settings import registry
from fl.settings.reference import is_stage
from fl.settings.resolve import resolve
from tests.cheap import cheap

CPU = torch.device("cpu")
NEAR = 0.1
MODEL = """
from torch import nn
from fl.settings.registry import register_model

@register_model("unattacked_net")
def unattacked_net(shape, classes):
    return nn.Sequential(
        nn.Linear(shape[-1], 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, classes)
    )
"""
DEFENSES = [
    entry.name
    for entry in registry.entries("defense")
    if not (entry.plugin or is_stage(entry) or entry.name == "chain")
]

# `mars` needs BatchNorm.
CASES = [
    (t, name) for t in ("skewed", "IID") for name in DEFENSES if (t, name) != ("skewed", "mars")
]


@pytest.fixture(scope="module")
def accuracy(tmp_path_factory):
    """A function that trains a defense on one of two tasks, and returns its final accuracy."""
    folder = tmp_path_factory.mktemp("unattacked")
    x, y = make_classification(
        2000, 20, n_informative=10, n_classes=4, n_clusters_per_class=1, class_sep=2, random_state=0
    )
    x = x.astype(np.float32)
    np.savez(
        folder / "table.npz", train_x=x[:1500], train_y=y[:1500], test_x=x[1500:], test_y=y[1500:]
    )
    (folder / "net.py").write_text(MODEL)
    tasks = {
        # Images with skewed labels, and long updates. `fldetector` may ban from round 60.
        "skewed": {
            "dataset": "digits",
            "model": "small_mlp",
            "clients": 20,
            "beta": 0.5,
            "local_steps": 2,
            "batch_size": 16,
            "lr": 0.4,
            "rounds": 70,
        },
        # A table, short updates from a few clients, and BatchNorm.
        "IID": {
            "dataset": str(folder / "table.npz"),
            "plugins": [folder / "net.py"],
            "model": "unattacked_net",
            "clients": 9,
            "partition": "iid",
            "local_steps": 1,
            "batch_size": 64,
            "lr": 0.03,
            "rounds": 40,
        },
    }

    @cache
    def train(task, defense, **parameters):
        given = tasks[task] | {"defense": cheap(defense) | parameters, "device": "cpu"}
        given |= {"per_round": given["clients"], "eval_every": given["rounds"], "server_pool": 200}
        settings = resolve(given)
        with configured(CPU, 1):
            simulation = Simulation(settings, data.load(settings.dataset, settings), CPU)
            rows = [simulation.advance() for _ in range(settings.rounds)]
        assert not simulation.state.diverged
        return rows[-1]["accuracy"]

    return train


@pytest.mark.parametrize("task", ["skewed", "IID"])
def test_fedavg_learns_the_task(accuracy, task):
    assert accuracy(task, "fedavg") > 0.8


@pytest.mark.parametrize(("task", "name"), CASES)
def test_a_defense_stays_near_fedavg_or_its_page_says_why(accuracy, task, name):
    paragraphs = registry.lookup("defense", name).doc.split("\n\n")
    explained = any(one.startswith("With no attack") and task in one.split() for one in paragraphs)
    assert explained or accuracy(task, name) > accuracy(task, "fedavg") - NEAR


@pytest.mark.parametrize(
    ("name", "constants"), [("rsa", {"rate": 5e-5}), ("weak_dp", {"bound": 2, "sigma": 0.025})]
)
def test_constants_from_another_scale_would_be_caught(accuracy, name, constants):
    gaps = [accuracy(t, "fedavg") - accuracy(t, name, **constants) for t in ("skewed", "IID")]
    assert max(gaps) > NEAR
