"""BOBA and MARS against worked examples, and against plain versions built on other libraries."""

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance
from sklearn.decomposition import PCA
from torch import nn

import fl
from fl.defenses.apply import defend
from fl.defenses.boba import BOBA
from fl.defenses.mars import _wasserstein


def run_boba(bench, rows, corners, **given):
    rows, corners = (torch.tensor(np.array(part), dtype=torch.float32) for part in (rows, corners))
    server = bench.server(len(rows), train_on=lambda sets: (corners, None))
    return defend(BOBA(**given), rows, rows[:, :0], server)


def test_boba_projects_on_the_plane_of_the_classes_and_drops_what_is_no_mixture(bench):
    # With the unit vectors as the classes' updates, a row's first three entries are its weights.
    mixtures = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0.5, 0.5, 0, 0], [0.5, 0, 0.5, 0]]
    far_outside, off_the_plane = [3, -2, 0, 0], [0.2, 0.2, 0.6, 50]
    out = run_boba(bench, [*mixtures, far_outside, off_the_plane], np.eye(3, 4), f=2)
    assert out.scores.tolist() == pytest.approx([0, 0, 0, 0, 0, -2, 0.2], abs=1e-5)
    assert out.kept.tolist() == [True] * 5 + [False, True]
    assert out.update.tolist() == pytest.approx([2.2 / 6, 1.7 / 6, 2.1 / 6, 0], abs=1e-5)


@pytest.mark.parametrize("p_min", [-0.5, 0])
@pytest.mark.parametrize("seed", range(3))
def test_boba_agrees_with_scikit_learns_pca(bench, seed, p_min):
    rng = np.random.default_rng(seed)
    classes = rng.normal(size=(3, 30))
    rows = rng.dirichlet([0.3] * 3, 20) @ classes + 0.1 * rng.normal(size=(20, 30))
    rows[:3] *= -2
    corners = classes + 0.5 * rng.normal(size=(3, 30))

    pca = PCA(2).fit(corners)
    for _ in range(20):
        misses = np.linalg.norm(rows - pca.inverse_transform(pca.transform(rows)), axis=1)
        pca.fit(rows[misses.argsort()[:16]])
    points, known = (np.c_[pca.transform(part), np.ones(len(part))] for part in (rows, corners))
    lowest = np.linalg.solve(known.T, points.T).min(0)
    kept = lowest >= min(p_min, np.sort(lowest)[-16])

    out = run_boba(bench, rows, corners, f=4, p_min=p_min)
    assert out.kept.tolist() == kept.tolist()
    np.testing.assert_allclose(out.scores, lowest, atol=1e-4)
    projected = pca.inverse_transform(pca.transform(rows[kept]))
    np.testing.assert_allclose(out.update, projected.mean(0), atol=1e-4)


def mars_on(scales, **given):
    """Each client's first channel has the energy 4·scale/2, and its second only 1."""
    model = nn.Sequential(
        nn.Conv2d(2, 2, (1, 2), bias=False), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(2, 2)
    )
    filters = torch.tensor([[[3.0, 0], [0, 4]], [[1, 0], [0, 0]]])[:, :, None]
    shared = model.state_dict() | {"0.weight": filters, "1.running_var": torch.tensor([4.0, 1])}
    states = [shared | {"1.weight": torch.tensor([-scale, 1.0])} for scale in scales]
    return fl.aggregate("mars", states, model=model, input_shape=(2, 1, 2), **given)


def test_mars_drops_the_cluster_with_the_higher_energy():
    out = mars_on([1, 1.01, 2, 2.02, 2.01])
    assert out.scores.tolist() == pytest.approx([2, 2.02, 4, 4.04, 4.02], rel=1e-4)
    assert out.kept.tolist() == [True, True, False, False, False]
    assert out.state_dict["1.weight"].tolist() == pytest.approx([-1.005, 1])


def test_mars_can_keep_the_larger_cluster():
    assert mars_on([1, 1.01, 2, 2.02, 2.01], keep="larger").kept.tolist() == [0, 0, 1, 1, 1]


def test_mars_keeps_everyone_while_the_clusters_are_within_its_threshold():
    assert mars_on([1, 1, 1.014]).kept.all()
    assert mars_on([1, 1, 1.016]).kept.tolist() == [True, True, False]


@pytest.mark.parametrize("channels", [16, 21, 64])
def test_mars_scores_the_channels_from_the_95th_percentile(make_bench, channels):
    bench = make_bench(channels)
    rows, stats = bench.rows(5), torch.rand(5, 2 * channels) + 0.5
    for row, own, score in zip(rows, stats, bench.run("mars", rows, stats).scores, strict=True):
        matrix, _, scale, *_ = bench.network.unflatten(bench.network.weights() + row)
        energies = (matrix.norm(dim=1) * scale.abs() / (own[channels:] + 1e-5).sqrt()).numpy()
        assert score == pytest.approx(energies[energies >= np.percentile(energies, 95)].sum())


def test_the_distances_of_mars_are_scipys():
    samples = np.random.default_rng(0).normal(size=(4, 7))
    expected = [[wasserstein_distance(one, other) for other in samples] for one in samples]
    np.testing.assert_allclose(_wasserstein(samples), expected)


def test_mars_refuses_a_model_without_batchnorm(tiny):
    with pytest.raises(fl.InputError, match="this model has none"):
        fl.run(**tiny | {"model": "mlp"}, defense="mars")


def test_mars_finds_the_variances_inside_a_whole_state_dict(tiny, tmp_path):
    cell, scores = tiny | {"model": "resnet8", "rounds": 1, "defense": "mars"}, []
    for vector in ("parameters", "state_dict"):
        fl.run(**cell, update_vector=vector, out=tmp_path / vector)
        scores.append(np.load(tmp_path / vector / "clients.npz")["score"])
    np.testing.assert_allclose(*scores, rtol=1e-5)
