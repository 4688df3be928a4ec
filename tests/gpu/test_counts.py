"""What a warm cross-device round of FedGraM asks of the card, at its real shapes."""

from contextlib import contextmanager

import pytest
import torch

from fl.bench.workloads import CROSS_DEVICE, Bench
from fl.defenses import fedgram
from fl.engine.hardware import configured
from fl.engine.metrics.clock import PHASES, Clock
from fl.models.fast_paths import FastPath
from tests.gpu.cells import attack, simulate

pytestmark = pytest.mark.cuda

CUDA = torch.device("cuda", 0)


@pytest.fixture
def counts(card, monkeypatch):
    timed = Clock._phase

    @contextmanager
    def phase(clock, name):
        card.phase = name
        with timed(clock, name):
            yield

    monkeypatch.setattr(Clock, "_phase", phase)
    monkeypatch.setattr(card, "dry", True)
    monkeypatch.setattr(FastPath, "passes", lambda path, *_: path.on)  # Dry kernels give zeros.
    monkeypatch.setattr("fl.models.training.stacked._TRIAL_STEPS", 0)

    def of(**given):
        with configured(CUDA, 1):
            simulation = Bench(CUDA, 1).simulation(CROSS_DEVICE, device="cuda", **given)
            simulation.advance()
            card.counts.clear()
            simulation.advance()
        assert simulation.paths.graph.used and not simulation.state.diverged
        print(given, dict(card.counts))  # `pytest -s` shows the figures of docs/performance.md.
        return card.counts.copy()

    return of


def test_the_round(counts):
    full, half = counts(), counts(per_round=25, eval_every=99)
    assert sum(full[phase, "syncs"] for phase in PHASES) <= 4
    assert full["training", "replays"] == 5
    for phase in ("training", "attack", "defense"):
        assert full[phase, "launches"] == half[phase, "launches"]
    # ResNet-8's convolutions give three maps each of 16x32x32, 32x16x16 and 64x8x8, in bf16. With
    # BatchNorm apart, these are written twice and read twice or more.
    maps = 10_000 * 3 * (16 * 32 * 32 + 32 * 16 * 16 + 64 * 8 * 8) * 2
    assert 2 * maps < full["evaluation", "bytes"] < 3 * maps


def test_an_attacks_queries_reuse_the_honest_scores(small, monkeypatch):
    sizes, scores = [], fedgram.gram_scores

    def counted(network, weights, rows, stats, x):
        sizes.append(len(rows))
        return scores(network, weights, rows, stats, x)

    monkeypatch.setattr(fedgram, "gram_scores", counted)
    simulate(small | {"attack": attack("adaptive"), "defense": "fedgram", "rounds": 1})
    first, *queries, real = sizes
    assert first == real == 7 and len(queries) >= 3 and set(queries) == {2}
