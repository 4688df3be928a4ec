"""A model that trains in plain PyTorch gives the same result here, or is refused with a cure."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fl
from fl.engine.simulation import Simulation
from fl.settings import registry
from fl.settings.plugins import load_plugins
from fl.store.folder import CellFolder
from tests.engine.textbook import Textbook, as_state, assert_moved_alike, run, vector

PLUGIN = Path(__file__).with_name("unlike_models.py")
TRAINABLE = [
    *("headfirst", "view", "unused", "tuple", "named", "dict", "tied", "centring", "recurrent"),
    *("attention", "convhead", "spectral", "parametrized", "weight_normed", "cumulative", "lazy"),
    *("frozen_body", "frozen_head", "false_promise"),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")


@pytest.fixture(scope="module", autouse=True)
def unlike_models():
    load_plugins([PLUGIN])
    yield
    for name in [name for name in registry._entries["model"] if name.startswith("unlike")]:
        del registry._entries["model"][name]


@pytest.fixture
def cell(tiny):
    def settings(name, **more):
        return {**tiny, "plugins": PLUGIN, "model": f"unlike_{name}", "per_round": 4, **more}

    return settings


def logits(output):
    return (
        output["scores"]
        if isinstance(output, dict)
        else output[-1]
        if isinstance(output, tuple)
        else output
    )


def mean(states):
    return as_state(torch.stack([vector(state) for state in states]).mean(0), states[0])


def gram_score(book, state):
    model, seen = book.loaded(state).eval(), []
    head = model[-1] if isinstance(model, nn.Sequential) else model.head
    head.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(1)))
    with torch.no_grad():
        model(book.federation.auxiliary[0].clone(memory_format=torch.contiguous_format))
    unit = F.normalize(seen[-1].double())
    return float((unit @ unit.T).norm())


@pytest.mark.parametrize("name", TRAINABLE)
def test_cells_and_aggregate_match_textbook_fedavg(cell, name, tmp_path):
    settings = cell(name, rounds=3, weight_decay=0.01)
    book = Textbook(settings)
    first = state = book.state()
    auxiliary, scores = book.federation.auxiliary, []
    for drawn in book.rounds():
        states = [book.train(state, schedule, logits) for *_, schedule in drawn]
        given, before, state = {"model": book.loaded(state)}, state, mean(states)
        for more in ({}, {"auxiliary": auxiliary}):
            assert_moved_alike(
                fl.aggregate("fedavg", states, **given, **more).state_dict, state, before
            )
        scores.append([gram_score(book, one) for one in states])
        screened = fl.aggregate("fedgram", states, **given, auxiliary=auxiliary)
        np.testing.assert_allclose(screened.scores, scores[-1], rtol=1e-5)

    result, got = run(settings)
    assert_moved_alike(got, state, first)
    test = book.federation.test
    x = test.inputs(slice(None)).clone(memory_format=torch.contiguous_format)
    loss = F.cross_entropy(logits(book.loaded(state).eval()(x)), test.y).item()
    assert result.rounds.loss.iloc[-1] == pytest.approx(loss, rel=1e-4)
    assert result.remarks == []

    fl.run(**{**settings, "rounds": 1}, defense="fedgram", out=tmp_path)
    np.testing.assert_allclose(
        CellFolder(tmp_path).read_clients()["score"][0], scores[0], rtol=1e-5
    )


@pytest.mark.parametrize("name", ["view", "tied", "centring", "convhead", "lazy", "dict"])
def test_methods_that_use_the_model(cell, name):
    pairs = {"head_only": "xmam", "mpaf": "roni", "uniformity": "fltrust", "adaptive": "gauntlet"}
    for attack, defense in pairs.items():
        given = cell(name, attack=attack, defense=defense, attackers="count")
        once, again = fl.run(**given), fl.run(**given)
        assert once.status == "done" and once.weights_sha256 == again.weights_sha256


def test_an_mlp_that_views_colour_images(tiny, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(200, 4, 4, 4), dtype=np.uint8), np.arange(200) % 10
    np.savez(tmp_path / "colour.npz", train_x=x, train_y=y)
    settings = {
        **tiny,
        "plugins": PLUGIN,
        "model": "unlike_headfirst",
        "dataset": tmp_path / "colour.npz",
    }
    book = Textbook(settings)
    state = book.state()
    for drawn in book.rounds():
        state = mean([book.train(state, schedule) for *_, schedule in drawn])
    assert_moved_alike(run(settings)[1], state, book.state())


def test_head_only_rewrites_a_tied_head_and_nothing_else(cell):
    book = Textbook(cell("tied"))
    network = Simulation(book.settings, book.dataset, torch.device("cpu")).network
    assert torch.arange(network.size)[network.head].tolist() == list(range(170))
    assert fl.run(**cell("frozen_head", attack="adaptive")).status == "done"


def test_buffers_that_learn_survive_a_resume(cell, tmp_path, stop, assert_ends_as_unbroken):
    settings = cell("centring", rounds=4, attack="lie", defense="median")
    stop(settings, tmp_path, after=2)
    assert_ends_as_unbroken(settings, tmp_path)


@pytest.mark.parametrize(
    ("name", "more", "remark"),
    [
        ("softmax", {}, "ends in a Softmax"),
        ("sigmoid", {}, "ends in a Sigmoid"),
        ("frozen_body", {"defense": "fedgram"}, "all clients tie"),
    ],
)
def test_remarks_on_models(cell, name, more, remark, capsys):
    [line] = fl.run(**cell(name, **more)).remarks
    assert remark in line and line in capsys.readouterr().err


def test_a_buffer_that_would_be_lost_stops_the_cell(cell):
    with pytest.raises(fl.InputError, match="'largest' changed in training"):
        fl.run(**cell("late"))


@pytest.mark.parametrize(
    ("name", "more", "cure"),
    [
        ("functional", {"defense": "fedgram"}, "Let an nn.Linear"),
        ("functional", {"attack": "uniformity"}, "Let an nn.Linear"),
        ("moody", {}, "generator of its own"),
        ("twins", {}, "under the key 'logits'"),
        ("double", {}, r"model.float\(\)"),
        ("frozen", {}, "Unfreeze"),
        ("needslabels", {}, "cannot train: line"),
        ("frozen_head", {"attack": "head_only"}, "Unfreeze"),
        ("frozen_body", {"engine": "stacked"}, "frozen or tied.*engine=looped"),
        ("false_promise", {"engine": "stacked"}, "mixes channels"),
        ("cumulative", {"batch_size": 1}, "Raise batch_size"),
        ("spectral", {"attack": "bn_poison"}, "needs BatchNorm"),
    ],
)
def test_refusals_come_before_training(cell, name, more, cure, monkeypatch):
    monkeypatch.delattr(Simulation, "advance")
    with pytest.raises(fl.InputError, match=cure):
        fl.run(**cell(name, **more))


def test_a_model_with_no_embedding_trains_where_none_is_needed(cell):
    attack = {"name": "trigger", "mode": "smp"}
    assert fl.run(**cell("functional", attack=attack, defense="xmam")).status == "done"


def test_aggregate_works_in_inference_mode():
    model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 5)), nn.Tanh(), nn.Linear(5, 3))
    given = {"model": model, "auxiliary": (torch.randn(3, 4), torch.arange(3)), "seed": 0}
    rows = torch.randn(6, 43) / 10
    for defense in ("fedgram", "fltrust"):
        with torch.inference_mode():
            inside = fl.aggregate(defense, rows, **given).update
        assert torch.equal(inside, fl.aggregate(defense, rows, **given).update)


TF32 = """
import torch, fl
backends = torch.backends
model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Linear(5, 3))
def screen():
    fl.aggregate("fedgram", torch.ones(6, 43), model=model, auxiliary=(torch.eye(4)[:3], range(3)))
torch.set_float32_matmul_precision("medium")
screen()
assert torch.get_float32_matmul_precision() == "medium" and backends.cudnn.allow_tf32
from fl.models.precision import true_float32
with true_float32(), backends.cudnn.flags(enabled=False):  # Which reads the older switch.
    assert torch.get_float32_matmul_precision() == "highest"
torch.set_float32_matmul_precision("highest")
backends.cuda.matmul.fp32_precision = "tf32"
screen()
assert backends.cuda.matmul.fp32_precision == backends.cudnn.conv.fp32_precision == "tf32"
backends.cudnn.rnn.fp32_precision = "ieee"
with true_float32():
    assert backends.cuda.matmul.fp32_precision == backends.cudnn.conv.fp32_precision == "ieee"
assert (backends.cudnn.conv.fp32_precision, backends.cudnn.rnn.fp32_precision) == ("tf32", "ieee")
"""


def test_aggregate_leaves_the_callers_precision_alone():
    subprocess.run([sys.executable, "-c", TF32], check=True)
