"""Defaults that follow the cell's scale, and the papers' constants that they replace."""

import numpy as np
import pytest
from pytest import approx

import fl
from fl.settings.reference import listing
from fl.settings.resolve import resolve
from fl.store.identity import Cell


def test_rsa_steps_by_twice_the_usual_coordinate():
    """The norms are 2, 4 and 2,000, so the usual coordinate is 4 / √4."""
    rows = [[1, 1, 1, 1], [2, 2, -2, -2], [1e3, -1e3, -1e3, 1e3]]
    assert fl.aggregate("rsa", rows).update == approx([4, 4 / 3, -4 / 3, 4 / 3])
    assert fl.aggregate("rsa", rows, factor=0.5).update[0] == approx(2)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_weak_dp_clips_to_the_median_and_adds_noise_a_fifth_as_long(scale):
    rows = np.zeros((3, 40_000))
    rows[:, 0] = scale * np.array([1, 4, 100])
    update = fl.aggregate("weak_dp", rows, seed=0).update / scale
    assert update[0] == approx((1 + 4 + 4) / 3, abs=0.02)
    assert np.linalg.norm(update[1:]) == approx(4 / 5, rel=0.02)


def theta(**given):
    return resolve({"defense": "rlr", "clients": 20, "attackers": "count", **given}).defense.theta


def test_rlr_is_told_the_true_number_of_attackers_only_by_the_authors_protocol():
    shares = (0, 0.1, 0.3)
    assert [theta(malicious=share) for share in shares] == [3, 3, 3]
    assert [theta(malicious=share, protocol="authors") for share in shares] == [1, 3, 7]


def test_repeated_selection_scores_the_rest_again():
    points = np.random.default_rng(0).normal(size=(12, 3))
    for f in (0, 3):
        left = list(range(12))
        while len(left) > 2 * f + 2:
            near = [sorted(((points[left] - points[i]) ** 2).sum(1)) for i in left]
            left.pop(np.argmin([sum(one[1 : len(left) - f - 1]) for one in near]))
        out = fl.aggregate("multi_krum", points, f=f, selection="repeated")
        assert np.flatnonzero(~out.kept).tolist() == left
        assert out.update == approx(np.delete(points, left, 0).mean(0))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({}, 35),
        ({"protocol": "authors"}, 18),
        ({"preset": "xmam"}, 24),
        ({"preset": "xmam", "protocol": "authors"}, 30),
        ({"preset": "xmam", "protocol": "authors", "attack": "trigger"}, 24),
    ],
)
def test_multi_krum_keeps_as_many_as_each_papers_code(given, kept):
    settings = resolve({"defense": "multi_krum", **given})
    rows = np.random.default_rng(0).normal(size=(settings.per_round, 3))
    assert fl.aggregate(settings.defense.describe(), rows).kept.sum() == kept


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("rsa", {"rate": 5e-5}),
        ("weak_dp", {"bound": 2, "sigma": 0.025}),
        ("fldetector", {"planned_rounds": None}),
    ],
)
def test_the_papers_constants_add_nothing_to_an_id(name, old):
    """So a cell that was stored while they were the defaults is found by naming them."""

    def defense(**given):
        return Cell.of({"dataset": "digits", "clients": 10, **given}).settings.defense

    named = defense(defense={"name": name, **old})
    assert named.describe(defaults=False) == {"name": name}
    assert named == defense(defense=name, protocol="authors") != defense(defense=name)


def test_a_defenses_page_gives_its_ranges():
    assert "Tuning draws: `p_min` from -2 to 0." in listing("boba")
    assert "`theta` from 0.15 to 3 times its default, on a log scale" in listing("rlr")
    assert "Tuning draws: only the clients' `lr`" in listing("server_only")
    assert "Tuning" not in listing("lie")
