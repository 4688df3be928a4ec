import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from torch import nn

import fl
from fl import data
from fl.defenses.fldetector import _split, _two_means
from fl.defenses.numerics import hessian_product
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.settings.resolve import resolve


def bfgs(steps, changes):
    """The Hessian by the textbook's update, one pair at a time."""
    hessian = changes[-1] @ steps[-1] / (steps[-1] @ steps[-1]) * np.eye(len(steps[0]))
    for s, y in zip(steps, changes, strict=True):
        pushed = hessian @ s
        hessian += np.outer(y, y) / (y @ s) - np.outer(pushed, pushed) / (s @ pushed)
    return hessian


@given(seed=st.integers(0, 10_000), sign=st.sampled_from([1, -1]))
def test_the_compact_product_equals_repeated_bfgs_updates(seed, sign):
    rng = np.random.default_rng(seed)
    root, steps, v = rng.normal(size=(8, 8)), rng.normal(size=(4, 8)), rng.normal(size=8)
    changes = sign * (steps @ (root @ root.T + np.eye(8)) + 0.1 * rng.normal(size=(4, 8)))
    found = hessian_product(*(list(torch.tensor(a)) for a in (steps, changes)), torch.tensor(v))
    np.testing.assert_allclose(found, bfgs(steps, changes) @ v, rtol=1e-6, atol=1e-8)


def test_two_means_agrees_with_scikit_learn():
    for values in np.random.default_rng(0).exponential(size=(3, 12)):
        fitted = KMeans(2, n_init=10, random_state=0).fit(values[:, None])
        one, two, top = _two_means(values)
        assert (one, two) == pytest.approx((12 * values.var(), fitted.inertia_))
        assert top == values[fitted.labels_ == fitted.cluster_centers_.argmin()].max()


def test_the_gap_statistic_tells_two_clusters_from_one():
    rng = np.random.default_rng(0)
    assert _split(np.linspace(0, 1, 40), rng) == math.inf
    assert _split(rng.normal(size=40), rng) == math.inf
    assert _split(np.r_[np.linspace(0, 1, 30), np.linspace(5, 6, 10)], rng) == 1
    assert _split(np.array([0.0, 0, 0, 1]), rng) == 0


def descend(rounds, erratic, **parameters):
    """Twenty clients on quadratics with one Hessian, some of whom flip their sign every round."""
    rng, model, state = np.random.default_rng(0), nn.Linear(5, 1).double(), {}
    nn.utils.vector_to_parameters(torch.ones(6).double(), model.parameters())
    optima, curvature = rng.normal(size=(20, 6)), np.linspace(0.05, 0.2, 6)
    for t in range(rounds):
        weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        rows = curvature * (optima - weights) + 1e-3 * rng.normal(size=(20, 6))
        rows[:erratic] = (-1) ** t * 0.3
        out = fl.aggregate("fldetector", rows, model=model, state=state, **parameters)
        model.load_state_dict(out.state_dict)
        yield rows, out


@pytest.mark.parametrize("rule", ["median", "fedavg", "trimmed_mean"])
def test_erratic_clients_are_banned_in_the_first_round_that_can_tell(rule):
    for t, (rows, out) in enumerate(descend(10, 4, start=4, window=3, rule=rule), 1):
        banned = 4 if t >= 7 else 0
        assert out.kept.tolist() == [False] * banned + [True] * (20 - banned)
        assert (out.scores is not None) == (5 <= t <= 7)
        assert out.scores is None or out.scores.sum() == pytest.approx(1)
        np.testing.assert_allclose(out.update, fl.aggregate(rule, rows[banned:]).update)


def test_the_score_is_the_mean_share_of_the_distances_from_the_predictions():
    rows, outs = zip(*descend(7, 0, start=5, window=3), strict=True)
    steps = np.array([out.update for out in outs])  # Each aggregate is the next round's step.
    changes, shares = np.diff(steps, axis=0), []
    for t in (5, 6):
        drift = bfgs(steps[t - 4 : t - 1], changes[t - 4 : t - 1]) @ steps[t - 1]
        distances = np.linalg.norm(rows[t - 1] + drift - rows[t], axis=1)
        shares.append(distances / distances.sum())
    np.testing.assert_allclose(outs[6].scores, np.mean(shares, 0), rtol=1e-6)


def test_it_needs_every_client_in_every_round():
    with pytest.raises(fl.InputError, match="every round. Set per_round to 12"):
        resolve({"defense": "clip+fldetector", "clients": 12, "per_round": 8})
    with pytest.raises(fl.InputError, match="Set client_dropout to 0"):
        resolve({"defense": "fldetector", "clients": 12, "client_dropout": 0.1})
    state, model = {}, nn.Linear(1, 1)
    fl.aggregate("fldetector", np.ones((3, 2)), model=model, state=state)
    with pytest.raises(fl.InputError, match="same id"):
        fl.aggregate("fldetector", np.ones((3, 2)), model=model, state=state, clients=[0, 1, 5])


@pytest.mark.parametrize(
    ("given", "restart"),
    [
        ({"rounds": 8}, True),
        ({"rounds": 8, "defense.restart": False}, False),
        ({"rounds": 7}, False),
        ({"rounds": 7, "defense.planned_rounds": None}, True),
    ],
)
def test_after_the_ban_training_starts_again_once_if_enough_rounds_are_left(tiny, given, restart):
    defense = {"name": "fldetector", "start": 2, "window": 2}
    settings = resolve({**tiny, "per_round": 12, "attack": "gaussian", "defense": defense, **given})
    with configured(torch.device("cpu"), 1):
        simulation = Simulation(settings, data.load("digits", settings), torch.device("cpu"))
        state = simulation.state
        models = [state.weights]
        for t in range(1, 7):
            row = simulation.advance()
            assert (row["attackers_rejected"], row["benign_rejected"]) == (3 if t >= 4 else 0, 0)
            start = models[0 if restart and t == 5 else -1]
            assert torch.equal(state.weights, start + state.aggregate)
            models.append(state.weights)


def test_a_run_that_ends_before_any_verdict_says_so(tiny):
    remarks = fl.run(**tiny | {"per_round": 12}, defense="fldetector").remarks
    assert remarks == ["fldetector rejects nobody before round 60, after the last round."]


@pytest.mark.parametrize(
    ("rounds", "outcome"),
    [
        (8, "It went back to the first model, with 4 rounds left."),
        (7, "It kept the current model, since only 3 rounds were left."),
    ],
)
def test_a_remark_says_what_followed_the_ban(tiny, rounds, outcome):
    defense = {"name": "fldetector", "start": 2, "window": 2}
    given = tiny | {"per_round": 12, "rounds": rounds, "attack": "gaussian", "defense": defense}
    assert f"fldetector banned 3 clients in round 4. {outcome}" in fl.run(**given).remarks
