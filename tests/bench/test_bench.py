"""The benchmark runs and reports what it should. Its figures are never tested."""

import json
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from fl.bench import lora, methods, peer_rules, rounds, small, workloads
from fl.bench.suite import SECTIONS, run_sections
from fl.bench.textbook import Textbook
from fl.bench.workloads import DEMO, Bench
from fl.data.examples import Examples
from fl.models.kernels import cpu_norm

SMALL = {"per_round": 6, "local_steps": 1, "model": "mlp", "batch_size": 4}


@pytest.fixture
def small_images(monkeypatch):
    images = Examples(np.zeros((6000, 8, 8, 3), np.uint8), np.arange(6000) % 10)
    data = replace(workloads.random_images(), train=images, test=images.take(np.arange(20)))
    monkeypatch.setattr(workloads, "random_images", lambda: data)


def test_every_section_reports(tmp_path, monkeypatch, small_images):
    monkeypatch.setattr(methods, "SIZES", (("mlp", 12),))
    monkeypatch.setattr(peer_rules, "CLIENTS", (10,))
    monkeypatch.setattr(lora, "MINILM", {"hidden_size": 12, "num_hidden_layers": 1})
    run_sections([], "cpu", 1, 1, SMALL, tmp_path / "bench.json")
    report = json.loads((tmp_path / "bench.json").read_text())
    assert report["hardware"] and list(report["sections"]) == list(SECTIONS)
    rows = report["sections"]["cross_device"]
    assert rows["auto"]["speedup"] == pytest.approx(rows["baseline"]["ms"] / rows["auto"]["ms"])
    for name in ("lora", "lora_full") if find_spec("peft") else ():
        assert report["sections"][name]["shared pass"]["as"].startswith("stacked")
        assert report["sections"][name]["baseline"]["speedup"] == 1
    assert {"byzfl", "pfl"} <= rows.keys()
    assert {"fedgram", "xmam", "krum", "roni"} <= report["sections"]["screening"].keys()


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_a_round_is_timed_without_the_cpu_kernel_where_it_has_one(precision, small_images):
    settings = {**SMALL, "model": "resnet8", "engine": "looped", "precision": precision}
    rows = rounds.cross_device(Bench(torch.device("cpu"), 1, settings))
    assert ("no kernels" in rows) == (precision == "bf16" and not cpu_norm.fault())


def test_the_baseline_really_learns():
    torch.manual_seed(0)
    bench = Bench(torch.device("cpu"), 1, {"model": "mlp", "per_round": 6, "local_steps": 20})
    baseline = Textbook(bench.simulation(DEMO, beta="iid"))
    for _ in range(12):
        baseline.advance()
    assert (baseline.model(baseline.x).argmax(1) == baseline.y).float().mean() > 0.7


def test_the_bare_round_does_the_arithmetic_of_a_real_one():
    simulation = Bench(torch.device("cpu"), 1).simulation(small.SMALL)
    bare, before = small.BareRound(simulation), simulation.state.weights
    schedules = simulation.sampler.draw(1).schedules
    bare.advance(torch.from_numpy(np.stack([one.index for one in schedules], 1)))
    simulation.advance()
    step = torch.cat([tensor.flatten() for tensor in bare.tensors]) - before
    assert step.norm() > 1e-3
    torch.testing.assert_close(step, simulation.state.weights - before, atol=1e-6, rtol=1e-4)
