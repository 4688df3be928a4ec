"""Each expected value was worked out apart from the code."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import fl
from fl.defenses.fedgram import gram_norms
from fl.defenses.xmam import largest_cluster, project, slous
from fl.models.network import Network
from fl.settings import registry
from fl.settings.method import Context


def column(*values):
    return np.array(values, dtype=float)[:, None]


def linear(inputs, classes, bias):
    model = nn.Linear(inputs, classes)
    model.weight.data.zero_()
    model.bias.data = torch.tensor(bias)
    return model


@pytest.mark.parametrize(
    ("name", "parameters", "values", "expected"),
    [
        ("fedavg", {}, [1, 2, 6], 3),
        ("fedavg", {"weighted": True, "sizes": [1, 1, 2]}, [1, 2, 6], 3.75),
        ("trimmed_mean", {"f": 1}, [1, 2, 4, 9, 100], 5),
        ("median", {}, [1, 2, 4, 9, 100], 4),
        ("median", {}, [1, 2, 4, 9], 3),
        ("norm_bound", {}, [1, 2, 4, 9, 100], 4.12),
        ("norm_bound", {}, [1, 2, 4, 9], (1 + 2 + 3.4 + 3.4) / 4),
        ("ndc", {}, [1, 2, 4, 9, 100], 1.8),
        ("ndc", {"bound": "mean"}, [1, 2, 4, 9, 100], (16 + 23.2) / 5),
        ("krum", {"f": 1}, [0, 1, 2, 6, 7], 1),
        ("krum", {"f": 1}, [0, 1, 3, 7, 8], 1),
        ("multi_krum", {"f": 1}, [0, 1, 2, 6, 7], 2.25),
        ("bulyan", {"f": 1}, [0, 1, 3, 7, 12, 20, 100], 4 / 3),
        ("rfa", {"steps": 1}, [0, 1, 10], 2.42539),
        ("rfa", {}, [0, 1, 10], 1),
        ("rfa", {}, [10, 11, 12, 13, 1e30], 12),
        ("rfa", {"nu": 0.1}, [0, 0.01, 0.1], 0.03667),
        ("foundationfl", {"f": 1, "pick": "highest"}, [0, 1, 4, 6, 10], 3.8),
        ("foundationfl", {"f": 1}, [0, 1, 4, 6, 10], (0 + 0 + 1 + 4 + 6) / 5),
        ("foundationfl", {"rule": "median", "pick": "highest"}, [0, 1, 2, 6, 10], 6),
        ("rsa", {"rate": 3, "decay": 0.5}, [5, 0.1, -9, 0], 3 * 0.5 / 4),
        ([{"name": "nnm", "f": 1}, "fedavg"], {}, [0, 1, 10], (0.5 + 0.5 + 5.5) / 3),
        ([{"name": "arc", "f": 1}, "fedavg"], {}, [1, 2, 4, 9, -100], (16 - 9) / 5),
        ("centered_clipping", {"tau": 2}, [1, 3, -10], 1 / 3),
        ("centered_clipping", {}, [1, 3, -10], 1 / 3),
        ("dnc", {"f": 1}, [0, 1, 2, 3, 14], 1.5),
    ],
)
def test_scalar_updates(name, parameters, values, expected):
    update = fl.aggregate(name, column(*values), state={}, **parameters).update
    assert update == approx([expected], abs=1e-4)


def test_scores_and_verdicts():
    assert fl.aggregate("krum", column(0, 1, 2, 6, 7), f=1).scores == approx([5, 2, 5, 17, 26])
    assert fl.aggregate("foundationfl", column(0, 1, 4, 6, 10)).scores == approx([0, 1, 4, 4, 0])
    assert fl.aggregate("dnc", column(0, 1, 2, 3, 14)).scores == approx([16, 9, 4, 1, 100])
    bulyan = fl.aggregate("bulyan", column(0, 1, 3, 7, 12, 20, 100), f=1)
    assert bulyan.kept.tolist() == [True] * 5 + [False] * 2


def test_dnc_scores_are_projections_on_the_top_singular_vector():
    rows = np.random.default_rng(0).normal(size=(9, 20)) * 1e-20
    centred = rows - rows.mean(0)
    expected = (centred @ np.linalg.svd(centred)[2][0]) ** 2
    np.testing.assert_allclose(fl.aggregate("dnc", rows, f=2).scores, expected)


def test_rlr():
    assert fl.aggregate("rlr", [[1, 1], [2, -1], [3, 3]], theta=2).update == approx([2, -1])


def test_fltrust():
    out = fl.aggregate("fltrust", [[2, 0], [3, 4], [-1, 0]], server_update=[1, 0])
    assert out.update == approx([0.85, 0.3])
    assert out.weights == approx([1 / 1.6, 0.6 / 1.6, 0])


def test_fltrust_as_in_the_fedgram_code():
    # The trusts are 1 / 0.5 and 0.6 / 5, and (0.5, 0) stays short.
    out = fl.aggregate(
        "fltrust", [[0.5, 0], [3, 4]], server_update=[1, 0], enlarge=False, divide_twice=True
    )
    assert out.update == approx([(2 * 0.5 + 0.12 * 0.6) / 2.12, 0.12 * 0.8 / 2.12])


def test_gram_norms():
    assert gram_norms(torch.eye(4)[None]).item() == approx(2)
    assert gram_norms(torch.full((1, 4, 3), 1e30)).item() == approx(4)
    assert gram_norms(torch.tensor([[[1.0, 0], [0, 2], [3, 3]]])).item() == approx(5**0.5)
    for bad in (0, 1e-20, torch.nan, torch.inf):
        assert gram_norms(torch.tensor([[[1.0, 0], [bad, 0]]])).item() == math.inf


def test_fedgram_scores_the_models_and_drops_the_collapsed_ones():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False))
    model[0].weight.data = torch.eye(2)
    # The encoders become I, all ones, 2I, zero, and [[1, 1], [0, 1]].
    bodies = [[0, 0, 0, 0], [0, 1, 1, 0], [1, 0, 0, 1], [-1, 0, 0, -1], [0, 1, 0, 0]]
    rows = [[*body, head, 0] for body, head in zip(bodies, [1, 50, 2, 50, 9], strict=True)]
    given = {"model": model, "auxiliary": (torch.eye(2), torch.arange(2)), "drop": 0.4}
    out = fl.aggregate("fedgram", rows, **given)
    assert out.scores == approx([2**0.5, 2, 2**0.5, math.inf, 3**0.5])
    assert out.kept.tolist() == [True, False, True, False, True]
    assert out.update[4] == approx(4)
    assert fl.aggregate("fedgram_trim", rows, f=1, **given).update[4] == approx(2)


def test_slou_of_a_bias_update_ignores_the_global_weights(bench):
    row = torch.zeros(1, bench.size)
    row[0, -3:] = torch.tensor([0.01, 0, -0.01])
    points = slous(bench.network, row, bench.network.stats())
    assert points.dtype == torch.float64
    assert points[0].tolist() == approx([0.33667, 0.33332, 0.33001], abs=1e-5)


def test_slou_probe_is_all_ones():
    network = Network(nn.Linear(2, 2, bias=False), input_shape=(2,))
    points = slous(network, torch.tensor([[1.0, 2, 0, 0]]), torch.zeros(0))
    assert points[0, 0].item() == approx(math.exp(3) / (math.exp(3) + 1))


def test_xmam_keeps_the_largest_cluster(bench):
    values = [0, 0.1, 0.25, 0.45, 0.7, 10, 10.1, 10.25]
    rows = torch.zeros(8, bench.size)
    rows[:, -1] = torch.tensor(values) * 1e-3
    out = bench.run("xmam", rows)
    assert out.kept.tolist() == [True] * 5 + [False] * 3
    assert out.update[-1].item() == approx(0.3e-3)


def test_xmam_projection_is_scikit_learns_pca():
    from sklearn.decomposition import PCA

    points = np.random.default_rng(0).normal(size=(12, 10))
    assert np.allclose(abs(project(points)), abs(PCA(3).fit_transform(points)))


def test_xmam_noise_wins_only_if_allowed():
    points = column(0, 0.1, 0.2, 0.3, 10, 10.1, 10.2, -100, 300, -900, 2700, -8100)
    assert largest_cluster(points).nonzero()[0].tolist() == [0, 1, 2, 3]
    assert largest_cluster(points, noise_can_win=True).nonzero()[0].tolist() == [7, 8, 9, 10, 11]


def test_flame_clips_to_the_median_of_all_norms():
    rows = [[1, 0], [2, 0], [9, 0], [0, 4], [-5, 0]]
    out = fl.aggregate("flame", rows, noise=0)
    assert out.kept.tolist() == [True] * 3 + [False] * 2
    assert out.update == approx([(1 + 2 + 4) / 3, 0])
    wide = np.pad(np.array(rows, dtype=float), ((0, 0), (0, 20_000)))
    assert fl.aggregate("flame", wide).update[2:].std() == approx(0.001 * 4, rel=0.03)


def test_crfl_clips_the_model_to_a_growing_ball():
    state, given = {}, {"model": linear(1, 1, [4.0]), "radius": 5, "growth": 2.5, "sigma": 0}
    rows = [[4, 2], [8, 6]]  # They lead to the model (6, 8).
    for expected in ([3, 0], [4.5, 2], [6, 4], [6, 4]):
        assert fl.aggregate("crfl", rows, state=state, **given).update == approx(expected)


def test_crfl_voters_are_noisy_copies_and_off_by_default():
    weights, rng = torch.ones(1000), np.random.default_rng(0)
    assert registry.build("defense", "crfl", Context(n=5)).voters(weights, rng) is None
    chain = registry.build("defense", ["clip", {"name": "crfl", "votes": 9}], Context(n=5))
    voters = chain.voters(weights, rng)
    assert voters.shape == (9, 1000)
    assert voters.mean().item() == approx(1, abs=1e-3)
    assert voters.std(0).mean().item() == approx(0.01, rel=0.1)


@pytest.mark.parametrize(
    ("biases", "scores", "kept"),
    [
        ([1, 1, -9], [0, 0, 1], [True, True, False]),
        ([1, 2, 3], [0, 0, 0], [False, True, True]),  # Only the loss tells them apart.
    ],
)
def test_roni(biases, scores, kept):
    rows = [[0, 0, bias, 0] for bias in biases]
    examples = (torch.zeros(4, 1), torch.zeros(4))
    out = fl.aggregate("roni", rows, model=linear(1, 2, [0.0, 0.0]), auxiliary=examples, f=1)
    assert out.scores == approx(scores)
    assert out.kept.tolist() == kept
    assert out.notes == ["the server holds 4 examples, not 100"]


def test_bucketing_trims_the_means_of_random_pairs():
    # Whatever the shuffle, three pairs have the means 0, 0, 6 or 0, 3, 3.
    rows = column(0, 0, 0, 0, 6, 6)
    results = {fl.aggregate("bucketing", rows, f=1, seed=seed).update[0] for seed in range(20)}
    assert results == {0, 3}
    assert fl.aggregate("buckets+fedavg", column(1, 2, 9)).update == approx([4])


def test_fedrola_discounts_lookalikes_and_remembers_them():
    model, state = nn.Linear(5, 1, bias=False), {}
    rows = np.eye(5)[[0, 0, 0, 1, 2, 3, 4]]
    first = fl.aggregate("fedrola", rows, model=model, state=state, clients=range(10, 17))
    assert first.scores.tolist() == [1, 1, 1, 0, 0, 0, 0]
    assert first.weights == approx([0, 0, 0, 0.25, 0.25, 0.25, 0.25])
    # Client 12 now behaves, and the newcomer 99 is a lookalike.
    clients, sizes = [10, 11, 99, 12, 14, 15, 16], [1, 1, 1, 1, 1, 1, 2]
    second = fl.aggregate("fedrola", rows, model=model, state=state, clients=clients, sizes=sizes)
    discount = math.tanh(0.05)
    weights = np.array([discount / 4, discount / 4, discount / 3, 2 / 4, 3 / 4, 3 / 4, 6 / 4])
    assert second.weights == approx(weights / weights.sum())
    fl.aggregate("fedrola", np.ones((7, 5)), model=model, state=state)
    assert state["memory"]["layers"] == [[3, 1]]


def test_fedrola_lasi_compares_with_the_mean():
    rows, model = np.diag([9.0, 1, 1]), nn.Linear(3, 1, bias=False)
    out = fl.aggregate("fedrola", rows, model=model, similarity="lasi", state={})
    assert out.scores.tolist() == [1, 0, 0]


def test_signguard_rejects_by_sign_and_by_norm():
    lengths = np.array([1, 2, 3, 0.01, 50, 2, 2])[:, None]
    rows = lengths * np.array([[1, 1, 1, -1]] * 5 + [[-1, -1, -1, -1]] * 2)
    out = fl.aggregate("signguard", rows, window=1)
    assert out.kept.tolist() == [True] * 3 + [False] * 4
    assert out.update == approx(np.array([1, 1, 1, -1]) * (1 + 2 + 2) / 3)


def test_signguard_separates_noisy_sign_statistics():
    rows = np.random.default_rng(0).normal(size=(20, 2000))
    rows[:4] += 1
    kept = fl.aggregate("signguard", rows).kept
    assert not kept[:4].any()
    assert kept[4:].sum() >= 8


def test_alignins():
    # The cosines with the model (0, 1) are 0.6, 0.6, 0.6, 0.6, -0.6: the median is 0.6 and the
    # deviation 0.48. The largest coordinates agree with the majority as 1, 1, 1, 0, 1: 1 and 0.4.
    rows = [[4, 3], [8, 6], [40, 30], [-4, 3], [4, -3]]
    out = fl.aggregate("alignins", rows, model=linear(1, 1, [1.0]), top=0.5)
    assert out.scores == approx([0, 0, 0, 2.5, 2.5], abs=1e-9)
    assert out.update == approx([20 / 3, 5])


def test_oracle_and_random_drop(bench):
    rows, malicious = bench.rows(10), torch.arange(10) % 3 == 0
    out = bench.run("oracle", rows, server=bench.server(10, malicious=malicious))
    assert torch.allclose(out.update, rows[~malicious].mean(0), atol=1e-7)
    draws = [fl.aggregate("random_drop", np.eye(100), drop=0.29, seed=seed) for seed in (0, 1)]
    assert [draw.kept.sum() for draw in draws] == [71, 71]
    assert (draws[0].kept != draws[1].kept).any()
    assert draws[0].update == approx(draws[0].kept / 71)
