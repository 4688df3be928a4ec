"""A fast path that fails its check gives way to the next, and the result says so."""

import json
from contextlib import nullcontext

import pytest
import torch

import fl
from fl.cli.doctor import command as doctor
from fl.launch.doctor import machine
from fl.models.kernels.trial import compare
from fl.models.training import stacked

pytest.importorskip("triton")
from fl.models.kernels import conv, inference, norm

pytestmark = pytest.mark.cuda

GROUPED, FUSED, FOLDED = conv.grouped, norm.fused, inference.folded


@pytest.fixture
def cell(small):
    few = {"clients": 2, "per_round": 2, "malicious": 0, "rounds": 1, "local_steps": 1}
    return small | few | {"attack": "none", "defense": "fedavg"}


def environment(folder):
    return json.loads((folder / "result.json").read_text())["environment"]


def wrong_for_the_last_client(*given):
    y = GROUPED(*given)
    return torch.cat([y[:, :-16], 1.1 * y[:, -16:]], 1)


def wrong_gradient(*given):
    y = GROUPED(*given)
    return 2 * y - y.detach()


def still_statistics(x, shortcut, weight, bias, mean, variance, *options):
    return FUSED(x, shortcut, weight, bias, mean.clone(), variance.clone(), *options)


@pytest.mark.parametrize(
    ("module", "name", "planted", "words"),
    [
        (conv, "grouped", lambda *given: GROUPED(*given) * torch.nan, "output is not finite"),
        (conv, "grouped", wrong_for_the_last_client, "output is off by"),
        (conv, "grouped", wrong_gradient, "gradient of weight is off by"),
        (conv, "grouped", lambda *_: 1 / 0, "ZeroDivisionError"),
        (norm, "fused", still_statistics, "mean is off by"),
    ],
)
def test_a_wrong_kernel_trains_nothing(cell, module, name, planted, words, tmp_path, monkeypatch):
    cell |= {"precision": "bf16"}
    plain = fl.run(**cell | {"kernels": False})
    monkeypatch.setattr(module, name, planted)
    got = fl.run(**cell | {"kernels": True}, out=tmp_path)
    assert got.weights_sha256 == plain.weights_sha256
    (remark,) = set(got.remarks) - set(plain.remarks)
    assert "GPU kernels failed" in remark and words in remark
    assert (environment(tmp_path)["kernels"], environment(tmp_path)["graph"]) == (False, True)


def test_a_cell_does_without_a_compiler(cell, monkeypatch):
    monkeypatch.setenv("CC", "absent-compiler")
    assert "no C compiler" in fl.run(**cell | {"precision": "bf16", "kernels": True}).remarks[-1]


def test_screening_must_be_true_float32(cell, tmp_path, monkeypatch):
    cell |= {"defense": "fedgram", "clients": 4, "per_round": 4}
    plain = fl.run(**cell | {"kernels": False})
    sound = fl.run(**cell | {"kernels": True}, out=tmp_path / "sound")
    assert environment(tmp_path / "sound")["screening_kernel"] and sound.remarks == plain.remarks
    monkeypatch.setattr(inference, "folded", lambda x, *rest: FOLDED(x.half().float(), *rest))
    got = fl.run(**cell | {"kernels": True}, out=tmp_path / "coarse")
    assert "screening kernel failed" in got.remarks[-1]
    assert not environment(tmp_path / "coarse")["screening_kernel"]
    assert got.weights_sha256 == sound.weights_sha256 == plain.weights_sha256


def test_a_graph_that_replays_wrongly_is_dropped(cell, tmp_path, monkeypatch):
    eager = fl.run(**cell | {"graph": False})
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
    got = fl.run(**cell, out=tmp_path)
    assert got.weights_sha256 == eager.weights_sha256 and not environment(tmp_path)["graph"]
    assert "a replayed step is off by 100" in got.remarks[-1]


READER = """
import torch
import fl

from fl.models.training.objectives import StackObjective

def loss(step):
    noise = torch.rand(1, device=step.logits.device)
    return step.logits.square().mean((1, 2)) * (1 + noise) / (1 + step.logits.max().abs().item())

@fl.register
class Reader(fl.Attack):
    '''Reads a value in its loss, which no graph can replay.'''
    name = "reader"

    def objective(self, view):
        return StackObjective(loss)
"""


@pytest.mark.parametrize("captures", [False, True], ids=["caught before", "capture fails"])
def test_a_step_that_cannot_be_captured_runs_eagerly(
    small, captures, tmp_path, monkeypatch, request
):
    if captures:  # A real card's allocator may not recover, and other tests share the process.
        request.getfixturevalue("card")
        monkeypatch.setattr(stacked, "without_syncs", nullcontext)
    (tmp_path / "reader.py").write_text(READER.replace("reader", f"reader{captures:d}"))
    cell = small | {"plugins": [*small["plugins"], tmp_path / "reader.py"]}
    cell |= {"attack": f"reader{captures:d}", "defense": "fedavg"}
    got = fl.run(**cell)
    assert got.weights_sha256 == fl.run(**cell | {"graph": False}).weights_sha256
    assert "CUDA graph failed" in got.remarks[-1]
    assert ("is capturing" if captures else "synchronizing") in got.remarks[-1]


def test_the_check_moves_no_random_stream():
    x, weight = torch.ones(2, 32, 4, 4, device="cuda"), torch.ones(2, 16, 16, 1, 1, device="cuda")
    before = torch.get_rng_state(), torch.cuda.get_rng_state()
    compare(lambda x, weight: x, lambda x, weight: x, x=x, weight=weight)
    assert torch.equal(before[0], torch.get_rng_state())
    assert torch.equal(before[1], torch.cuda.get_rng_state())


def test_the_doctor_checks_each_path(cell, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "_CELL", cell | {"defense": "fedgram", "kernels": True})
    monkeypatch.setattr(conv, "grouped", wrong_gradient)
    doctor()
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    for line in (["note", "kernels"], ["ok", "graph"], ["ok", "screening"], ["ok", "training"]):
        assert line in lines
