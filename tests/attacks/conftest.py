from dataclasses import replace

import numpy as np
import pytest
import torch

from fl.attacks.base import ClientUpdates, DataView, UpdatesView, View
from fl.attacks.workshop import Data
from fl.data.examples import Dataset, Examples
from fl.defenses.apply import defend
from fl.defenses.base import Server, ServerData
from fl.models.network import Network
from fl.settings import registry
from fl.settings.method import Context


def _attack(name, context=None, **given):
    return registry.build("attack", {"name": name, **given}, Context(n=10, **(context or {})))


def _module(seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        nn = torch.nn
        return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))


def _network():
    return Network(_module(0), input_shape=(4,), rebuild=_module)


def _view(weights=None, *, network=None, n=10, round=1, memory=None, seed=0):
    weights = network.weights() if weights is None else torch.as_tensor(weights).float()
    stats = network.stats() if network else torch.zeros(0)
    rng = np.random.default_rng([seed, round])
    return View(round, n, network, weights, stats, rng, seed, {} if memory is None else memory)


class Affine:
    """A workshop whose logits are the inputs times the first 12 parameters."""

    clients, everyone, classes, lr = [0], [0], 3, 0.1

    def __init__(self, weights, stats=None):
        self.weights, self.stats = weights, stats
        self.x = torch.randn(30, 4, generator=torch.Generator().manual_seed(1))

    def examples(self, *clients, most=None):
        return Data(self.x, self.logits(self.x).argmax(1))

    def poisoned(self, client):
        return [Data(self.x + 1, torch.zeros(30).long()), self.examples()]

    def prepared(self, x):
        return x

    def train(self, data):
        return ClientUpdates(0.01 * self.weights.flip(0)[None], self.stats[None])

    def logits(self, x, model=None):
        return x @ (self.weights + (0 if model is None else model.rows[0]))[:12].view(4, 3)


class Round:
    """The engine's side of `rewrite`, around given updates."""

    def __init__(self, known, own=1, *, network=None, defense="fedavg", **view):
        known = torch.as_tensor(known).float()
        own = torch.ones(own, known.shape[1]) if isinstance(own, int) else torch.as_tensor(own)
        n = len(known) + len(own)
        weights = view.pop("weights", None if network else torch.zeros(known.shape[1]))
        self.view = _view(weights, network=network, n=n, **view)
        self.view = replace(self.view, workshop=Affine(self.view.weights, self.view.stats))
        stats = self.view.stats + torch.linspace(0, 0.1, n)[:, None]
        self.known, self.own = (
            ClientUpdates(known, stats[len(own) :]),
            ClientUpdates(own.float(), stats[: len(own)]),
        )
        self.defense = registry.build("defense", defense, Context(n=max(n, 3)))
        self.queries = 0
        probes = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
        self.server = Server(
            round=self.view.round,
            clients=torch.arange(n),
            sizes=torch.ones(n),
            weights=self.view.weights,
            stats=self.view.stats,
            rng=np.random.default_rng(0),
            network=network,
            data=ServerData(auxiliary=(probes, torch.arange(3))),
            train=lambda _: known.mean(0).nan_to_num() if len(known) else own[0].float(),
        )

    def simulate(self, sent, defense=None):
        self.queries += 1
        rows, stats = (
            torch.cat([known, ours.expand_as(own)])
            for known, ours, own in zip(self.known, sent, self.own, strict=True)
        )
        ours = torch.arange(len(rows)) >= len(self.known.rows)
        server = replace(self.server, memory={}, malicious=ours)
        return defend(defense or self.defense, rows, stats, server), ours

    def sent(self, attack):
        attack.observe(self.view)
        ids = torch.arange(len(self.known.rows))
        trained = UpdatesView(self.own, self.known, True, self.simulate, self.server.update, ids)
        return attack.rewrite(trained, self.view)


def _images(count, side=32, channels=3, classes=10, seed=0):
    """No pixel is white, so that a stamp shows."""
    x = np.random.default_rng(seed).integers(1, 200, (count, side, side, channels), np.uint8)
    return Examples(x, np.arange(count) % classes)


def _dataset(side=32, channels=3, classes=10, seed=0):
    train, test = (_images(n, side, channels, classes, seed + n) for n in (200, 50))
    return Dataset("made", train, test, tuple(map(str, range(classes))), "digest")


def _data_view(extra=None, seed=0, **data):
    return DataView(_dataset(**data), extra or {}, np.arange(100, 200), seed)


@pytest.fixture(scope="session")
def attack():
    return _attack


@pytest.fixture(scope="session")
def round_of():
    return Round


@pytest.fixture(scope="session")
def view_of():
    return _view


@pytest.fixture(scope="session")
def data_view_of():
    return _data_view


@pytest.fixture(scope="session")
def dataset_of():
    return _dataset


@pytest.fixture(scope="session")
def network():
    """63 parameters, of which the last 21 are the head, and 12 BatchNorm statistics."""
    return _network()


@pytest.fixture(scope="session")
def cloud():
    """Updates that share a direction, as honest ones do."""

    def make(k, d=63, seed=0, scale=0.01):
        generator = torch.Generator().manual_seed(seed)
        centre = torch.randn(d, generator=generator)
        return scale * (centre + torch.randn(k, d, generator=generator))

    return make
