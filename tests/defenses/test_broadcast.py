"""Defenses that change the model before the clients train, BackdoorIndicator among them."""

import copy
from pathlib import Path

import pytest
import torch

import fl
from fl import data
from fl.defenses.indicator import IndicatorFilter
from fl.engine.hardware import configured
from fl.engine.simulation import Simulation
from fl.settings import registry
from fl.settings.resolve import resolve
from fl.store.folder import CellFolder
from tests.engine.conftest import assert_ends_as_unbroken, stop  # noqa: F401

CPU = torch.device("cpu")
PLUGIN = """
import torch
from torch import nn

import fl

@fl.register_model("small_norm")
def small_norm(shape, classes):
    return nn.Sequential(
        nn.Conv2d(shape[0], 4, 4, 4), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout(0.1),
        nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, classes),
    )

@fl.register
class Scale(fl.Defense):
    name = "scale"
    kind = "map"
    factor: float = 0.5
    cut: int = 0

    def broadcast(self, server):
        server.memory["before"] = server.weights.clone()
        server.remarks.append("scaled")
        return server.weights.mul_(self.factor)[self.cut :]

    def __call__(self, updates, server):
        server.memory["seen"] = server.weights
        return updates
"""


@pytest.fixture
def cell(tiny, tmp_path):
    (tmp_path / "scale.py").write_text(PLUGIN)
    with registry.apart():
        yield {**tiny, "plugins": [tmp_path / "scale.py"], "model": "small_norm"}


def first_round(given, prepare=lambda state: None):
    settings = resolve(given)
    with configured(CPU, 1):
        simulation = Simulation(settings, data.load("digits", settings), CPU)
        prepare(simulation.state)
        simulation.advance()
    return simulation.state


@pytest.mark.parametrize("vector", ["parameters", "state_dict"])
def test_a_round_goes_as_if_the_global_model_had_been_the_broadcast_one(cell, vector):
    cell |= {"update_vector": vector, "attack": "optimized_lie", "attackers": "count"}
    scaled = first_round({**cell, "defense": "scale+scale+fltrust"})
    plain = first_round({**cell, "defense": "fltrust"}, lambda state: state.weights.mul_(0.25))
    assert all(map(torch.equal, scaled.model, plain.model))
    size, memory = len(plain.weights), scaled.defense_memory
    assert torch.equal(memory["0"]["before"][:size] / 2, memory["1"]["before"][:size])
    assert torch.equal(memory["0"]["before"][:size] / 4, memory["0"]["seen"][:size])
    assert scaled.remarks[0] == "scaled"


@pytest.mark.parametrize(
    ("given", "message"), [({"cut": 1}, "not a tensor of shape"), ({"factor": 1e300}, "not finite")]
)
def test_a_faulty_broadcast_is_refused(cell, given, message):
    with pytest.raises(
        fl.InputError, match=f"'scale' .plugin scale.py. would broadcast.*{message}"
    ):
        first_round({**cell, "defense": [{"name": "scale", **given}, "fedavg"]})


@pytest.mark.parametrize(
    "spec", ["indicator", "clip+indicator_filter+median", {"name": "fldetector", "restart": True}]
)
def test_a_server_that_only_aggregates_refuses_them(bench, spec):
    with pytest.raises(fl.InputError, match="before the clients train"):
        fl.aggregate(spec, bench.rows(), model=bench.model)


def test_planting_is_sgd_on_the_task_and_the_distance(bench):
    stage, server = IndicatorFilter(batches=2, epochs=12, lr=0.05), bench.server(1)
    planted = stage.broadcast(server)
    x, y = stage._task(server)
    assert sorted(y.bincount().tolist()) == [42, 43, 43]

    model = copy.deepcopy(bench.model).train()
    for rate, epochs in ((0.05, 10), (0.04, 2)):
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4)
        for batch in [slice(64), slice(64, 128)] * epochs:
            moved = torch.nn.utils.parameters_to_vector(model.parameters()) - server.weights
            loss = torch.nn.functional.cross_entropy(model(x[batch]), y[batch]) + 0.2 * moved.norm()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    expected = torch.nn.utils.parameters_to_vector(model.parameters())
    torch.testing.assert_close(planted, expected, atol=1e-4, rtol=0)
    statistics = torch.cat([model[1].running_mean, model[1].running_var])
    torch.testing.assert_close(server.memory["stats"], statistics, atol=1e-4, rtol=0)


def test_the_score_is_the_best_labels_accuracy_under_the_servers_statistics(bench):
    spec, server = {"name": "indicator_filter", "batches": 1, "epochs": 2}, bench.server(5)
    rows = bench.rows(5)
    rows[3, -1] = 100  # This model gives everything the last label.
    out = bench.run([spec, "fedavg"], rows, 7 * torch.ones(5, 16), server)
    assert out.scores[3] == 1 and not out.kept[3]

    stage, server = IndicatorFilter(batches=1, epochs=2), bench.server(5)
    planted, (x, y) = stage.broadcast(server), stage._task(server)
    model = copy.deepcopy(bench.model).eval()
    model[1].running_mean, model[1].running_var = server.memory["stats"].chunk(2)
    for row, score, kept in zip(rows, out.scores, out.kept, strict=True):
        torch.nn.utils.vector_to_parameters(planted + row, model.parameters())
        guesses = model(x).argmax(1)
        best = max((guesses[y == label] == label).double().mean() for label in range(3))
        assert score == pytest.approx(best) and kept == (best < 0.95)


def test_nobody_is_screened_before_the_start_or_without_a_task(cell):
    late = fl.run(**cell, defense={"name": "indicator", "start": 3})
    assert late.weights_sha256 == fl.run(**cell).weights_sha256
    assert late.remarks == ["indicator rejects nobody before round 3, after the last round."]
    wild = fl.run(**cell, defense={"name": "indicator", "lr": 1e30, "epochs": 1, "batches": 3})
    assert wild.weights_sha256 == late.weights_sha256
    assert "could not plant" in wild.remarks[0]


PLANTING = {"name": "indicator_filter", "batches": 1, "epochs": 2, "start": 2, "threshold": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"defense": [PLANTING, "foolsgold"], "attack": "optimized_ipm", "attack.queries": 3},
        {"defense": [PLANTING, "median"], "attack": "lie", "update_vector": "state_dict"},
        {"defense": {"name": "fldetector", "start": 2, "window": 2}, "attack": "gaussian"},
        {"defense": {"name": "fldetector", "start": 2, "window": 2}, "attack": "agr_tailored"},
    ],
)
def test_resuming(cell, change, tmp_path, stop, assert_ends_as_unbroken):  # noqa: F811
    settings, out = {**cell, **change, "per_round": 12, "rounds": 6}, tmp_path / "cell"
    for after in (3, 4):
        stop(settings, out, after)
    assert_ends_as_unbroken(settings, out)
    assert not torch.tensor(CellFolder(out).read_clients()["score"][3]).isnan().all()


def test_a_learned_triggers_control_run_gets_its_own_broadcast(cell):
    cell |= {"defense": "scale+fedavg", "attackers": "count"}
    plugins = [*cell["plugins"], Path(__file__).parents[2] / "examples" / "my_trigger.py"]
    attacked = first_round({**cell, "plugins": plugins, "attack": "patch"})
    assert torch.equal(attacked.twin["weights"], first_round(cell).weights)
