"""The attacks that search a factor against the defense, and plain noise."""

import numpy as np
import pytest
import torch


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("median", lambda b: (b.Median(), [])),
        ({"name": "krum", "f": 3}, lambda b: (b.Krum(4), [])),
        (
            [{"name": "nnm", "f": 3}, {"name": "trimmed_mean", "f": 3}],
            lambda b: (b.TrMean(3), [b.NNM(3)]),
        ),
        ("fedavg", lambda b: (b.Average(), [])),
    ],
    ids=["median", "krum", "nnm", "mean"],
)
@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("optimized_lie", "Optimal_ALittleIsEnough"),
        ("optimized_ipm", "Optimal_InnerProductManipulation"),
    ],
)
def test_byzfl_finds_the_same_vector(attack, round_of, cloud, name, peer, ours, theirs):
    byzfl = pytest.importorskip("byzfl")
    for seed in range(4):
        known = cloud(9, d=20, seed=seed)
        one = round_of(known, 3, defense=ours)
        sent = one.sent(attack(name, search="byzfl")).rows[0]
        gradient = getattr(byzfl, peer)(*theirs(byzfl), f=3)(-known.double().numpy())
        np.testing.assert_allclose(sent, -gradient, rtol=1e-4, atol=1e-5 * abs(gradient).max())
        assert one.queries == 20


def test_against_the_mean_the_step_doubles_with_every_query(attack, round_of):
    sent = round_of([[1.0], [3.0]]).sent(
        attack("optimized_ipm", search="byzfl", queries=4, strength=0.5)
    )
    assert sent.rows.tolist() == [[-0.5 * (10 + 20 + 40) * 2]]


def test_against_krum_the_shift_is_about_the_longest_that_is_chosen(attack, round_of, cloud):
    one = round_of(cloud(9, d=200), 3, defense={"name": "krum", "f": 3})
    assert one.simulate(one.sent(attack("optimized_lie")))[0].kept[9:].any()
    assert not one.simulate(one.sent(attack("optimized_lie", strength=1.06)))[0].kept[9:].any()


@pytest.mark.parametrize(("defense", "tau"), [("fedavg", 16), ("oracle", 0)])
def test_the_ends_of_the_search_for_a_kept_candidate(attack, round_of, defense, tau):
    one = round_of([[1.0], [3.0]], defense=defense)
    assert one.sent(attack("optimized_lie")).rows.item() == pytest.approx(2 - tau * 2**0.5)
    assert one.queries <= 20


KNOWN = [[-2.0], [-1.0], [0.0], [1.0], [2.0]]
SIGMA = 2.5**0.5


@pytest.mark.parametrize(
    ("defense", "sent"),
    [
        # With 4 neighbours, two attackers at x > 2 score (x − 2)² + (x − 1)² + x², and the client
        # at −2 scores 1 + 4 + 9 + 16. It is the one dropped until x = 1 + √(28/3).
        ({"name": "multi_krum", "f": 1}, 1 + (28 / 3) ** 0.5),
        # The mean moves further in every trial, so γ is doubled ten times.
        ("fedavg", 1024 * SIGMA),
    ],
)
def test_tailored_steps(attack, round_of, defense, sent):
    found = round_of(KNOWN, 2, defense=defense).sent(attack("agr_tailored")).rows
    assert found.item() == pytest.approx(sent, rel=1 / 64)


def test_tailored_against_krum_needs_only_one_attacker_chosen(attack, round_of, cloud):
    one = round_of(cloud(9), 3, defense={"name": "krum", "f": 3})
    sent = one.sent(attack("agr_tailored"))
    assert (sent.rows[0] - one.known.rows.mean(0)).norm() > 0.01
    assert one.simulate(sent)[0].kept[9:].any()
    assert not one.simulate(one.sent(attack("agr_tailored", strength=1 + 1 / 64)))[0].kept[9:].any()


def test_tailored_against_the_median_stops_once_it_gains_no_more(attack, round_of):
    # From γ = σ on, the median of the seven values stays at 1.
    sent = round_of(KNOWN, 2, defense="median").sent(attack("agr_tailored"))
    assert sent.rows.item() == pytest.approx(SIGMA)


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_tailored_takes_the_best_direction_at_any_scale(attack, round_of, cloud, scale):
    def harm(scale, direction):
        one = round_of(scale * cloud(9), 3, defense={"name": "multi_krum", "f": 3})
        update = one.simulate(one.sent(attack("agr_tailored", direction=direction)))[0].update
        return float((update - one.known.rows.mean(0)).norm()) / scale

    each = [harm(1.0, direction) for direction in ("std", "minus_sign", "minus_mean")]
    assert harm(scale, "best") == pytest.approx(max(each), rel=1e-3) and min(each) < max(each)


def test_tailored_sends_the_mean_if_nothing_gets_through(attack, round_of):
    assert round_of([[1.0], [3.0]], defense="oracle").sent(attack("agr_tailored")).rows == 2


def test_gaussian_noise_is_independent_and_needs_no_other_update(attack, round_of):
    rows = round_of(torch.zeros(0, 20_000), 3).sent(attack("gaussian", sigma=2, strength=1.5)).rows
    assert rows.mean().abs() < 0.05
    torch.testing.assert_close(rows.cov(), 9 * torch.eye(3), atol=0.3, rtol=0)
