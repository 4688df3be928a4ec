"""FedGraM's code keeps each client's buffers, and attacks and aggregates whole state dicts."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fl
from fl.settings import registry
from fl.store.identity import Cell
from tests.cheap import cheap
from tests.engine.textbook import Textbook, as_state, assert_moved_alike, run, vector
from tests.gpu.cells import KERNELS


@pytest.fixture
def cell(tiny):
    return {**tiny, "model": "resnet8", "protocol": "authors", "lr": 0.01, "rounds": 4, "seed": 1}


def min_sum(updates):
    """By bisection, as the code does it."""
    mean = updates.mean(0)
    bound, p = torch.cdist(updates, updates).square().sum(1).min(), -mean.sign()
    low, high = 0.0, 20.0
    for _ in range(50):
        middle = (low + high) / 2
        fits = (updates - mean - middle * p).square().sum() <= bound
        low, high = (middle, high) if fits else (low, middle)
    return mean + low * p


ATTACKS = {"min_sum": min_sum, "lie": lambda updates: updates.mean(0) - 0.7 * updates.std(0)}


def gram_score(book, state):
    model, seen = book.loaded(state).eval(), []
    model.head.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    with torch.no_grad():
        model(book.federation.auxiliary[0])
    unit = F.normalize(seen[0].double())
    return (unit @ unit.T).norm().nan_to_num(torch.inf)


def plain_loop(settings):
    book, defense = Textbook(settings), settings["defense"]
    server, parameters = book.state(), [name for name, _ in book.model.named_parameters()]
    own = [book.state() for _ in range(book.settings.clients)]
    for drawn in book.rounds():
        own = [state | {name: server[name] for name in parameters} for state in own]
        for client, attacks, schedule in drawn:
            if not attacks:
                own[client] = book.train(own[client], schedule)
        if attackers := [client for client, attacks, _ in drawn if attacks]:
            first = vector(own[attackers[0]])
            benign = torch.stack([vector(own[c]) - first for c, attacks, _ in drawn if not attacks])
            for client in attackers:
                own[client] = as_state(first + ATTACKS[settings["attack"]](benign), server)
        states = [own[client] for client, *_ in drawn]
        if defense == "fedgram":
            states = sorted(states, key=lambda state: gram_score(book, state))[:6]
        updates = torch.stack([vector(state) - vector(server) for state in states])
        if defense == "norm_bound":
            lengths = updates.norm(dim=1, keepdim=True)
            updates = updates * (1.7 * lengths.median() / lengths).clamp(max=1)
        server = as_state(vector(server) + updates.mean(0), server)
    return server, book.state()


@pytest.mark.parametrize("engine", ["looped", "stacked"])
@pytest.mark.parametrize(
    ("attack", "defense"), [("min_sum", "fedavg"), ("lie", "fedgram"), ("lie", "norm_bound")]
)
def test_it_is_the_plain_loop_over_state_dicts(cell, attack, defense, engine, device):
    settings = {**cell, "attack": attack, "defense": defense, "engine": engine}
    _, got = run({**settings, "device": device, "precision": "fp32", "kernels": KERNELS})
    want, first = plain_loop(settings)
    # Usually they agree to 1e-5, but rounding can flip a ReLU or one of MinSum's signs.
    assert_moved_alike(got, want, first, 0.05)
    assert got["bn.num_batches_tracked"] == want["bn.num_batches_tracked"] > 0


def smooth_batch_norm(shape, classes):
    """It has no ReLU, which rounding can flip. So two implementations agree to about 1e-6."""
    model = nn.Sequential()
    for channels in (1, 8):
        model.extend([nn.Conv2d(channels, 8, 3, bias=False), nn.BatchNorm2d(8), nn.Tanh()])
    model.stackable = True
    return model.extend([nn.Flatten(), nn.Linear(128, classes)])


@pytest.mark.parametrize("engine", ["looped", "stacked"])
def test_own_buffers_alone_change_only_the_statistics(cell, engine):
    fl.register_model("smooth_batch_norm")(smooth_batch_norm)
    cell |= {"model": "smooth_batch_norm"}
    settings = {**cell, "protocol": "standard", "client_buffers": "own", "engine": engine}
    book = Textbook(settings)
    server, parameters = book.state(), [name for name, _ in book.model.named_parameters()]
    own = [book.state() for _ in range(12)]
    for drawn in book.rounds():
        for client, _, schedule in drawn:
            own[client] = book.train(own[client] | {n: server[n] for n in parameters}, schedule)
        server = as_state(torch.stack([vector(own[c]) for c, *_ in drawn]).mean(0), server)
    assert_moved_alike(run(settings)[1], server, book.state(), 1e-4)


def test_the_whole_vector_alone_changes_nothing_for_a_mean(cell):
    plain = {**cell, "protocol": "standard"}
    first = Textbook(plain).state()
    assert_moved_alike(run({**plain, "update_vector": "state_dict"})[1], run(plain)[1], first)


@pytest.mark.parametrize(
    "change",
    [
        {"attack": "min_sum", "defense": "fedgram", "engine": "looped"},
        {"attack": "fang", "defense": "fltrust", "record": ["slous", "client_accuracy"]},
    ],
)
def test_it_resumes_exactly(cell, change, tmp_path, stop, assert_ends_as_unbroken):
    stop({**cell, **change}, tmp_path, after=2)
    assert_ends_as_unbroken({**cell, **change}, tmp_path)


def test_a_negative_variance_does_not_end_the_run(cell):
    result = fl.run(**cell, attack={"name": "lie", "z": 1e4}, attackers="count", attack_start=3)
    assert result.status == "done" and result.rounds.loss.isna().tolist() == [0, 0, 1, 1]
    assert result.metrics["final_accuracy"] == 0
    assert any("negative BatchNorm variance" in line for line in result.remarks)


def test_the_protocol_is_only_a_preset(tiny):
    def id(**settings):
        return Cell.of({**tiny, **settings}).id

    spelled_out = {"client_buffers": "own", "update_vector": "state_dict"}
    assert id(model="resnet8", protocol="authors") == id(model="resnet8", **spelled_out)
    assert id(model="resnet8", protocol="authors") != id(model="resnet8")
    assert id(model="mlp", protocol="authors") == id(model="mlp")


def test_false_statistics_arrive_within_the_vector(cell):
    settings = {**cell, "attack": "bn_poison", "attackers": "count", "rounds": 1}
    apart = run({**settings, "protocol": "standard"})[1]
    assert_moved_alike(run(settings)[1], apart, Textbook(settings).state())


def methods(role):
    given = {"semantic": {"indices": [0, 1], "test_indices": [3]}, "adaptive": {"queries": 4}}
    found = [
        e for e in registry.entries(role) if not e.plugin and e.name not in ("chain", "edge_case")
    ]
    whole = [e for e in found if role == "attack" or e.value.kind == "reduce"]
    return [{role: cheap(e.name) | given.get(e.name, {})} for e in whole]


def test_every_method_takes_whole_state_dicts(cell):
    small = {"clients": 8, "rounds": 2, "local_steps": 1, "batch_size": 16, "eval_every": 2}
    for method in methods("attack") + methods("defense"):
        everyone = method.get("defense", {}).get("name") == "fldetector"
        result = fl.run(**cell | small | method, client_dropout=0 if everyone else 0.1)
        assert result.status == "done" and not result.rounds.non_finite.any(), method
