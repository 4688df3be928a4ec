"""What a whole cell does and records."""

import json

import numpy as np
import pytest
import torch

import fl
from fl import data
from fl.engine.data.federation import Federation
from fl.models.building import build_network
from fl.store.folder import CellFolder
from fl.store.identity import Cell


def federation(settings):
    s = Cell.of(settings).settings
    return Federation(s, data.load("digits", s), torch.device("cpu"), None)


def test_reported_accuracy_is_that_of_the_saved_weights(tiny, tmp_path, device):
    settings = {**tiny, "model": "resnet8", "rounds": 5, "eval_every": 2, "device": device}
    result = fl.run(**settings, out=tmp_path)
    test = data.load("digits", Cell.of(tiny).settings).test
    model = build_network("resnet8", (1, 8, 8), 10, seed=99).module.eval()
    model.load_state_dict(torch.load(tmp_path / "weights.pt", weights_only=True))
    predicted = model(torch.tensor(test.x).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert result.metrics["final_accuracy"] == pytest.approx(np.mean(predicted == test.y))
    assert result.rounds.dropna(subset="accuracy")["round"].tolist() == [2, 4, 5]
    assert result.metrics["best_accuracy"] == result.rounds.accuracy.max()
    assert result.metrics["tpr"] is result.metrics["attack_success"] is None


def test_detection_rates_follow_from_the_verdicts(tiny, tmp_path):
    result = fl.run(**{**tiny, "rounds": 6}, attack="lie", defense="random_drop", out=tmp_path)
    clients = CellFolder(tmp_path).read_clients()
    rejected, malicious = ~clients["kept"], clients["malicious"]
    assert result.metrics["tpr"] == pytest.approx(rejected[malicious].mean())
    assert result.metrics["fpr"] == pytest.approx(rejected[~malicious].mean())
    oracle = fl.run(**tiny, attack="lie", defense="oracle").metrics
    assert (oracle["tpr"], oracle["fpr"]) == (1, 0)


def test_cells_are_paired(tiny, tmp_path):
    """Under the oracle, no attack can show, so any other difference would."""
    runs = [fl.run(**tiny, attack=name, defense="oracle") for name in ("lie", "label_flip")]
    assert runs[0].weights_sha256 == runs[1].weights_sha256
    for defense in ("fedavg", "fedgram"):
        fl.run(**tiny, defense=defense, out=tmp_path / defense)
    a, b = (CellFolder(tmp_path / name).read_clients()["client"] for name in ("fedavg", "fedgram"))
    assert np.array_equal(a, b)


@pytest.mark.parametrize(
    "attack", ["lie", "dynamic_label_flip", "uniformity", {"name": "trigger", "mode": "smp"}]
)
def test_the_engines_agree_under_attack(tiny, attack, device):
    settings = {**tiny, "attack": attack, "device": device, "augment": True, "lr_decay": 0.5}
    a, b = (fl.run(**settings, engine=name).rounds.loss for name in ("stacked", "looped"))
    np.testing.assert_allclose(a, b, rtol=1e-4)


def test_attackers_by_count_and_by_share(tiny):
    counts = {
        mode: {int(f.sample(t)[1].sum()) for t in range(1, 600)}
        for mode in ("count", "share")
        for f in [federation({**tiny, "per_round": 4, "attack": "lie", "attackers": mode})]
    }
    assert counts == {"count": {1}, "share": {0, 1, 2, 3}}


def test_an_attack_starts_and_stops(tiny):
    settings = {**tiny, "rounds": 4, "attackers": "count"}
    attacked = fl.run(**settings, attack="label_flip", attack_start=2, attack_stop=3).rounds
    assert attacked.attackers.tolist() == [0, 2, 2, 0]
    assert (attacked.loss == fl.run(**settings).rounds.loss).tolist() == [True, False, False, False]


def test_only_attackers_hold_poisoned_data(tiny):
    clean, poisoned = federation(tiny), federation({**tiny, "attack": "trigger"})
    assert torch.equal(poisoned.train.x[: len(clean.train)], clean.train.x)
    assert torch.equal(poisoned.train.y[: len(clean.train)], clean.train.y)
    assert max(held.max() for held in poisoned.own) < len(clean.train)
    samples = [poisoned.sample(t) for t in range(1, 20)]
    assert set(poisoned.poisoned) == {c for clients, bad in samples for c in clients[bad]}


def test_own_knowledge_hides_the_benign_updates(tiny, monkeypatch):
    seen = []
    lie = type(Cell.of({"attack": "lie"}).settings.attack)
    monkeypatch.setattr(lie, "rewrite", lambda _, trained, view: seen.append(trained))
    for knowledge in ("benign", "own"):
        fl.run(**{**tiny, "rounds": 1}, attack="lie", attackers="count", knowledge=knowledge)
    assert len(seen[0].known.rows) == 6
    assert len(seen[1].known.rows) == 3, "all attackers, of whom two are sampled"
    assert torch.equal(seen[1].known.rows[:2], seen[1].own.rows)


def test_simulating_the_defense_leaves_the_real_one_alone(tiny, monkeypatch):
    settings = {**tiny, "rounds": 3, "attack": "lie"}
    lie = type(Cell.of(settings).settings.attack)
    for defense in ("random_drop", "fedrola", "centered_clipping"):
        hashes = set()
        for queries in (0, 3):

            def rewrite(_, trained, view, queries=queries):
                for _ in range(queries):
                    trained.simulate(trained.own._replace(rows=-9 * trained.own.rows), None)

            monkeypatch.setattr(lie, "rewrite", rewrite)
            hashes.add(fl.run(**{**settings, "defense": defense}).weights_sha256)
        assert len(hashes) == 1


def test_non_finite_updates_are_dropped_and_counted(tiny, monkeypatch):
    settings = {**tiny, "attack": "lie", "attackers": "count"}
    lie = type(Cell.of(settings).settings.attack)
    monkeypatch.setattr(lie, "rewrite", lambda _, t, view: t.own._replace(rows=t.own.rows / 0))
    result = fl.run(**settings)
    assert result.status == "done" and result.rounds.non_finite.tolist() == [2, 2]
    assert result.weights_sha256 == fl.run(**settings, defense="oracle").weights_sha256


def test_a_blown_up_model_is_a_result(tiny, tmp_path):
    attack = {"attack": "mpaf", "attack.strength": 1e30, "attack_start": 3, "attackers": "count"}
    result = fl.run(**{**tiny, "rounds": 9}, **attack, out=tmp_path)
    assert result.status == "diverged" and len(result.rounds) == 3
    assert result.metrics["final_accuracy"] == result.rounds.accuracy[1]
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "diverged"
    assert fl.run(**tiny, lr=1e30).status == "diverged"


def test_clients_with_one_example_train(tiny):
    settings = {**tiny, "model": "resnet8", "clients": 1238, "min_examples": 1}
    assert set(federation(settings).sizes) == {1}
    result = fl.run(**settings)
    assert result.status == "done" and result.rounds.loss.nunique() == 2


def test_a_round_is_picked_on_validation_data(tiny):
    result = fl.run(**{**tiny, "rounds": 8}, validation=0.1)
    best = result.rounds.validation_accuracy.idxmax()
    assert result.metrics["selected_accuracy"] == result.rounds.accuracy[best]


def test_a_cell_starts_from_anothers_weights(tiny, tmp_path):
    parent = fl.run(**{**tiny, "rounds": 6, "malicious": 0}, out=tmp_path / "first")
    still = {**tiny, "rounds": 1, "server_lr": 1e-30}
    by_path = fl.run(**still, init_from=tmp_path / "first")
    by_settings = fl.run(**still, init_from={"rounds": 6, "server_lr": 1})
    assert by_path.weights_sha256 == by_settings.weights_sha256 == parent.weights_sha256
    with pytest.raises(fl.InputError, match="does not fit"):
        fl.run(**{**tiny, "model": "lenet"}, init_from=tmp_path / "first")


def test_a_pretraining_is_announced_once(tiny, tmp_path, capsys):
    fl.run(**tiny, init_from={"rounds": 1, "lr": 0.0123}, out=tmp_path)
    assert capsys.readouterr().err.count(" starts (") == 2


def test_an_unattacked_run_can_watch_a_backdoor(tiny):
    watched = fl.run(**tiny, watch="trigger")
    assert 0 <= watched.metrics["attack_success"] <= 1
    assert watched.weights_sha256 == fl.run(**tiny).weights_sha256
    with pytest.raises(fl.InputError, match="needs a backdoor"):
        fl.run(**tiny, watch="lie")


@pytest.mark.parametrize("engine", ["looped", "stacked"])
def test_bf16_learns_as_float32_does(tiny, engine, device):
    cell = {**tiny, "engine": engine, "device": device, "rounds": 12, "local_steps": 4}
    exact = fl.run(**cell, precision="fp32").rounds
    with torch.autocast("cpu"):  # A caller's autocast must change nothing.
        rounded = fl.run(**cell, precision="bf16").rounds
    assert exact.accuracy.iloc[-1] > 0.3  # Three times chance.
    assert rounded.loss.tolist() == pytest.approx(exact.loss.tolist(), rel=0.02)
