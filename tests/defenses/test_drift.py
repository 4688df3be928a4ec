"""The stage drift_filter, and the whitening that it uses."""

import copy

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from torch import nn

import fl
from fl.defenses import numerics
from fl.defenses.drift import folded, remembered
from fl.defenses.whitening import Whitening
from fl.models.network import Network, WholeNetwork


def root(samples):
    moment = samples.T @ samples
    damped = np.eye(len(moment)) + moment / (0.1 * np.diag(moment).mean())
    return fractional_matrix_power(damped, -0.5).real


def errors(logits, y):
    classes = logits.shape[1]
    return logits.softmax(1).double().numpy() - (0.9 * np.eye(classes)[y] + 0.1 / classes)


def whitening_of(model, x, y, whole=False):
    network = Network(model, input_shape=tuple(x.shape[1:]), classes=3)
    stats = network.stats()
    if whole:
        network, stats = WholeNetwork(network), stats[:0]
    return network, Whitening.of(network, network.weights(), stats, x, y)


def scaled(whitening, whitened):
    return whitened * whitening.scales(whitening.lengths(whitened), whitened[0])


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("examples", [4, 30])
def test_a_linear_layer_follows_the_kronecker_formula(examples):
    model, x, y = nn.Linear(6, 3), torch.randn(examples, 6), torch.arange(examples) % 3
    _, whitening = whitening_of(model, x, y)
    update = torch.randn(1, 21)
    matrix = np.c_[update[0, :18].view(3, 6), update[0, 18:]]
    expected = root(errors(model(x), y)) @ matrix @ root(np.c_[x, np.ones(examples)])
    found = whitening.applied(update)[0].numpy()
    assert np.c_[found[:18].reshape(3, 6), found[18:]] == approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [{"padding": 1}, {"stride": 2}, {"dilation": 2, "padding": 2}])
def test_a_convolution_is_whitened_by_its_patches(shape):
    layer = nn.Conv2d(2, 3, 3, bias=False, **shape)
    model = nn.Sequential(layer, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x, y = torch.randn(9, 2, 5, 5), torch.arange(9) % 3
    patches = nn.functional.unfold(x, 3, **shape).mT.flatten(0, 1).double().numpy()
    update = torch.randn(1, 54)
    expected = root(errors(model(x), y)) @ update.view(3, 18).numpy() @ root(patches)
    found = whitening_of(model, x, y)[1].applied(update)
    assert found.view(3, 18).numpy() == approx(expected, abs=1e-5)


@pytest.mark.parametrize("whole", [False, True])
def test_whitening_can_be_undone_and_each_block_gets_the_median_length_one(whole):
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.BatchNorm2d(4)),
        *(nn.Conv2d(4, 4, 3, groups=2), nn.Flatten(), nn.Linear(64, 3)),
    )
    network, whitening = whitening_of(model, torch.rand(30, 1, 8, 8), torch.arange(30) % 3, whole)
    rows = torch.randn(5, network.size)
    whitened = whitening.applied(rows)
    torch.testing.assert_close(whitening.applied(whitened, 0.5), rows, atol=1e-4, rtol=0)
    first, others, last, statistics = scaled(whitening, whitened).tensor_split(
        [40, 40 + 8 + 76, 124 + 195], 1
    )
    assert [float(block.norm(dim=1).median()) for block in (first, others, last)] == approx([1] * 3)
    assert torch.equal(whitened[:, 40:124], rows[:, 40:124]) and not statistics.any()


def test_a_sketch_keeps_the_cosines_of_long_vectors():
    rows = nn.functional.normalize(torch.rand(8, 50_000) + torch.randn(8, 50_000) * 0.5)
    small = folded(rows * torch.randn(50_000).sign())
    assert (small @ small.T - rows @ rows.T).abs().max() < 4 * (2 / 1024) ** 0.5


def test_a_drift_follows_its_client_and_decays_while_it_is_away():
    memory = {}
    remembered(memory, torch.tensor([7, 3]), torch.tensor([[1.0], [2.0]]).double(), 0.5)
    remembered(memory, torch.tensor([3]), torch.tensor([[4.0]]).double(), 0.5)
    drifts = remembered(
        memory, torch.tensor([9, 3, 7]), torch.tensor([[5.0], [0], [8]]).double(), 0.5
    )
    assert drifts[:, 0].tolist() == approx([5, 2.5 / (21 / 16) ** 0.5, 8.25 / (17 / 16) ** 0.5])
    for _ in range(11):
        remembered(memory, torch.tensor([9]), torch.ones(1, 1).double(), 0.5)
    assert memory["clients"] == [9] and len(memory["sums"]) == 1


@pytest.mark.parametrize("block", [2**20, 200])
def test_the_weights_follow_their_formula_over_rounds(bench, block, monkeypatch):
    """The model has fewer parameters than the sketch has sums, so the sketch is exact."""
    monkeypatch.setattr(numerics, "_CPU_BLOCK", block)
    server, total, n = bench.server(11), 0, 11
    whitening = Whitening.of(bench.network, server.weights, server.stats, bench.x, bench.y)
    for t in range(3):
        rows = bench.rows(seed=t)
        rows[:3] += torch.cos(torch.arange(bench.size) * 2.0) * 0.2
        whitened = whitening.applied(rows)
        total = 0.9 * total + scaled(whitening, whitened).double().numpy()
        drifts, centre = total / sum(0.81**k for k in range(t + 1)) ** 0.5, 0
        for _ in range(4):
            centre = np.average(drifts, 0, 1 / np.linalg.norm(drifts - centre, axis=1))
        r = np.linalg.norm(drifts - centre, axis=1)
        cosines = 1 - cdist(drifts - centre, drifts - centre, "cosine") - 2 * np.eye(n)
        crowds = np.sort(cosines)[:, -2:].mean(1).clip(1e-3)
        weights = np.minimum(1, 1.2 * np.sort(r)[6] / r) ** 3
        weights *= np.minimum(1, np.median(crowds) / crowds) ** 2
        out = bench.run("drift_filter+fedavg", rows, server=server)
        assert out.scores.numpy() == approx(r, rel=1e-4)
        assert out.shares.numpy() == approx(weights / weights.sum(), rel=1e-3)
    assert out.shares[:3].max() < out.shares[3:].min()


def test_a_steady_push_that_one_round_hides_shows_over_the_rounds(make_bench):
    """A push of 0.4 times the noise lengthens one update by 8%, and a drift of 20 rounds by 85%."""
    bench = make_bench(64)
    push, server, excess = torch.randn(bench.size) * 0.04, bench.server(15), []
    for t in range(20):
        rows = bench.rows(15, seed=1 + t) - bench.direction
        rows[0] += push
        scores = bench.run("drift_filter+fedavg", rows, server=server).scores
        excess.append(float(scores[0] / scores.median()))
    assert [excess[0], excess[-1]] == approx([1.08, 1.85], rel=0.15)


def test_it_runs_under_inference_mode_and_leaves_the_model_alone(bench):
    model = copy.deepcopy(bench.model)
    with torch.inference_mode():
        given = {"model": model, "auxiliary": (bench.x.clone(), bench.y.clone()), "state": {}}
        out = fl.aggregate("drift_filter+fedavg", bench.rows(), **given)
    assert out.scores.isfinite().all() and model.training
    assert all(p.grad is None for p in model.parameters())
    assert not any(layer._forward_hooks for layer in model.modules())


def test_two_thirds_is_the_norm_that_a_third_exceed():
    clip = [{"name": "clip", "bound": "two_thirds"}, "fedavg"]
    out = fl.aggregate(clip, [[1.0], [2], [3], [4], [5], [1e9], [1e9]])
    assert out.update == approx([25 / 7])
