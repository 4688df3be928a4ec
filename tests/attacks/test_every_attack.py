"""What holds for all attacks, and for attacks inside the engine."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch

from fl import data
from fl.attacks.crafted import Crafted
from fl.engine.data.federation import Federation
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.errors import InputError
from fl.settings import registry
from fl.settings.resolve import resolve

NAMES = [entry.name for entry in registry.entries("attack") if not entry.plugin]
CRAFTED = [name for name in NAMES if issubclass(registry.lookup("attack", name).value, Crafted)]
REWRITING = [name for name in NAMES if name != "layerwise"]
"""Those that need only updates. test_learned.py gives layerwise the data that it needs too."""
CPU = torch.device("cpu")

AWKWARD = {
    "usual": lambda rows: (rows[:7], rows[7:]),
    "zero": lambda rows: (0 * rows[:7], 0 * rows[7:]),
    "identical": lambda rows: (rows[:1].repeat(7, 1), rows[:1].repeat(3, 1)),
    "one benign": lambda rows: (rows[:1], rows[1:]),
    "no benign": lambda rows: (rows[:0], rows),
    "one attacker": lambda rows: (rows[:9], rows[9:]),
    "tiny": lambda rows: (1e-30 * rows[:7], 1e-30 * rows[7:]),
    "huge": lambda rows: (1e15 * rows[:7], 1e15 * rows[7:]),
}


@pytest.mark.parametrize("name", REWRITING)
def test_awkward_rounds_give_finite_updates_and_touch_no_input(
    attack, round_of, network, cloud, name
):
    for case, split in AWKWARD.items():
        memory = {}
        for t in (1, 2, 3):
            weights = network.weights() + 0.01 * min(t, 2)
            one = round_of(
                *split(cloud(10)), network=network, weights=weights, memory=memory, round=t
            )
            inputs = (*one.own, *one.known, one.view.weights, one.view.stats)
            before = [tensor.clone() for tensor in inputs]
            sent = one.sent(attack(name, **({"queries": 8} if name == "adaptive" else {})))
            assert all(map(torch.equal, inputs, before)), case
            for part, own in zip(sent or (), one.own, strict=False):
                assert part.expand_as(own).isfinite().all() and part.dtype == own.dtype, case


@pytest.mark.parametrize("name", REWRITING)
def test_memory_is_all_that_a_resumed_attack_needs(attack, round_of, network, cloud, name):
    def sent(attack, memory, t):
        rows, weights = cloud(10, seed=t), network.weights() + cloud(1, seed=t)[0]
        one = round_of(rows[:7], rows[7:], network=network, weights=weights, memory=memory, round=t)
        return one.sent(attack)

    unbroken, memory, file = attack(name), {}, io.BytesIO()
    for t in (1, 2):
        sent(unbroken, memory, t)
    torch.save(memory, file)
    file.seek(0)
    resumed = sent(attack(name), torch.load(file, weights_only=True), 3)
    torch.testing.assert_close(resumed, sent(unbroken, memory, 3), rtol=0, atol=0)


@pytest.mark.parametrize("name", CRAFTED)
def test_crafted_updates_carry_the_known_mean_statistics(attack, round_of, network, cloud, name):
    memory = {}
    for t in (1, 2):
        one = round_of(cloud(7), cloud(3, seed=1), network=network, memory=memory, round=t)
        sent = one.sent(attack(name))
    torch.testing.assert_close(sent.stats[-1], one.known.stats.mean(0))


@pytest.mark.parametrize("name", sorted(set(CRAFTED) - {"mimic"}))
def test_the_order_of_the_known_updates_does_not_matter(attack, round_of, network, cloud, name):
    rows = cloud(10)
    one, other = (
        round_of(known, rows[7:], network=network).sent(attack(name))
        for known in (rows[:7], rows[:7].flip(0))
    )
    torch.testing.assert_close(one, other)


@pytest.mark.parametrize("name", ["trigger", "dba", "label_flip", "semantic"])
def test_benign_clients_keep_their_data(tiny, name):
    given = {"indices": [5, 6], "test_indices": [7, 8]} if name == "semantic" else {}
    settings = resolve({**tiny, "attack": {"name": name, **given}})
    dataset = data.load("digits", settings)
    x, y = (array.copy() for array in dataset.train)
    federation = Federation(settings, dataset, CPU, None)
    honest = Federation(resolve(tiny), dataset, CPU, None)

    assert np.array_equal(dataset.train.x, x) and np.array_equal(dataset.train.y, y)
    assert len(federation.poisoned) == 3
    for held in (*federation.own, federation.pool):
        assert not set(held) & set(settings.attack.withheld())
        assert all(map(torch.equal, federation.train.batch(held), honest.train.batch(held)))


@pytest.mark.parametrize("name", ["trigger", "neurotoxin"])
def test_pgd_updates_reach_the_server_inside_their_ball(tiny, name, monkeypatch):
    from fl.defenses.controls import Oracle

    lengths, average = [], Oracle.__call__

    def spy(self, updates, server):
        lengths.append((updates.rows.norm(dim=1), server.malicious))
        return average(self, updates, server)

    monkeypatch.setattr(Oracle, "__call__", spy)
    attack = {"name": name, "mode": "pgd", "radius": 0.01}
    settings = resolve(
        {**tiny, "attack": attack, "defense": "oracle", "attackers": "count", "local_steps": 3}
    )
    with configured(CPU, 1):
        simulation = Simulation(settings, data.load("digits", settings), CPU)
        simulation.advance(), simulation.advance()
    assert len(lengths) == 2
    for length, malicious in lengths:
        assert length[malicious].tolist() == pytest.approx([0.01] * 2, rel=1e-3)
        assert length[~malicious].min() > 0.02


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"attack": "semantic"}, "green cars"),
        ({"attack": "semantic", "attack.indices": [1]}, "set both"),
        ({"attack": {"name": "semantic", "indices": [1], "test_indices": [1]}}, "in both"),
        ({"attack": "edge_case", "dataset": "mnist"}, "same shape"),
        ({"attack": "edge_case", "attack.images": "southwet"}, "Did you mean 'southwest'"),
        ({"attack": "scaling", "dataset": "mine.csv"}, "needs images"),
        ({"attack": "trigger", "attack.mode": "pdg"}, "pgd"),
        ({"attack": "bn_poison", "model": "mlp"}, "needs BatchNorm"),
        ({"attack": "lie", "attack.strength": -1}, "strength"),
        ({"attack": "adaptive", "attack.directions": []}, "directions"),
    ],
)
def test_what_cannot_work_is_refused_before_training(given, message):
    with pytest.raises(InputError, match=message):
        resolve(given)


@pytest.mark.parametrize("protocol", ["standard", "authors"])
@pytest.mark.parametrize("name", NAMES)
def test_frozen_settings_read_back(name, protocol):
    settings = resolve({"dataset": "cifar10", "attack": name, "protocol": protocol})
    assert resolve(settings.describe()) == settings


def test_checking_attacks_does_not_load_torch():
    script = (
        "import sys; from fl.settings.resolve import resolve\n"
        f"for name in {NAMES}: resolve(dict(dataset='cifar10', attack=name)).attack.parts()\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
