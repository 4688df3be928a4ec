"""A cell is the experiment that was asked for, whatever the machine and the process."""

import random

import numpy as np
import pytest
import torch
from scipy.stats import hypergeom

import fl
from fl.engine.attackers import adversary as attackers
from fl.settings import registry
from fl.store.identity import Cell
from tests.cheap import cheap


def test_the_default_is_float32_even_with_bf16_at_hand(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    large = tiny | {"model": "resnet18", "rounds": 1, "per_round": 1, "local_steps": 1}
    fl.run(**large, out=tmp_path)
    assert "fp32)" in (tmp_path / "log.txt").read_text()
    assert '"peak_memory_mb": null' in (tmp_path / "result.json").read_text()


def defense_of(name, **given):
    return Cell.of({"defense": name, **given}).settings.defense


@pytest.mark.parametrize(
    ("clients", "n", "share"), [(500, 50, 0.1), (500, 50, 0.25), (100, 10, 0.3), (40, 20, 0.2)]
)
def test_f_and_drop_cover_99_percent_of_the_rounds(clients, n, share):
    cell = {"clients": clients, "per_round": n, "malicious": share}
    needed = int(hypergeom(clients, round(share * clients), n).ppf(0.99))
    usual = max(needed, 3 * n // 10)
    assert defense_of("trimmed_mean", **cell).f == min(usual, (n - 1) // 2)
    assert defense_of("bucketing", **cell).f == min(max(needed, 3 * n // 20), (n // 2 - 1) // 2)
    for name in ("fedgram", "random_drop"):
        assert defense_of(name, **cell).drop == pytest.approx(usual / n)
    assert defense_of("trimmed_mean", **cell, protocol="authors").f == 3 * n // 10
    assert defense_of("fedgram", **cell, protocol="authors").drop == 0.3


def test_a_run_says_in_how_many_rounds_its_defense_was_outnumbered(tiny):
    defense = {"name": "fedgram", "drop": 0.25}
    result = fl.run(**tiny | {"rounds": 9}, attack="lie", defense=defense)
    over = (result.rounds.attackers > 2).sum()
    assert over and f"2 attackers (drop=0.25), and {over} of 9 rounds" in result.remarks[0]


def test_the_default_share_may_not_round_to_nobody():
    with pytest.raises(fl.InputError, match="Nobody would attack"):
        Cell.of({"clients": 4, "attack": "lie"})


RARE = {"clients": 100, "per_round": 10, "malicious": 0.05, "knowledge": "own", "rounds": 8}


@pytest.mark.parametrize("attack", ["lie", "fang", "min_max", "min_sum"])
def test_a_lone_attacker_knows_the_data_of_the_others(tiny, attack):
    result = fl.run(**tiny | RARE, attack=attack)
    assert 1 in set(result.rounds.attackers) and result.rounds.notes.isna().all()


def test_what_they_know_is_what_each_would_have_sent(tiny, monkeypatch):
    seen = []
    lie = registry.lookup("attack", "lie").value
    monkeypatch.setattr(lie, "rewrite", lambda _, trained, view: seen.append(trained))
    cell = tiny | {"attack": "lie", "knowledge": "own", "rounds": 1, "attackers": "count"}
    fl.run(**cell | {"per_round": 4}), fl.run(**cell | {"per_round": 12})
    few, everyone = (one.known.rows[one.known_clients.argsort()] for one in seen)
    assert len(seen[0].own.rows) == 1
    torch.testing.assert_close(few, everyone)


def test_an_attack_that_still_falls_back_says_how_often(tiny):
    alone = tiny | {"clients": 8, "malicious": 0.125, "knowledge": "own", "attack": "lie"}
    assert "2 of the attackers' 2 updates were honest" in fl.run(**alone).remarks[-1]


def blind_attacks():
    entries = (e for e in registry.entries("attack") if e.value.blind and not e.plugin)
    return [e.name for e in entries if e.name not in ("semantic", "edge_case", "bn_poison")]


@pytest.mark.parametrize("name", blind_attacks())
def test_a_blind_attack_reads_no_update(tiny, name, monkeypatch):
    cell, view = tiny | {"attack": cheap(name) | {"strength": 2}}, attackers.UpdatesView
    usual = fl.run(**cell)

    def blinded(own, known, *_):
        return view(own, known._replace(rows=known.rows * torch.nan), True, None)

    monkeypatch.setattr(attackers, "UpdatesView", blinded)
    assert fl.run(**cell).weights_sha256 == usual.weights_sha256


@pytest.mark.parametrize("defense", ["buckets+foolsgold", "buckets+nnm+foolsgold"])
def test_a_mixed_row_has_no_client(tiny, defense):
    with pytest.raises(fl.InputError, match="mixed several clients into a row"):
        fl.run(**tiny, defense=defense)
    assert fl.run(**tiny, defense="nnm+foolsgold").status == "done"


def test_a_plugins_global_draws_follow_the_seed(tiny, tmp_path, stop, assert_ends_as_unbroken):
    def noise():
        return (np.random.randn() + random.random() + float(torch.randn(()))) / 100

    @fl.register
    class Shaky(fl.Defense):
        name = "shaky"

        def broadcast(self, server):
            return server.weights + noise()

        def __call__(self, updates, server):
            return updates.rows.mean(0) + noise()

    cell = tiny | {"defense": "shaky", "rounds": 4}
    before = np.random.get_state()[1].copy(), random.getstate()
    stop(cell, tmp_path / "cell", after=2)
    assert (np.random.get_state()[1] == before[0]).all() and random.getstate() == before[1]
    noise()
    assert_ends_as_unbroken(cell, tmp_path / "cell")
