"""The attackers' own epochs and rate, and the defaults of attacks that follow from the cell."""

import math
from dataclasses import replace

import pytest
import torch
from pytest import approx

import fl
from fl.attacks.backdoor import Backdoor
from fl.attacks.base import ClientUpdates
from fl.attacks.workshop import Data
from fl.engine.clients import Clients
from fl.models.training.looped import Looped
from fl.settings.resolve import resolve
from fl.store.identity import Cell

HONEST = {"epochs": "honest"}


@pytest.fixture
def cell(tiny):
    """Two attackers in a round of eight. Each client holds 100 examples."""
    return tiny | {"attackers": "count", "partition": "iid", "server_pool": 238, "rounds": 1}


@pytest.fixture
def trainings(monkeypatch):
    """The rate and each client's steps, for every group that the looped engine trains."""
    seen, train = [], Looped.train

    def watched(self, task):
        seen.append((task.lr, list(task.steps)))
        return train(self, task)

    monkeypatch.setattr(Looped, "train", watched)
    return seen


def updates_of(monkeypatch, **settings):
    """Return the last round's updates as trained: the honest clients', and the attackers'."""
    seen, train = [], Clients.train

    def watched(self, round, state, view):
        updates = train(self, round, state, view)
        seen.append((updates.sent.rows.cpu().clone(), torch.as_tensor(round.malicious)))
        return updates

    with monkeypatch.context() as patch:
        patch.setattr(Clients, "train", watched)
        fl.run(**settings)
    rows, malicious = seen[-1]
    return rows[~malicious], rows[malicious]


def test_attackers_take_their_own_epochs_and_rate(cell, trainings):
    attack = {"name": "trigger", "epochs": 3, "lr": 0.02}
    fl.run(**cell, attack=attack, engine="looped", lr=0.1)
    assert trainings == [(0.1, [2] * 6), (0.02, [3 * math.ceil(100 / 8)] * 2)]


def test_a_learned_backdoor_takes_them_too(cell, trainings):
    attack = {"name": "dpot", "steps": 1, "twin": False, "epochs": 2, "lr": 0.02}
    fl.run(**cell, attack=attack, engine="looped", lr=0.1)
    assert trainings == [(0.02, [26]), (0.02, [26]), (0.1, [2] * 6)]


@pytest.mark.parametrize(
    ("verdicts", "steps"),
    [
        ([True, True], [[2, 2]]),
        ([False, True, True], [[2, 2], [6]]),
        ([False] * 4, [[2, 2], [6, 6], [18, 18]]),
    ],
)
def test_each_attacker_trains_longer_until_it_works_or_the_cap(
    cell, trainings, monkeypatch, verdicts, steps
):
    answers = iter(verdicts)
    monkeypatch.setattr(Backdoor, "works", lambda *_: next(answers))
    fl.run(**cell, attack="trigger", engine="looped")
    assert [one for _, one in trainings[1:]] == steps


@pytest.mark.parametrize(
    ("success", "accuracy", "works"), [(0.9, 0.73, True), (0.89, 0.8, False), (1.0, 0.71, False)]
)
def test_a_backdoor_works_if_it_succeeds_and_keeps_the_accuracy(success, accuracy, works):
    """The global model has 80% on the attacker's examples, so its own model needs 72%."""
    planted, clean = (Data(torch.zeros(300, 1), torch.full((300,), label)) for label in (0, 1))

    class Workshop:
        def accuracy(self, data, model=None):
            return 0.8 if model is None else accuracy if data.y.all() else success

    view = type("View", (), {"workshop": Workshop()})
    model = ClientUpdates(torch.zeros(1, 1), torch.zeros(1, 0))
    assert resolve({"attack": "trigger"}).attack.works(model, planted, clean, view) == works


def test_an_attacker_checks_on_its_stamped_examples_alone(cell, monkeypatch):
    seen = []
    monkeypatch.setattr(Backdoor, "works", lambda _, m, planted, c, v: not seen.append(planted))
    fl.run(**cell, attack={"name": "trigger", "share": 0.25, "target": 7})
    assert [planted.y.tolist() for planted in seen] == [[7] * 25] * 2


@pytest.mark.parametrize("attack", [{}, {"epochs": 2, "lr": 0.05}, {"mode": "pgd"}], ids=str)
def test_the_engines_agree_and_honest_clients_are_untouched(cell, device, monkeypatch, attack):
    cell |= {"attack": {"name": "trigger", **attack}, "precision": "fp32"}
    stacked = updates_of(monkeypatch, **cell | {"engine": "stacked", "device": device})
    looped = updates_of(monkeypatch, **cell, engine="looped")
    torch.testing.assert_close(stacked, looped, atol=1e-4, rtol=1e-3)
    honest, attackers = updates_of(monkeypatch, **cell | {"attack": {"name": "trigger", **HONEST}})
    torch.testing.assert_close(looped[0], honest)
    assert not torch.allclose(looped[1], attackers, atol=1e-3)


@pytest.mark.parametrize("lr", [0.01, 0.1])
@pytest.mark.parametrize(
    "attack",
    [
        {"name": "trigger", "mode": "pgd", "epochs": 2},
        {"name": "neurotoxin", "mode": "pgd", "epochs": 2},
        {"name": "chameleon", "epochs": 2, "head_epochs": 1, "lr": 0.1},
    ],
    ids=lambda attack: attack["name"],
)
def test_the_radius_is_near_the_median_honest_norm(cell, monkeypatch, attack, lr):
    cell |= {"attack": attack, "lr": lr, "batch_size": 32}
    honest, attackers = updates_of(monkeypatch, **cell)
    median = honest.norm(dim=1).median().item()
    assert attackers.norm(dim=1).tolist() == approx([median] * 2, rel=0.25)


def test_the_radius_does_not_depend_on_honest_clients(cell, monkeypatch):
    cell |= {"attack": {"name": "trigger", "mode": "pgd"}}
    usual, group_task = updates_of(monkeypatch, **cell), Clients._group_task

    def faster(self, round, state, buffers, group):
        task = group_task(self, round, state, buffers, group)
        return task if round.malicious[group].all() else replace(task, lr=10 * task.lr)

    monkeypatch.setattr(Clients, "_group_task", faster)
    honest, attackers = updates_of(monkeypatch, **cell)
    assert honest.norm() > 5 * usual[0].norm() and torch.equal(attackers, usual[1])


@pytest.mark.parametrize("attack", [{"name": "neurotoxin", "mode": "pgd"}, "scaling"], ids=str)
def test_it_resumes_exactly(cell, device, tmp_path, stop, assert_ends_as_unbroken, attack):
    cell |= {"attack": attack, "rounds": 4, "device": device}
    stop(cell, tmp_path / "cell", after=2)
    assert_ends_as_unbroken(cell, tmp_path / "cell")


def test_a_plugin_keeps_its_own_meaning_of_epochs_and_lr(cell, trainings):
    @fl.register
    class Tuned(fl.LearnedBackdoor):
        name = "tunes_for_its_own_epochs"
        epochs: int = 7
        lr: float = 5.0

        def initial(self, x, view):
            return torch.ones(())

        def stamp(self, x, trigger):
            x[:, :, 0, 0] = trigger
            return x

        def learn(self, trigger, view):
            return trigger

    attack = {"name": Tuned.name, "twin": False}
    assert resolve({"attack": attack, "protocol": "authors"}).attack.epochs == 7
    fl.run(**cell, attack=attack, engine="looped", lr=0.1)
    assert trainings == [(0.1, [2]), (0.1, [2]), (0.1, [2] * 6)]


def test_iba_trains_as_an_honest_client_until_it_is_ready(cell):
    iba = {"name": "iba", "width": 1, "epochs": 1, "ready": 1, "twin": False, "lr": 0.5}
    result = fl.run(**cell, attack=iba | {"all_to_all": True})
    assert "not ready" in result.rounds.notes[0]
    assert result.weights_sha256 == fl.run(**cell).weights_sha256


def test_layerwise_does_not_call_its_poisoned_updates_honest(cell):
    alone = cell | {"malicious": 1.0, "attack": {"name": "layerwise", "epochs": 1}}
    remarks = " ".join(fl.run(**alone).remarks)
    assert "8 of the attackers' 8 updates were sent as they were trained" in remarks
    assert "were honest" not in remarks


@pytest.mark.parametrize(
    ("attack", "old"),
    [
        ({"name": "trigger"}, HONEST),
        ({"name": "trigger", "mode": "pgd"}, HONEST | {"radius": 0.05}),
        ({"name": "a3fl"}, HONEST | {"min_side": 2}),
        ({"name": "chameleon"}, {"radius": 5}),
        ({"name": "iba"}, {"poison_epochs": "honest", "decay": 0.999}),
        ({"name": "layerwise"}, {"poison_epochs": "honest", "bisections": 0}),
        ({"name": "cerberus"}, {}),
        ({"name": "dpot"}, {}),
    ],
    ids=str,
)
def test_papers_and_watched_backdoors_keep_the_constants(attack, old):
    """An id holds only what `describe` gives here, so these cells have their earlier ids."""
    for method in (
        resolve({"attack": attack | old}).attack,
        resolve({"attack": attack, "protocol": "authors"}).attack,
        resolve({"attack": attack, "preset": "xmam"}).attack,
        resolve({"watch": attack}).watch,
    ):
        assert method.describe(defaults=False).items() - {("count_target_class", True)} == set(
            attack.items()
        )
    assert (Cell.of({"attack": attack}).id == Cell.of({"attack": attack | old}).id) == (not old)


@pytest.mark.parametrize(
    ("given", "period"),
    [
        ({"rounds": 200}, 10),
        ({"rounds": 5000}, 50),
        ({"rounds": 10}, 2),
        ({"rounds": 500, "attack_start": 101, "attack_stop": 200}, 5),
        ({"rounds": 300, "attack_every": 3}, 15),
        ({"rounds": 200, "protocol": "authors"}, 50),
    ],
    ids=str,
)
def test_poisonedfls_period_is_a_twentieth_of_the_attacked_rounds(given, period):
    assert resolve({"attack": "poisonedfl", **given}).attack.period == period


@pytest.mark.parametrize("given", [{"rounds": 40}, {"rounds": 90, "attack_start": 51}], ids=str)
def test_ibas_epsilon_reaches_its_floor_in_half_the_attacked_rounds(given):
    iba = resolve({"attack": {"name": "iba", "epsilon": 0.2}, **given}).attack
    assert 0.2 * iba.decay**20 <= iba.floor < 0.2 * iba.decay**19


@pytest.mark.parametrize(
    "attack",
    [
        {"name": "trigger", "epochs": 0},
        {"name": "trigger", "epochs": 10**9},
        {"name": "trigger", "epochs": "long"},
        {"name": "trigger", "lr": 0},
        {"name": "adaptive_backdoor", "epochs": 3},
    ],
    ids=str,
)
def test_a_schedule_that_cannot_run_is_refused(attack):
    with pytest.raises(fl.InputError, match=list(attack)[1]):
        resolve({"attack": attack})
