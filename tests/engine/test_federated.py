"""Clients' optimisers and memory, dropouts, the server's step and privacy, against plain loops."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import norm

import fl
from fl.models.training.looped import Looped
from fl.settings import registry
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.studies.study import read_study
from tests.engine.textbook import Textbook, as_state, assert_moved_alike, run, vector

FEATURES = {
    "adam": {"optimizer": "adam", "lr": 0.01},
    "adamw": {"optimizer": "adamw", "lr": 0.01, "weight_decay": 1.0},
    "fedprox": {"proximal": 3.0, "local_steps": 4},
    "worker momentum": {"worker_momentum": 0.9, "attack": "lie"},
    "dropouts": {"client_dropout": 0.4, "worker_momentum": 0.5, "attack": "lie"},
    "fedavgm": {"server_optimizer": {"name": "momentum", "beta1": 0.7}, "server_lr": 0.5},
    "fedadam": {"server_optimizer": "adam", "server_lr": 0.01},
    "fedyogi": {"server_optimizer": "yogi", "server_optimizer.beta2": 0.5, "server_lr": 0.01},
    "sizes": {"weighting": "size", "beta": 0.1},
    "clipping": {"dp": {"clip": 0.08, "noise": 0}, "attack": "lie"},
    "every": {"attack": "lie", "attack_start": 2, "attack_every": 2, "attackers": "count"},
    "logistic": {"model": "logistic", "partition": "shards"},
}


def plain_loop(settings):
    book = Textbook(settings)
    s, first = book.settings, book.state()
    w, kept, rule = vector(first), {}, s.server_optimizer
    m, v = torch.zeros_like(w), torch.full_like(w, rule.tau**2)
    for t, drawn in enumerate(book.rounds(), 1):
        for client, _, schedule in drawn:
            update = vector(book.train(as_state(w, first), schedule)) - w
            kept[client] = (
                s.worker_momentum * kept.get(client, 0) + (1 - s.worker_momentum) * update
            )
        rows = torch.stack([kept[client] for client, *_ in drawn])
        bad = torch.tensor([client in book.federation.attackers for client, *_ in drawn])
        due = t in range(s.attack_start, s.rounds + 1, s.attack_every)
        if s.attack.name == "lie" and due and (~bad).sum() > 1:
            rows[bad] = rows[~bad].mean(0) - 0.7 * rows[~bad].std(0)
        if s.dp:
            rows = rows * (s.dp.clip / rows.norm(dim=1, keepdim=True)).clamp(max=1)
        sizes = [len(book.federation.own[client]) for client, *_ in drawn]
        a = torch.tensor(np.average(rows, 0, sizes if s.weighting == "size" else None))
        if rule.name in ("sgd", "momentum"):
            step = m = a + (rule.beta1 * m if rule.name == "momentum" else 0)
        else:
            m = rule.beta1 * m + (1 - rule.beta1) * a
            if rule.name == "adam":
                v = rule.beta2 * v + (1 - rule.beta2) * a**2
            else:
                v = v - (1 - rule.beta2) * a**2 * (v - a**2).sign()
            step = m / (v.sqrt() + rule.tau)
        w = w + s.server_lr * step
    return as_state(w, first), first


@pytest.mark.parametrize("feature", FEATURES)
def test_both_engines_match_a_plain_loop(tiny, feature, device):
    settings = {**tiny, "rounds": 4, **FEATURES[feature]}
    want, first = plain_loop(settings)
    for engine in ("looped", "stacked"):
        got = run({**settings, "engine": engine, "device": device, "precision": "fp32"})[1]
        assert_moved_alike(got, want, first, 0.01 if "adam" in feature else 2e-3)


@pytest.mark.parametrize("feature", FEATURES)
def test_each_resumes_exactly(tiny, feature, tmp_path, stop, assert_ends_as_unbroken):
    settings = {**tiny, "rounds": 4, **FEATURES[feature]}
    settings |= {"dp": {"clip": 0.1, "noise": 1}} if "dp" in settings else {}
    stop(settings, tmp_path, after=2)
    assert_ends_as_unbroken(settings, tmp_path)


@pytest.mark.parametrize(
    "attack",
    [
        "uniformity",
        {"name": "dynamic_label_flip", "surrogate": "local"},
        {"name": "trigger", "mode": "smp"},
        {"name": "trigger", "mode": "pgd", "radius": 0.02},
        {"name": "neurotoxin", "mode": "pgd", "radius": 0.05},
    ],
    ids=str,
)
def test_attackers_with_their_own_objective_stay_in_the_stack(tiny, attack, monkeypatch):
    settings = {**tiny, "attack": attack, "local_steps": None, "local_epochs": 1, "lr": 0.02}
    want = run({**settings, "engine": "looped"})[1]
    monkeypatch.delattr(Looped, "train")
    assert_moved_alike(run({**settings, "engine": "stacked"})[1], want, Textbook(settings).state())


def test_attackers_that_rest_change_nothing(tiny, monkeypatch):
    settings = {**tiny, "engine": "looped", "attack": "fang", "per_round": 3, "malicious": 0.5}
    rested = fl.run(**{**settings, "rounds": 8})
    assert rested.rounds.notes.notna().any() and rested.rounds.attackers.any()
    monkeypatch.setattr(registry.lookup("attack", "fang").value, "reads_own", True)
    assert fl.run(**{**settings, "rounds": 8}).weights_sha256 == rested.weights_sha256


def test_dropouts_are_no_rejections(tiny, tmp_path):
    settings = {**tiny, "rounds": 40, "per_round": 4, "client_dropout": 0.6, "attack": "sign_flip"}
    result = fl.run(**settings, defense="oracle", record="update_pca", out=tmp_path)
    rounds, clients = result.rounds, CellFolder(tmp_path).read_clients()
    assert (result.metrics["tpr"], result.metrics["fpr"]) == (1, 0)
    assert (rounds.attackers + rounds.benign + rounds.dropped_out == 4).all()
    assert rounds.dropped_out.tolist() == (~clients["sent"]).sum(1).tolist()
    assert 0.48 < rounds.dropped_out.mean() / 4 < 0.72  # Three standard deviations.
    empty = rounds.dropped_out[1:] == 4
    assert empty.any() and (rounds.loss.diff()[1:][empty] == 0).all()
    points = CellFolder(tmp_path).read_records()["update_pca"]
    assert np.array_equal(np.isfinite(points).all(2), clients["sent"])


def by_size(name, rows, sizes):
    from fl.defenses.apply import defend
    from fl.defenses.base import Server
    from fl.settings.method import Context

    n, rng = len(rows), np.random.default_rng(0)
    server = Server(1, torch.arange(n), sizes, None, torch.zeros(0), rng, by_size=True)
    defense = registry.build("defense", name, Context(n=n, weighting="size"))
    return defend(defense, rows, torch.zeros(n, 0), server).update


@pytest.mark.parametrize(
    "name",
    [
        "fedavg",
        {"name": "fedavg", "weighted": True},
        "ndc",
        {"name": "rsa", "rate": 5e-5},
        {"name": "rlr", "theta": 0},
        {"name": "rfa", "tolerance": 1e-9},
        {"name": "centered_clipping", "tau": 1.0, "steps": 2},
        "buckets+fedavg",
    ],
    ids=str,
)
def test_a_client_of_size_k_counts_as_k_clients(name):
    rows, sizes = (
        torch.randn(5, 3, generator=torch.Generator().manual_seed(0)),
        torch.tensor([1, 3, 2, 2, 3]),
    )
    equal = "fedavg" if name == "buckets+fedavg" else name
    want = fl.aggregate(equal, rows.repeat_interleave(sizes, 0), state={}).update
    torch.testing.assert_close(by_size(name, rows, sizes), want, rtol=1e-3, atol=1e-7)


def test_the_noise_has_its_stated_size(tiny):
    settings = {**tiny, "rounds": 1, "dp.clip": 0.05}
    quiet, noisy = (vector(run({**settings, "dp.noise": z})[1]) for z in (0, 2))
    assert (noisy - quiet).std() == pytest.approx(2 * 0.05 / 8, rel=0.03)


def test_epsilon_bounds_the_exact_one_of_the_gaussian_mechanism(tiny):
    """With every client in every round, T rounds are one Gaussian mechanism (Balle and Wang).

    Another client's update in place of one moves the sum by up to twice the clipping norm.
    """
    settings = {**tiny, "rounds": 9, "dp": {"clip": 1, "noise": 6}}
    result, mu = fl.run(**{**settings, "per_round": 12}), 2 * math.sqrt(9) / 6
    exact = brentq(
        lambda e: norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - 1e-5, 0, 9
    )
    assert exact < result.metrics["epsilon"] < 1.12 * exact and result.remarks == []
    assert fl.run(**{**settings, "per_round": 3}).metrics["epsilon"] < 0.6 * exact


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"defense": "krum"}, "under krum"),
        ({"defense.weighted": True}, "plain mean"),
        ({"model": "resnet8"}, "BatchNorm statistics"),
        ({"dp.noise": 0}, "only clipped"),
        ({"init_from": {"rounds": 1}}, "that it starts from"),
        ({"attack": "mimic"}, "reads the honest updates"),
    ],
)
def test_a_void_guarantee_gives_no_epsilon(tiny, change, why):
    result = fl.run(**{**tiny, "dp": {"clip": 1, "noise": 0.01}, **change})
    assert result.metrics["epsilon"] is None and why in " ".join(result.remarks)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model: resnet18, worker_momentum: 0.9", "22.3 GB"),
        ("optimizer: adam, momentum: 0.9", "momentum=0"),
        ("weighting: size, dp: {clip: 1, noise: 1}", "equal weights"),
        ("weighting: size, defense: fedgram_trim", "no meaning for trimmed_mean"),
        ("weighting: size, defense: clip+krum", "no meaning for krum"),
        ("server_optimizer.tau: 0.1", "no use for tau"),
        ("server_optimizer: adma", "adam"),
        ("dp: {clip: 1}", "'noise' is required"),
        ("dp: true", "clip: 1"),
        ("similarity: 0.5", "partition sorted"),
        ("client_dropout: 1", "client_dropout"),
        ("batch_size: 1e6", "65536"),
        ("local_steps: 1e9", "the limit is"),
        ("defense: crfl, defense.votes: 1e9", "10000"),
    ],
)
def test_refused_when_the_study_is_read(tmp_path, settings, message):
    (tmp_path / "study.yaml").write_text(f"settings: {{{settings}}}")
    with pytest.raises(fl.InputError, match=message):
        read_study(tmp_path / "study.yaml")


def test_defaults_and_spellings_keep_the_id(tiny):
    def id(**settings):
        cell = Cell.of({**tiny, **settings})
        assert Cell.of(cell.settings.describe()).id == cell.id
        return cell.id

    assert id() == id(server_optimizer="sgd", optimizer="SGD", dp=None, attack_every=1)
    assert id(server_optimizer="adam") == id(server_optimizer={"name": "Adam", "tau": 1e-3}) != id()
    assert id(dp={"clip": 1, "noise": 1}) == id(**{"dp.clip": 1.0, "dp.noise": 1, "dp.delta": 1e-5})
    assert Cell.of({"preset": "xmam", "optimizer": "adam"}).settings.momentum == 0
