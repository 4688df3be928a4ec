"""The gauntlet defense and its stages."""

import math
import re

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import cosine
from scipy.special import softmax
from scipy.stats import median_abs_deviation

import fl
from fl.settings import registry
from fl.settings.method import Context


def test_length_filter_fades_from_twice_the_median():
    out = fl.aggregate("length_filter+fedavg", [[1.0], [2], [4], [12], [100]])
    assert out.update == approx([(1 + 2 + 4 + 0.5 * 12) / 3.5])
    assert out.kept.tolist() == [True] * 4 + [False]


def test_copies_count_as_one():
    out = fl.aggregate("lookalikes+fedavg", np.eye(5)[[0, 1, 2, 3, 4, 4, 4]])
    assert out.update == approx([0.2] * 5)


def test_a_loner_gains_nothing_where_the_majority_is_alike():
    out = fl.aggregate("lookalikes+fedavg", np.eye(2)[[0, 0, 0, 0, 1]])
    assert out.update == approx([0.8, 0.2])


def test_clip_layers_bounds_one_layer_and_leaves_the_rest(bench):
    rows, bias = torch.ones(5, bench.size), bench.network.layers["3.bias"]
    rows[0, bias] = -50
    expected = torch.ones(bench.size)
    expected[bias] = (4 - 1.25) / 5
    torch.testing.assert_close(bench.run("clip_layers+fedavg", rows).update, expected)


def test_false_statistics_do_not_arrive(bench):
    stats = torch.tensor([1.0, 2, 3, -1e9, 1e9])[:, None].expand(-1, 16)
    out = bench.run("gauntlet", bench.direction.expand(5, -1), stats)
    assert out.stats.tolist() == approx([2] * 16)


def test_compass_follows_its_formula_over_rounds(bench):
    memory, own, trend, records = {}, 0, None, np.zeros(11)
    for t in range(4):
        rows = bench.rows(seed=t)
        rows[0] -= 0.6 * bench.direction
        served = bench.rows(1, seed=50 + t)[0]
        server = bench.server(11, memory=memory, train=lambda _, served=served: served)
        out = bench.run("compass+fedavg", rows, server=server)

        u = rows.double().numpy()
        own = 0.9 * own + served.numpy() / np.linalg.norm(served)
        bearings = [own] if trend is None else [own, trend]
        x = [[1 - cosine(row, bearing) for row in u] for bearing in bearings]
        x += [np.sign(u) @ np.sign(bearing) for bearing in bearings]
        z = [(v - np.median(v)) / median_abs_deviation(v, scale="normal") for v in x]
        scores = -np.clip(z, -4, 2).mean(0)
        records = 0.7 * records + 0.3 * scores
        weights = np.interp(scores / 1.25, [1, 2.5], [1, 0])
        weights *= np.interp(records / 1.25, [0.7, 1.4], [1, 0])
        mean = np.average(u, 0, weights)
        trend = mean if trend is None else 0.9 * trend + mean
        assert out.scores.numpy() == approx(scores, abs=1e-3)
        assert out.update.numpy() == approx(mean, abs=1e-4)
    assert not out.kept[0] and out.kept[1:].all()


def test_conduct_follows_its_formula_over_rounds(bench):
    memory, own, history = {}, 0, []
    w, bias = bench.network.weights().numpy(), bench.network.layers["3.bias"]

    def z(values, least):
        return (values - np.median(values)) / max(least, median_abs_deviation(values) * 1.4826)

    for t in range(12):
        rows = bench.rows(seed=t)
        rows[0] -= 1.5 * bench.direction
        rows[1] -= 0.3 * bench.direction
        served = bench.rows(1, seed=50 + t)[0]
        server = bench.server(11, memory=memory, train=lambda _, served=served: served)
        out = bench.run("conduct+fedavg", rows, server=server)

        u = rows.double().numpy()
        own = 0.9 * own + served.numpy() / np.linalg.norm(served)
        agreement = np.sign(u) @ np.sign(u).T / bench.size - 9 * np.eye(11)
        cubes = [((b / np.linalg.norm(b)) ** 3).sum() for b in u[:, bias]]
        cosines = [[1 - cosine(row, aim) for row in u] for aim in (w, own)]
        history.append(np.array([*cosines, cubes, np.sort(agreement)[:, -2]]))
        record = np.mean(history[:10], 0)
        for later in history[10:]:
            record = 0.9 * record + 0.1 * later
        growth, bearing, skew, crowd = map(z, record, (1e-4, 1e-4, 0.08, 0.02))
        faults = [-growth / 1.25, -bearing / 1.5, -skew, crowd, -z(growth + bearing, 0.5)]
        e = np.maximum(np.max(faults, 0) / 2.5, 1)
        weights = np.interp(e, [2, 3], [1, 0]) / e**2
        assert out.scores.numpy() == approx(np.max(faults, 0), abs=2e-3)
        assert out.update.numpy() == approx(np.average(u, 0, weights), abs=1e-4)
    assert weights[0] == 0 and 0 < weights[1] < 1


def test_clip_inputs_undoes_what_a_minority_plants_on_a_constant_input(bench):
    """Input 3 is always 0.5, so honest gradients of its column are half the bias's."""
    rows, layers = bench.rows(), bench.network.layers
    matrices = rows[:, layers["0.weight"]].unflatten(1, (8, 4))
    matrices[:, :, 3] = 0.5 * rows[:, layers["0.bias"]]
    honest = rows.mean(0)
    matrices[:3, :, 3] += 5
    torch.testing.assert_close(bench.run("clip_inputs+fedavg", rows).update, honest)
    matrices[3:6, :, 3] += 5
    torch.testing.assert_close(bench.run("clip_inputs+fedavg", rows).update, rows.mean(0))


def test_a_record_follows_its_client_and_fades(bench):
    memory, clients = {}, torch.arange(11) * 2**40 - 5

    def weight(flipped, order):
        rows = bench.rows()
        rows[0] = -bench.direction if flipped else rows[1]
        server = bench.server(11, memory=memory, clients=clients[order])
        weights = bench.run("compass+fedavg", rows[order], server=server).shares
        return weights[order.argsort()][0]

    order = torch.arange(11)
    assert [weight(True, order) for _ in range(6)] == [0] * 6
    reformed = [weight(False, order.roll(shift)) for shift in range(1, 9)]
    assert reformed[0] == 0 and reformed[-1] > 0.08


def test_it_is_told_no_count_of_attackers():
    few, many = (
        registry.build("defense", "gauntlet", Context(n=20, attackers=m, preset="xmam"))
        for m in (1, 9)
    )
    assert few.parts() == many.parts() and not few.omniscient


def test_a_server_update_that_is_not_finite_is_left_out(bench):
    server = bench.server(11, train=lambda _: bench.direction * math.nan)
    assert bench.run("compass+fedavg", bench.rows(), server=server).update.isfinite().all()
    assert "not finite" in server.notes[0]


def test_agreement_weights_by_the_cosine_with_the_gradient_of_a_logistic_model():
    rng = np.random.default_rng(0)
    x, y, rows = rng.normal(size=(100, 4)), np.arange(100) % 3, rng.normal(size=(7, 12))
    model = torch.nn.Linear(4, 3, bias=False)
    errors = np.eye(3)[y] - softmax(x @ model.weight.detach().numpy().T, axis=1)
    weights = np.exp([2 - 2 * cosine(row, (errors.T @ x).ravel()) for row in rows])
    given = {"model": model, "auxiliary": (torch.tensor(x).float(), torch.tensor(y))}
    out = fl.aggregate("agreement+fedavg", rows, **given)
    assert out.update == approx(np.average(rows, 0, weights), abs=1e-5)


def test_agreement_says_when_the_model_has_no_finite_gradient(bench):
    server = bench.server(11, weights=bench.network.weights() * math.nan)
    out = bench.run("agreement+fedavg", bench.rows(), server=server)
    torch.testing.assert_close(out.update, bench.rows().mean(0))
    assert "not finite" in server.notes[0]


def test_it_is_the_chain_that_its_docstring_names(bench):
    sentence = registry.lookup("defense", "gauntlet").doc.split("The server needs")[0]
    named = re.findall(r"`(\w+)`(?:\s+\((\w+)\))?", sentence)
    chain = [{"name": name, "bound": bound} if bound else name for name, bound in named]
    servers = [(spec, bench.server(11)) for spec in ("gauntlet", chain)]
    for t in range(4):
        rows, stats = bench.rows(seed=t) * torch.linspace(0.5, 4, 11)[:, None], torch.rand(11, 16)
        rows[2] *= -1
        rows[7] *= 1 + 19 * (t % 2)
        ours, theirs = (bench.run(spec, rows, stats, server) for spec, server in servers)
        for field in ("update", "stats", "shares"):
            assert torch.equal(getattr(ours, field), getattr(theirs, field))
    assert ours.shares.argmin() == 2


@pytest.mark.parametrize("factor", [-1, -3, 3e38])
def test_a_minority_cannot_turn_or_lengthen_the_aggregate(bench, factor):
    rows = bench.rows(15)
    rows[:4] *= factor
    update, honest = bench.run("gauntlet", rows).update, rows[4:]
    assert update.norm() <= honest.norm(dim=1).max()
    assert torch.cosine_similarity(update, honest.mean(0), dim=0) > 0.9


def test_it_runs_on_a_users_own_server(bench):
    state, given = {}, {"model": bench.model, "auxiliary": (bench.x[:3], bench.y[:3])}
    for seed in range(2):
        out = fl.aggregate("gauntlet", bench.rows(seed=seed), state=state, **given)
    assert state["round"] == 2 and out.kept.sum() > 5 and out.scores.isfinite().all()
