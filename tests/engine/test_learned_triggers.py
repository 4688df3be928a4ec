"""Learned triggers, the workshop and the twin, inside real rounds."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fl
from fl import data
from fl.attacks.base import Objective
from fl.attacks.workshop import Data, Sgd
from fl.engine.attackers.workshop import _Workshop
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.settings.resolve import resolve

CPU = torch.device("cpu")
EXAMPLE = Path(__file__).parents[2] / "examples" / "my_trigger.py"
QUICK = {
    "patch": {},
    "a3fl": {"passes": 2, "unlearn_epochs": 1},
    "cerberus": {},
    "iba": {"width": 2, "epochs": 1, "ready": 0},
    "chameleon": {"epochs": 3, "head_epochs": 1},
    "layerwise": {"epochs": 1},
}


@pytest.fixture
def cell(tiny):
    return {**tiny, "plugins": [EXAMPLE], "attack": "patch", "attackers": "count", "rounds": 4}


@contextmanager
def simulated(given):
    settings = resolve(given)
    with configured(CPU, 1):
        yield Simulation(settings, data.load(settings.dataset, settings), CPU)


def view_of(simulation):
    return simulation._attackers.receive(simulation.sampler.draw(1), simulation.state)


def logits_of(weights, x):
    """The built-in mlp, written out."""
    w1, b1, w2, b2, w3, b3 = weights.split([128 * 64, 128, 64 * 128, 64, 640, 10])
    hidden = F.linear(x.flatten(1), w1.view(128, 64), b1).relu()
    return F.linear(F.linear(hidden, w2.view(64, 128), b2).relu(), w3.view(10, 64), b3)


def success(weights, patch, dataset):
    x, y = dataset.test
    images = torch.tensor(x[y != 2, ..., 0]).float()
    images[:, :3, :3] = (255 * patch[0]).round()
    pixels = torch.tensor(dataset.train.x).double()
    x = ((images - pixels.mean()) / pixels.std(correction=0)).float()
    return (logits_of(weights, x).argmax(1) == 2).double().mean().item()


def test_the_example_fits_in_40_lines():
    assert len(EXAMPLE.read_text().splitlines()) <= 40


def test_training_and_success_use_each_rounds_trigger(cell, monkeypatch):
    trained_on, train = [], _Workshop.train

    def spy(self, *streams, **options):
        trained_on.append(streams[0])
        return train(self, *streams, **options)

    monkeypatch.setattr(_Workshop, "train", spy)
    patches = []
    with simulated({**cell, "normalize": True, "attack.step": 0.01}) as simulation:
        for _ in range(4):
            row, state = simulation.advance(), simulation.state
            patches.append(patch := state.attack_memory["trigger"])
            for name, weights in (("attack", state.weights), ("unpoisoned", state.twin["weights"])):
                expected = success(weights, patch, simulation.dataset)
                assert row[f"{name}_success"] == pytest.approx(expected)
            for x, y in trained_on[-2:]:
                stamped = ((x[:, :, :3, :3] - patch).abs() < 0.5001 / 255).flatten(1).all(1)
                assert stamped.sum() == len(y) // 4 and set(y[stamped].tolist()) == {2}
            assert row["attackers"] == 2
    assert len({str(patch) for patch in patches}) == 4
    assert row["attack_success"] != success(state.weights, patches[0], simulation.dataset)


@pytest.mark.parametrize(
    "change",
    [
        {"defense": "centered_clipping", "worker_momentum": 0.5, "server_optimizer": "adam"},
        {"model": "resnet8", "protocol": "authors", "defense": "fltrust", "client_dropout": 0.2},
    ],
)
def test_the_control_run_is_the_cell_with_no_attack(cell, change):
    given = {**cell, **change, "attack_start": 2, "rounds": 3}
    with simulated(given) as attacked, simulated({**given, "attack": "none"}) as honest:
        rows = [(attacked.advance(), honest.advance())[0] for _ in range(3)]
    assert rows[0]["unpoisoned_success"] == rows[0]["attack_success"]
    for part in ("weights", "stats"):
        assert torch.equal(attacked.state.twin[part], getattr(honest.state, part))
    assert not torch.equal(attacked.state.weights, honest.state.weights)


def test_neither_control_run_nor_watcher_changes_the_cell(cell):
    alone = fl.run(**cell, **{"attack.twin": False})
    assert alone.metrics["unpoisoned_success"] is None
    assert fl.run(**cell).weights_sha256 == alone.weights_sha256
    assert fl.run(**cell, watch="cerberus").weights_sha256 == alone.weights_sha256


def test_a_watched_trigger_learns_although_nobody_plants_it(cell):
    with simulated({**cell, "attack": "none", "watch": "patch"}) as simulation:
        row = simulation.advance()
    assert (simulation.state.attack_memory["watched"]["trigger"] != 0.5).any()
    assert row["attackers"] == 0 and row["unpoisoned_success"] == row["attack_success"]


@pytest.mark.parametrize("name", QUICK)
def test_resumes_exactly(cell, name, tmp_path, device, stop, assert_ends_as_unbroken):
    attack = {"name": name, **QUICK[name]}
    settings = {**cell, "attack": attack, "attack_stop": 3, "defense": "krum", "device": device}
    stop(settings, tmp_path, after=2)
    stop(settings, tmp_path, after=3)
    assert_ends_as_unbroken(settings, tmp_path)


@pytest.mark.parametrize("name", QUICK)
def test_runs_on_whole_state_dicts_from_one_source_class(cell, name):
    attack = {"name": name, **QUICK[name], "source": 7}
    given = {"model": "resnet8", "protocol": "authors", "rounds": 1, "batch_size": 64}
    result = fl.run(**{**cell, **given, "attack": attack, "local_steps": 1, "per_round": 4})
    assert result.status == "done" and result.rounds["attackers"].tolist() == [1]


def test_a_trigger_that_is_not_finite_is_not_adopted(cell, monkeypatch):
    with simulated(cell) as simulation:
        broken = lambda self, trigger, view: trigger * np.nan  # noqa: E731
        monkeypatch.setattr(type(simulation.settings.attack), "learn", broken)
        assert "not finite" in simulation.advance()["notes"]
    assert (simulation.state.attack_memory["trigger"] == 0.5).all()


def test_the_workshop_holds_the_attackers_data_and_no_other(cell):
    with simulated({**cell, "normalize": True, "lr": 0.2}) as simulation:
        workshop, federation = view_of(simulation).workshop, simulation.federation
        assert len(workshop.clients) == 2 and set(workshop.clients) < set(workshop.everyone)
        x, y = workshop.examples(workshop.clients[0])
        held = simulation.dataset.train.take(federation.own[workshop.clients[0]])
        assert np.allclose(x[:, 0], held.x[..., 0] / 255) and y.tolist() == held.y.tolist()
        assert workshop.lr == 0.2
        with pytest.raises(fl.InputError, match="Name its attackers"):
            workshop.examples(int(federation.benign[0]))


def test_the_workshop_trains_as_torch_optim_does(cell):
    """A stream of one batch makes every step the same, whatever the shuffle."""
    with simulated({**cell, "attack": "trigger"}) as simulation:
        view = view_of(simulation)
        workshop = view.workshop
        x, y = (part[:8] for part in workshop.examples(workshop.clients[0]))
        start = workshop.train(Data(x, y))
        objective = Objective(
            lambda step: F.cross_entropy(step.logits, step.labels) + step.update().square().sum(),
            lambda update, *_: update.clamp(-0.01, 0.01),
        )
        sgd = Sgd(0.1, 0.9, 0.01)
        model = workshop.train(
            Data(x, y), start=start, epochs=3, optimizer=sgd, rate=0.5, objective=objective
        )
        logits = workshop.logits(x.requires_grad_(), model)
        accuracy = workshop.accuracy(Data(x, y), model)

    weights = view.weights.clone().requires_grad_()
    for _ in range(2):
        loss = F.cross_entropy(logits_of(weights, x), y)
        weights.data -= 0.1 * torch.autograd.grad(loss, weights)[0]
    optimizer = torch.optim.SGD([weights], 0.05, momentum=0.9, weight_decay=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        distance = (weights - view.weights).square().sum()
        (F.cross_entropy(logits_of(weights, x), y) + distance).backward()
        optimizer.step()
        weights.data = view.weights + (weights.data - view.weights).clamp(-0.01, 0.01)
    torch.testing.assert_close(view.weights + model.rows[0], weights.data)
    expected = logits_of(weights.data, x)
    torch.testing.assert_close(*(torch.autograd.grad(z[:, 2].sum(), x) for z in (logits, expected)))
    assert accuracy == (expected.argmax(1) == y).double().mean()


def test_lifespan_does_not_depend_on_eval_every(tiny):
    cell = {**tiny, "attack": "scaling", "attack_start": 10, "attack_stop": 11, "rounds": 60}
    cell |= {"attackers": "count", "local_steps": 5}
    every = fl.run(**cell)
    after = every.rounds.set_index("round").loc[11:, "attack_success"]
    lived = int(after[after < 0.5].index[0]) - 11
    assert lived > 1
    for metrics in (every.metrics, fl.run(**cell, eval_every=25).metrics):
        assert (metrics["lifespan"], metrics["lifespan_is_lower_bound"]) == (lived, False)
    cut = fl.run(**{**cell, "rounds": 10 + lived}).metrics
    assert (cut["lifespan"], cut["lifespan_is_lower_bound"]) == (lived - 1, True)
    assert fl.run(**{**cell, "rounds": 10}).metrics["lifespan"] is None
