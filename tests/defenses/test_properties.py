"""What must hold for every defense, and for whole families of them."""

import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fl
from fl.settings import registry
from fl.settings.method import Context

SHUFFLING = {"random_drop", "bucketing", "buckets+fedavg"}
IGNORES_CLIENTS = "server_only"
RESCALING = {"rsa"}
NOISY = {"crfl": 1e-3, "flame": 1e-2, "noise+fedavg": 1e-2, "weak_dp": 0.05}
"""The defenses that add noise, with a bound on it."""
NEVER_THE_SAME = {
    "foolsgold": "it takes them for sybils",
    "lasa": "it sparsifies them",
    **dict.fromkeys(["indicator", "indicator_filter+fedavg"], "it judges each alone"),
}
ROBUST = [
    *({"name": name, "f": 2} for name in ("trimmed_mean", "krum", "multi_krum", "bulyan")),
    {"name": "bucketing", "f": 2},
    {"name": "caf", "f": 2},
    "median",
    "rfa",
    [{"name": "nnm", "f": 2}, {"name": "trimmed_mean", "f": 2}],
]


def test_inputs_are_not_changed_and_shares_add_up(bench, spec):
    rows, stats, server = bench.rows(), torch.rand(11, 16) + 0.5, bench.server(11)
    given = [rows, stats, server.weights, server.stats, bench.x, bench.direction]
    given += bench.model.state_dict().values()
    before = copy.deepcopy(given)
    out = bench.run(spec, rows, stats, server)
    assert all(map(torch.equal, given, before))
    assert out.update.shape == (bench.size,)
    assert out.update.dtype == torch.float32
    assert out.shares.sum().item() == pytest.approx(int(spec != IGNORES_CLIENTS), abs=1e-5)
    assert out.judged or out.kept.all()


def test_reordering_clients_reorders_the_verdicts(bench, spec):
    if spec in SHUFFLING:
        pytest.skip("it shuffles the clients itself")
    # Bulyan's last picks tie by construction unless f is 3 or more. FLAME's and XMAM's trees tie
    # within one cloud, so there the clouds are far apart and the first is a bare majority.
    rows, order = bench.rows(15), torch.from_numpy(np.random.default_rng(1).permutation(15))
    rows[:8] = bench.direction + (rows[:8] - bench.direction) * 0.2
    rows[8:] -= 8 * bench.direction
    malicious = torch.arange(15) >= 8
    out = bench.run(spec, rows, server=bench.server(15, malicious=malicious))
    other = bench.run(spec, rows[order], server=bench.server(15, malicious=malicious[order]))
    assert torch.equal(other.kept, out.kept[order])
    assert torch.allclose(other.update, out.update, atol=NOISY.get(spec, 1e-5))


def test_identical_updates_come_back(bench, spec):
    if spec in NEVER_THE_SAME:
        pytest.skip(NEVER_THE_SAME[spec])
    out = bench.run(spec, bench.direction.expand(11, -1))
    expected = bench.direction
    if spec in RESCALING:
        expected = expected.sign() * 2 * expected.square().mean().sqrt()
    assert torch.allclose(out.update, expected, atol=NOISY.get(spec, 1e-6))
    assert torch.allclose(out.stats, bench.network.stats(), atol=1e-6)


def test_zero_updates_give_zero(bench, spec):
    out = bench.run(spec, torch.zeros(11, bench.size))
    own = bench.direction if spec == IGNORES_CLIENTS else 0
    assert (out.update - own).abs().max() <= NOISY.get(spec, 0)
    assert out.scores is None or not out.scores.isnan().any()


@pytest.mark.parametrize("left", [0, 1, 2, 3, 10])
def test_rounds_thinned_by_non_finite_updates(bench, spec, left):
    rows, stats = bench.rows(), torch.rand(11, 16) + 0.5
    rows[left::2, 3], stats[left + 1 :: 2, 0] = torch.nan, torch.inf
    out = bench.run(spec, rows, stats)
    assert out.finite.tolist() == [True] * left + [False] * (11 - left)
    assert not out.kept[left:].any()
    assert out.update.isfinite().all()
    assert out.stats.isfinite().all()
    if left == 0:
        assert not out.update.any()
        assert torch.equal(out.stats, bench.network.stats())


def test_huge_updates_give_no_nan(bench, spec):
    rows = bench.rows()
    rows[0], rows[5] = 1e30, -1e30 * rows[5].sign()
    out = bench.run(spec, rows)
    assert out.update.isfinite().all()
    assert out.shares.isfinite().all()


def test_only_the_statistics_of_kept_clients_arrive(bench, spec):
    stats = 1 + torch.eye(11, 16) * 0.01  # Each client marks one statistic.
    server = bench.server(11, malicious=torch.arange(11) < 3)
    out = bench.run(spec, bench.rows(), stats, server)
    unmarked = server.stats[:11] if spec == IGNORES_CLIENTS else torch.ones(11)
    assert torch.allclose(out.stats[:11][~out.kept], unmarked[~out.kept], atol=1e-6)


def test_memory_survives_a_checkpoint(bench, spec):
    server, file = bench.server(11), io.BytesIO()
    bench.run(spec, bench.rows(), server=server)
    torch.save(server.memory, file)
    restored = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    went_on, resumed = (
        bench.run(spec, bench.rows(seed=1), server=bench.server(11, memory=memory, round=3))
        for memory in (server.memory, restored)
    )
    assert torch.equal(went_on.update, resumed.update)


def test_origin_free_defenses_follow_a_shift(bench, spec):
    if registry.build("defense", spec, Context(n=15)).origin_free:
        rows = bench.rows(15)
        shifted = bench.run(spec, rows + 3).update
        assert torch.allclose(shifted, bench.run(spec, rows).update + 3, atol=1e-4)


@pytest.mark.parametrize("rule", ROBUST, ids=str)
@given(seed=st.integers(0, 10_000), signs=st.sampled_from([(1, 1), (-1, -1), (1, -1)]))
def test_f_huge_rows_leave_a_robust_rule_in_the_honest_range(rule, seed, signs):
    rng = np.random.default_rng(seed)
    honest = rng.normal(size=(9, 6)).astype(np.float32)
    huge = np.outer(signs, rng.choice([-1e30, 1e30], 6)).astype(np.float32)
    update = fl.aggregate(rule, rng.permutation(np.concatenate([honest, huge]))).update
    # The geometric median is robust in norm, not coordinate by coordinate.
    slack = np.linalg.norm(honest - honest.mean(0), axis=1).max() if rule == "rfa" else 1e-6
    assert (honest.min(0) - slack <= update).all()
    assert (update <= honest.max(0) + slack).all()


@pytest.mark.parametrize(
    "spec", ["norm_bound", "ndc", "flame", "fltrust", "arc+fedavg", "centered_clipping"]
)
def test_huge_rows_cannot_lengthen_a_clipping_rule(bench, spec):
    rows = bench.rows()
    rows[:2] = 3e38 * bench.direction.sign()
    assert bench.run(spec, rows).update.norm() <= 1.7 * rows[2:].norm(dim=1).max()


def test_coordinate_wise_rules_take_the_median_of_the_statistics(bench):
    stats = torch.tensor([1.0, 2, 3, 4, 90])[:, None].expand(-1, 16)
    for spec in ("median", "trimmed_mean", "rfa", "rlr", "rsa", "foundationfl"):
        assert bench.run(spec, bench.rows(5), stats).stats.tolist() == [3] * 16
    assert bench.run("norm_bound", bench.rows(5), stats).stats.tolist() == pytest.approx([20] * 16)


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu(bench, make_bench, spec):
    gpu, rows = make_bench(), bench.rows(15)
    gpu.model.cuda()
    gpu.network = type(gpu.network)(gpu.model, input_shape=(4,), classes=3)
    gpu.x, gpu.y, gpu.direction = gpu.x.cuda(), gpu.y.cuda(), gpu.direction.cuda()
    rows[:8] = bench.direction + (rows[:8] - bench.direction) * 0.2
    rows[8:] -= 8 * bench.direction
    rows[14, 0] = torch.nan
    out, expected = gpu.run(spec, rows.cuda()), bench.run(spec, rows)
    assert torch.equal(out.kept.cpu(), expected.kept)
    assert torch.allclose(out.update.cpu(), expected.update, atol=NOISY.get(spec, 1e-5))
