"""FoolsGold, Multi-Metrics, LASA, CAF, DeepSight and weak DP, against their formulas."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance
from torch import nn

import fl

seeds = given(seed=st.integers(0, 10_000))


def test_foolsgold_worked_example():
    # Clients 0 and 1 are sybils. Client 2 has the cosine 0.6 with them, which the pardon lowers to
    # 0.36, and client 3 resembles nobody. So a is 0, 0, 0.64, 1 before the logit.
    rows = np.array([[1.0, 0, 0], [2, 0, 0], [3, 4, 0], [0, 0, 8]])
    out = fl.aggregate("foolsgold", rows, features="all", state={})
    assert out.scores == pytest.approx([1, 1, 0.36, 0])
    assert out.kept.tolist() == [False, False, True, True]
    assert out.update == pytest.approx((rows[2] + rows[3]) / 4)  # ln(0.64/0.36) + 0.5 exceeds 1.

    rows[2] = [4, 3, 0]  # Now a is 1 − 0.8², whose logit is below −0.5.
    assert not fl.aggregate("foolsgold", rows, features="all", state={}).kept[2]
    rows[2] = [1, 1, 0]  # And now 0.5, whose logit is 0.
    out = fl.aggregate("foolsgold", rows, features="all", state={})
    assert out.update == pytest.approx((0.5 * rows[2] + rows[3]) / 4)


def test_foolsgold_sums_each_clients_history_under_its_id():
    state = {}
    fl.aggregate("foolsgold", [[9.0, 0, 0], [0, 9, 0], [0, 0, 1]], state=state, clients=[7, 8, 5])
    out = fl.aggregate(
        "foolsgold", [[0, 0, 1], [9, 0, 0], [0, 9, 0]], state=state, clients=[3, 8, 7]
    )
    assert out.kept.tolist() == [True, False, False]  # Both sums are (9, 9, 0).
    assert "no model" in out.notes[0]


def test_foolsgold_reads_only_the_last_weight_matrix(bench):
    rows = torch.randn(5, bench.size, generator=torch.Generator().manual_seed(0))
    head = slice(bench.size - 27, bench.size - 3)
    rows[1, head] = rows[0, head]
    assert bench.run("foolsgold", rows).kept[:2].tolist() == [False, False]
    assert bench.run({"name": "foolsgold", "features": "all"}, rows).kept[:2].any()


@seeds
def test_multi_metrics_is_a_mahalanobis_distance_of_whole_models(seed):
    rng, model = np.random.default_rng(seed), nn.Linear(6, 3).double()
    start = rng.normal(size=21)
    nn.utils.vector_to_parameters(torch.tensor(start), model.parameters())
    rows, sizes = (
        rng.normal(size=(10, 21)) * rng.uniform(0.01, 0.1, (10, 1)),
        rng.integers(1, 9, 10),
    )
    models = start + rows
    lengths = np.linalg.norm(models, axis=1, keepdims=True)
    features = np.stack(
        [
            (distance.cdist(models, models, "cosine") ** 2).sum(1),
            distance.cdist(models, models, "cityblock").sum(1),
            distance.cdist(lengths, lengths).sum(1),
        ],
        axis=1,
    )
    inverse = np.linalg.inv(np.cov(features.T))
    scores = np.array([distance.mahalanobis(t, np.zeros(3), inverse) ** 2 for t in features])
    kept = scores.argsort()[:3]

    out = fl.aggregate("multi_metrics", rows, model=model, sizes=sizes)
    np.testing.assert_allclose(out.scores, scores, rtol=1e-6)
    np.testing.assert_allclose(out.update, np.average(rows[kept], 0, sizes[kept]), atol=1e-12)


def test_multi_metrics_needs_four_updates():
    with pytest.raises(fl.InputError, match="at least 4"):
        fl.aggregate("multi_metrics", np.ones((3, 2)), model=nn.Linear(1, 1))


@seeds
def test_lasa_follows_its_steps(seed):
    model = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3))
    spans = np.split(np.arange(43), [20, 25, 40])
    matrices, rng = np.concatenate([spans[0], spans[2]]), np.random.default_rng(seed)
    rows = rng.normal(size=(8, 43)) * rng.uniform(0.5, 2, (8, 1))

    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    sparse = rows * np.minimum(1, np.sort(lengths[:, 0])[3] / lengths)
    for row in sparse:  # floor(0.7 · 35) is 24, and the 24th largest goes too.
        row[matrices[np.argsort(-abs(row[matrices]))[23:]]] = 0
    expected, misses = [], np.zeros(8)
    for span in spans:
        layer = sparse[:, span]
        measures = np.linalg.norm(layer, axis=1), np.sign(layer).sum(1) / (layer != 0).sum(1)
        usual = np.all([abs(x - np.median(x)) / x.std() < 0.9 for x in measures], axis=0)
        usual |= not usual.any()
        expected.append(layer[usual].mean(0))
        misses += ~usual

    out = fl.aggregate("lasa", rows, model=model, norm_radius=0.9, sign_radius=0.9)
    np.testing.assert_allclose(out.update, np.concatenate(expected), atol=1e-12)
    np.testing.assert_array_equal(out.scores, misses / 4)


def test_a_zero_tensor_does_not_turn_lasa_off():
    rows = np.array([[1.0, 1]] * 5 + [[-1, -1], [0, 0]])
    out = fl.aggregate("lasa", rows, model=nn.Linear(2, 1, bias=False), sparsity=0)
    assert out.update.tolist() == [1, 1]


@seeds
def test_caf_agrees_with_the_covariance_matrix_itself(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(11, 5)) * rng.uniform(0.5, 3, (11, 1)) + 100
    c, found = np.ones(11), []
    while c.sum() > 11 - 2 * 3:
        mean = np.average(rows, 0, c)
        values, vectors = np.linalg.eigh(np.cov(rows.T, aweights=c, ddof=0))
        found.append((values[-1], mean))
        tau = ((rows - mean) @ vectors[:, -1]) ** 2
        c = c * (1 - tau / tau[c > 0].max())
    _, expected = min(found, key=lambda pair: pair[0])
    np.testing.assert_allclose(fl.aggregate("caf", rows, f=3).update, expected, atol=1e-9)


def test_caf_worked_example():
    # About the mean 2, τ is 9, 4, 1, 4, 64. The second pass ends the search, with less variance.
    out = fl.aggregate("caf", [[-1.0], [0], [1], [0], [10]], f=1)
    weights = np.array([55, 60, 63, 60, 0])
    assert out.weights == pytest.approx(weights / weights.sum())
    assert out.update == pytest.approx([8 / 238])
    assert fl.aggregate("caf", [[1.0], [2], [9]], f=0).update == pytest.approx([4])


def test_weak_dp_is_the_clipped_mean_with_noise():
    rows = np.zeros((2, 40_000))
    rows[:, 0] = 1, 100
    update = fl.aggregate("weak_dp", rows, bound=2, sigma=0.025).update
    assert update[0] == pytest.approx(1.5, abs=0.1)
    assert update[1:].std() == pytest.approx(0.025, rel=0.02)


def _deepsight_round(narrow):
    """Ten clients that move all ten classes, and six that move `narrow` of them."""
    rng = np.random.default_rng(0)
    weight, bias = rng.uniform(0.09, 0.11, (16, 10, 4)), rng.uniform(0.09, 0.11, (16, 10))
    for client, classes in enumerate(narrow, 10):
        weight[client, 0] *= 6
        bias[client, 0] *= 6
        weight[client, 1:classes] *= 2.2
    return np.concatenate([weight.reshape(16, -1), bias], 1)


@pytest.mark.parametrize(("suspects", "rejected"), [(6, True), (2, True), (1, False)])
def test_deepsight_rejects_a_cluster_with_a_third_of_suspects(suspects, rejected):
    # Class 0 has 6 times the usual energy. The others have 1 or 1.96 times, and count from 1.9.
    rows = _deepsight_round([1] * suspects + [10] * (6 - suspects))
    out = fl.aggregate("deepsight", rows, model=nn.Linear(4, 10), samples=300)
    assert out.scores[:10].tolist() == [-10] * 10
    assert out.scores[10 : 10 + suspects].tolist() == [-1] * suspects
    assert out.kept.tolist() == [True] * 10 + [not rejected] * 6
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    clipped = rows * np.minimum(1, np.median(lengths) / lengths)
    np.testing.assert_allclose(out.update, clipped[out.kept].mean(0), atol=1e-12)


def test_deepsight_judges_clients_alone_where_there_is_no_cluster():
    out = fl.aggregate("deepsight", _deepsight_round([1])[7:11], model=nn.Linear(4, 10), samples=9)
    assert out.kept.tolist() == [True, True, True, False]


def test_deepsights_ddif_is_the_ratio_of_the_softmax_outputs(bench):
    from fl.defenses.deepsight import DeepSight
    from fl.defenses.updates import Updates

    weights, rows = torch.zeros(bench.size), torch.zeros(1, bench.size)
    rows[0, -1] = math.log(4)  # From 1/3 each to 1/6, 1/6, 4/6, whatever the input.
    updates = Updates.of(rows, bench.network.stats()[None])
    ddifs = DeepSight(samples=260)._ddifs(updates, bench.server(1, weights=weights))
    np.testing.assert_allclose(ddifs, [[0.5, 0.5, 2]], rtol=1e-6)


def test_a_head_that_cannot_be_read_is_refused():
    with pytest.raises(fl.InputError, match="trains none"):
        fl.aggregate("deepsight", np.ones((5, 8)), model=nn.Linear(4, 2, bias=False))
    model = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 2).requires_grad_(False))
    with pytest.raises(fl.InputError, match="does not train one"):
        fl.aggregate("foolsgold", np.ones((5, 10)), model=model)
