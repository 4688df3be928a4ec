"""Detection rates count what really happened, and a run remarks on what deserves a look."""

import json
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fl
from fl.attacks.base import Objective
from fl.engine.clients import Clients
from fl.settings import registry
from fl.store.folder import CellFolder
from tests.cheap import cheap
from tests.engine.textbook import Textbook, assert_moved_alike, run, vector


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    registry.entries("attack")
    monkeypatch.setattr(registry, "_entries", {k: dict(v) for k, v in registry._entries.items()})


@pytest.mark.parametrize("first", ["fedavg", "length_filter", "nnm"])
def test_rows_keep_their_clients(first):
    seen = []

    @fl.register
    class Pairing(fl.Defense):
        name = "pairing"

        def __call__(self, updates, server):
            seen.append((updates.clients.tolist(), updates.sizes.tolist()))
            return updates.mean()

    rows = [[1.0], [np.nan], [1.1], [500], [0.9], [1.2]]
    chain = "pairing" if first == "fedavg" else f"{first}+pairing"
    fl.aggregate(chain, rows, clients=[10, 11, 12, 13, 14, 15], sizes=[1, 2, 3, 4, 5, 6])
    places = [0, 2, 4, 5] if first == "length_filter" else [0, 2, 3, 4, 5]
    assert seen == [([10 + i for i in places], [1 + i for i in places])]


@pytest.mark.parametrize("how", ["weighted", "take", "shares"])
def test_no_part_in_the_aggregate_is_a_rejection(tiny, how):
    @fl.register
    class Short(fl.Defense):
        name = "short"

        def __call__(self, updates, server):
            good = updates.rows.norm(dim=1) < 5
            if how == "shares":
                return updates.reduced_to(updates.rows[good].mean(0), good / good.sum())
            return (
                updates.weighted(good.float()) if how == "weighted" else updates.take(good)
            ).mean()

    metrics = fl.run(
        **tiny, defense="short", attack="sign_flip", **{"attack.strength": 1e3}
    ).metrics
    assert (metrics["tpr"], metrics["fpr"]) == (1, 0)


@pytest.mark.parametrize("otherwise", ["none", "own", "copy"])
def test_only_hostile_updates_count_as_attackers(tiny, otherwise, tmp_path):
    @fl.register
    class Fifth(fl.Attack):
        name = "fifth"

        def rewrite(self, trained, view):
            rows = trained.own.rows.clone()
            if view.round % 5 == 0:
                rows[0] *= -100  # The other attacker lies low.
            elif otherwise != "copy":
                return None if otherwise == "none" else trained.own
            return trained.own._replace(rows=rows)

    settings = {**tiny, "rounds": 10, "attackers": "count"}
    result = fl.run(**settings, attack="fifth", defense="multi_krum", out=tmp_path)
    clients = CellFolder(tmp_path).read_clients()
    assert (
        result.rounds.attackers.tolist()
        == clients["hostile"].sum(1).tolist()
        == [0, 0, 0, 0, 1] * 2
    )
    assert result.metrics["tpr"] == 1 and result.metrics["fpr"] == pytest.approx(18 / 78)
    assert clients["malicious"].sum() == 20


def test_an_attack_may_write_into_its_own_rows_only(tiny):
    @fl.register
    class InPlace(fl.Attack):
        name = "in_place"
        whose: str

        def rewrite(self, trained, view):
            getattr(trained, self.whose).rows.neg_()
            return trained.own

    settings = {**tiny, "attack": "in_place", "attackers": "count"}
    assert fl.run(**settings, **{"attack.whose": "own"}).rounds.attackers.tolist() == [2, 2]
    with pytest.raises(fl.InputError, match="wrote into others' updates"):
        fl.run(**settings, **{"attack.whose": "known"})


def test_every_kind_of_attack_is_hostile_while_it_acts(tiny):
    @fl.register
    class Each(fl.Attack):
        name = "each"

        def poison(self, local, rank, data_view):
            return (local,)

        def relabeller(self, view):
            return (lambda x: torch.arange(len(x)) % 10) if view.round == 2 else None

        def objective(self, view):
            return Objective(project=lambda update, *_: -update) if view.round == 3 else Objective()

    result = fl.run(**{**tiny, "rounds": 4}, attack="each", attackers="count")
    assert result.rounds.attackers.tolist() == [0, 2, 2, 0]


def test_a_single_clients_objective_may_branch_and_trains_as_before(tiny):
    @fl.register
    class Branching(fl.Attack):
        name = "branching"

        def objective(self, view):
            def loss(step):
                assert (
                    step.embeddings.shape == (8, 64) and step.update().shape == view.weights.shape
                )
                plain = F.cross_entropy(step.logits, step.labels)
                return plain if plain.item() > 0 else 0 * plain

            return Objective(loss, lambda update, step, steps: update if step < steps else -update)

    got = run({**tiny, "attack": "branching", "engine": "stacked"})[1]
    assert_moved_alike(got, run(tiny)[1], Textbook(tiny).state())


def test_model_replacement_allows_for_the_servers_rate(tiny):
    alone = {**tiny, "attack": "scaling", "clients": 1, "per_round": 1, "malicious": 1}
    torch.testing.assert_close(*(vector(run({**alone, "server_lr": r})[1]) for r in (1, 0.5)))


def test_gauntlet_is_its_chain_before_noise_too(tiny):
    stages = [{"name": "clip", "bound": "two_thirds"}, "drift_filter", "agreement"]
    stages += ["median_stats", "fedavg"]
    noise = {"name": "noise", "relative": True, "sigma": 0.01}
    one, other = (fl.run(**tiny, defense=[*chain, noise]) for chain in (["gauntlet"], stages))
    assert one.weights_sha256 == other.weights_sha256


def test_attacks_get_the_aggregate_whatever_the_server_makes_of_it(tiny):
    aggregates, seen = [], []

    @fl.register
    class Telling(fl.Defense):
        name = "telling"

        def __call__(self, updates, server):
            aggregates.append(updates.rows.mean(0))
            return aggregates[-1]

    @fl.register
    class Listening(fl.Attack):
        name = "listening"

        def observe(self, view):
            seen.append(view.aggregate)

    fl.run(**tiny, attack="listening", attack_every=5, defense="telling", server_optimizer="adam")
    assert seen[0] is None and torch.equal(seen[1], aggregates[0])


@pytest.mark.parametrize(
    ("change", "remark"),
    [
        ({"attack": "lie", "attack_start": 100}, "attack_start=100 is after"),
        ({"attack": "lie", "malicious": 0.01}, "rounds to no attacker"),
        ({"attack": "poisonedfl", "rounds": 1}, "all sent honest"),
        ({"attack": "lie", "malicious": 0.5, "defense": "multi_krum"}, "2 of 2 rounds"),
        ({"attack": "lie", "malicious": 0.5, "defense": "clip+trimmed_mean"}, "(f=3), and 1 of"),
        ({"momentum": 0.9, "local_steps": 1}, "worker_momentum"),
        ({"proximal": 0.1, "local_steps": 1}, "proximal has no effect"),
        ({"defense": "krum", "client_dropout": 0.5}, "lower f"),
        ({"defense": "fltrust", "server_pool": 20}, "the server has 20"),
        ({"defense": "crfl", "server_optimizer": "momentum"}, "CRFL's bound"),
    ],
)
def test_a_remark_is_printed_and_stored(tiny, change, remark, tmp_path, capsys):
    [line] = fl.run(**{**tiny, **change}, out=tmp_path).remarks
    assert remark in line and capsys.readouterr().err.count(line) == 1
    assert json.loads((tmp_path / "result.json").read_text())["remarks"] == [line]


def test_a_clean_run_has_none(tiny):
    for defense in ("fedavg", "fedgram", "xmam", "multi_krum", "gauntlet"):
        assert fl.run(**tiny, attack="lie", defense=defense).remarks == []


def huge_numbers():
    for key in ("lr", "lr_decay", "weight_decay", "proximal", "server_lr", "beta"):
        yield {key: 1e300}
    yield {"server_optimizer": {"name": "adam", "tau": 1e300}}
    yield {"dp": {"clip": 1e300, "noise": 1e6}}
    for role in ("attack", "defense"):
        for entry in registry.entries(role):
            fields = entry.value.model_fields
            stage = role == "defense" and entry.value.kind != "reduce"
            for name in (name for name in fields if "float" in str(fields[name].annotation)):
                method = cheap(entry.name) | {name: 1e300}
                yield {role: [method, "fedavg"] if stage else method}


def test_no_huge_number_gives_a_traceback(tiny):
    statuses = set()
    for change in huge_numbers():
        try:
            statuses.add(fl.run(**{**tiny, "model": "logistic", "rounds": 3, **change}).status)
        except fl.InputError:
            statuses.add("refused")
        except Exception as error:
            statuses.add(f"{change}: {error}")
    assert statuses == {"done", "diverged", "refused"}


@pytest.mark.parametrize("knowledge", ["benign", "own"])
def test_the_trained_updates_are_freed_before_the_attack_runs(tiny, knowledge, monkeypatch):
    train, storages, alive = Clients.train, [], []

    def watched(*arguments):
        updates = train(*arguments)
        storages.append(weakref.ref(updates.sent.rows.untyped_storage()))
        assert storages[-1]() is not None
        return updates

    @fl.register
    class Looking(fl.Attack):
        name = "looking"

        def rewrite(self, trained, view):
            alive.append(storages[-1]() is not None)

    monkeypatch.setattr(Clients, "train", watched)
    fl.run(**tiny | {"attack": "looking", "attackers": "count", "knowledge": knowledge})
    assert alive == [False, False]
