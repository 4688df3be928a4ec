"""What attackers may know under `own`, `benign` and `all`, and that searches work under each."""

import numpy as np
import pytest
import torch

import fl
from fl.defenses.fltrust import FLTrust
from fl.engine.attackers.defense_copy import DefenseCopy
from fl.engine.clients import Clients
from fl.settings import registry
from tests.cheap import cheap

SEARCHES = [e.name for e in registry.entries("attack") if e.value.searches and not e.plugin]
calls = []


@fl.register
class Diary(fl.Defense):
    """Averages, and writes down what it is shown. It may put a secret into its memory."""

    name = "knowledge_diary"
    secret: str = "none"

    def __call__(self, updates, server):
        data = (server.pool[0], server.auxiliary[0]) if self.secret == "data" else ()
        calls.append(
            {
                "real": server.query_cache is None,
                "round": server.round,
                "memory": dict(server.memory),
                "clients": server.clients.tolist(),
                "data": data,
                "update": server.update(20) if data else None,
            }
        )
        drawn = server.rng.random() if self.secret == "random" else 0
        server.memory[server.round] = drawn + float((data or [updates.rows])[0].sum())
        return updates.rows.mean(0)


@fl.register
class Asking(fl.Attack):
    name = "knowledge_asking"
    searches = True

    def rewrite(self, trained, view):
        trained.simulate(trained.own, None)
        return trained.own._replace(rows=-trained.own.rows)


@pytest.fixture
def second_round(tiny):
    """Return what the real defense and the attackers' query were shown in round 2."""

    def run(knowledge, secret="none", attack="knowledge_asking"):
        calls.clear()
        defense = {"name": "knowledge_diary", "secret": secret}
        fl.run(**tiny, attack=attack, defense=defense, knowledge=knowledge, attackers="count")
        late = [call for call in calls if call["round"] == 2]
        return next(c for c in late if c["real"]), next(c for c in late if not c["real"])

    return run


@pytest.mark.parametrize(
    ("knowledge", "secret", "shared"),
    [
        *(("all", secret, True) for secret in ("none", "data", "random")),
        ("benign", "none", True),
        ("benign", "data", False),
        ("benign", "random", False),
        *(("own", secret, False) for secret in ("none", "data", "random")),
    ],
)
def test_the_copy_has_the_real_memory_only_where_that_is_granted(
    second_round, knowledge, secret, shared
):
    real, copy = second_round(knowledge, secret)
    assert list(real["memory"]) == list(copy["memory"]) == [1]
    assert (real["memory"] == copy["memory"]) == shared


@pytest.mark.parametrize("knowledge", ["own", "benign", "all"])
def test_only_all_grants_the_servers_data(second_round, knowledge):
    real, copy = second_round(knowledge, "data")
    assert torch.equal(real["update"], copy["update"]) == (knowledge == "all")
    for theirs in copy["data"]:
        is_the_servers = (
            torch.cdist(theirs.flatten(1), real["data"][0].flatten(1), p=1).amin(1) == 0
        )
        assert is_the_servers.all() if knowledge == "all" else not is_the_servers.any()
    assert len(copy["data"][1]) == 10


def test_under_own_a_query_has_a_whole_round_with_distinct_ids(second_round, tiny):
    real, copy = second_round("own")
    assert len(set(copy["clients"])) == tiny["per_round"]
    assert len(set(copy["clients"]) & set(real["clients"])) == 2  # The attackers.


def test_an_attack_that_does_not_search_also_queries_with_distinct_ids(second_round, monkeypatch):
    monkeypatch.setattr(Asking, "searches", False)
    _, copy = second_round("own")
    assert len(set(copy["clients"])) == len(copy["clients"]) == 3 + 2


@pytest.mark.parametrize("knowledge", ["own", "benign"])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_depends_on_honest_updates_only_if_it_may_see_them(
    tiny, name, knowledge, monkeypatch
):
    sent, factor = [], [1.0]
    method, train = registry.lookup("attack", name).value, Clients.train
    rewrite = method.rewrite

    def scaled(self, round, state, view):
        updates = train(self, round, state, view)
        updates.sent.rows[np.flatnonzero(~round.malicious)] *= factor[0]
        return updates

    def watched(self, trained, view):
        sent.append(rewrite(self, trained, view))
        return sent[-1]

    monkeypatch.setattr(Clients, "train", scaled)
    monkeypatch.setattr(method, "rewrite", watched)
    cell = tiny | {"rounds": 1, "attackers": "count", "defense": "median", "knowledge": knowledge}
    for factor[0] in (1.0, -30.0):
        fl.run(**cell, attack=cheap(name))
    assert torch.equal(sent[0].rows, sent[1].rows) == (knowledge == "own")


@pytest.mark.parametrize("knowledge", ["own", "benign", "all"])
@pytest.mark.parametrize(
    "defense", ["gauntlet", "fedgram", "boba", "roni", "indicator", "fldetector", "fedrola"]
)
def test_defenses_with_data_or_memory_can_be_searched(tiny, defense, knowledge, monkeypatch):
    queries, query = [], DefenseCopy.query
    monkeypatch.setattr(DefenseCopy, "query", lambda *a: queries.append(1) or query(*a))
    # One attacker with two classes, whose stand-in for the server's data lacks the others.
    cell = tiny | {"clients": 16, "per_round": 16, "malicious": 0.07, "partition": "shards"}
    attack = {"name": "adaptive", "queries": 4}
    result = fl.run(**cell, attack=attack, defense=cheap(defense), knowledge=knowledge)
    assert result.status == "done" and queries


def test_adaptive_agrees_with_fltrusts_update_while_it_erases_the_model(tiny, monkeypatch):
    """The first candidate is 0.5·r + 0.87·p, and r is the server's update only under `all`."""
    rounds, call = [], FLTrust.__call__

    def watched(self, updates, server):
        rounds.append((server.query_cache is None, updates.rows[-1].clone(), server))
        return call(self, updates, server)

    monkeypatch.setattr(FLTrust, "__call__", watched)

    def cosines(knowledge):
        rounds.clear()
        cell = tiny | {"rounds": 1, "attackers": "count", "knowledge": knowledge}
        fl.run(**cell, attack={"name": "adaptive", "goal": "erase"}, defense="fltrust")
        server = next(server for real, _, server in rounds if real)
        r, w = server.update(100).double().numpy(), server.weights.double().numpy()
        plane, triangle = np.linalg.qr(np.stack([r, -w], 1))
        plane *= np.sign(triangle.diagonal())
        return [(row / row.norm()).numpy() @ plane for real, row, _ in rounds if not real]

    def tried(knowledge):
        return any(np.allclose(found, [0.5, 0.866], atol=0.01) for found in cosines(knowledge))

    assert tried("all") and not tried("benign")
