"""A run that has failed is never scored as a success."""

import math
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import fl
from fl import data
from fl.cli.report import command as report
from fl.engine.hardware import configured
from fl.engine.runner.cell import run_cell
from fl.engine.simulation import Simulation
from fl.launch.plan import make_plan
from fl.settings import registry
from fl.settings.resolve import resolve
from fl.store.folder import cell_folder
from fl.studies.study import read_study
from tests.cheap import cheap


@pytest.fixture
def learning(tiny):
    return tiny | {"lr": 0.5, "local_steps": 5, "batch_size": 16, "attackers": "count"}


def reported(**content):
    """Train a study here, and return its first table and its page."""
    Path("s.yaml").write_text(yaml.safe_dump(content))
    plan = make_plan([read_study("s.yaml")], Path("results"))
    plan.record()
    for cell in plan.todo:
        run_cell(cell, cell_folder(plan.results, cell.id).path)
    report(["s"])
    table = pd.read_csv("results/s/tables/t.csv").fillna({"rank": ""})
    return table.set_index(["metric", "defense"]), Path("results/s/report.html").read_text()


def test_a_model_that_diverges_has_lost(learning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    attack = {"name": "scaling", "strength": 1e30}
    settings = learning | {"attack": attack, "init_from": {"rounds": 10, "lr": 0.5}}
    metrics = ["final_accuracy", "best_accuracy", "attack_success", "late_accuracy", "macro_f1"]
    table, page = reported(
        settings=settings, grid={"defense": ["fedavg", "median"]}, tables={"t": {"metric": metrics}}
    )
    lost, held = (table.xs(name, level="defense") for name in ("fedavg", "median"))
    assert set(lost["rank"]) == {""} and (lost.diverged == 1).all()
    assert sorted(lost["mean"].dropna()) == [0.1] * 4 and held["mean"].max() > 0.7
    assert "Median is the only ranked defense" in page
    assert "Not ranked, since runs diverged: FedAvg" in page


def test_validation_accuracy_is_the_final_models(learning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    late = {"attack": {"name": "sign_flip", "strength": 5}, "attack_start": 11, "rounds": 13}
    table, _ = reported(
        settings=learning | late | {"validation": 0.1},
        grid={"defense": ["fedavg", "median"]},
        tables={"t": {"metric": "validation_accuracy"}},
    )
    fedavg, median = table["mean"]
    rounds = [pd.read_csv(path) for path in sorted(Path().glob("results/cells/*/rounds.csv"))]
    assert [fedavg, median] == pytest.approx([one.validation_accuracy.iloc[-1] for one in rounds])
    assert fedavg < median < rounds[0].validation_accuracy.max()


def with_strength():
    entries = (entry for entry in registry.entries("attack") if not entry.plugin)
    having = [e.name for e in entries if "strength" in e.value.model_fields]
    return [name for name in having if name not in ("semantic", "edge_case", "bn_poison")]


@pytest.mark.parametrize("name", with_strength())
@pytest.mark.parametrize("strength", [1e40, 1e300])
def test_no_attack_is_too_strong_to_arrive(learning, name, strength):
    try:
        result = fl.run(**learning, attack=cheap(name) | {"strength": strength}, defense="median")
    except fl.InputError as error:
        assert "'strength' cannot be" in str(error)
    else:
        assert result.status == "done" and result.rounds.non_finite.sum() == 0


def test_the_stronger_attack_does_no_less_harm(learning):
    cell = learning | {"rounds": 6, "attack": "gaussian"}
    assert fl.run(**cell | {"attack.strength": 1e40}).metrics["final_accuracy"] <= 0.1
    dropping = fl.run(**cell | {"attack.strength": 1e40, "defense": "krum"})
    assert dropping.metrics["tpr"] == 1 and dropping.rounds.non_finite.sum() == 0


def test_what_the_guard_drops_is_no_detection(learning):
    @fl.register
    class Broken(fl.Attack):
        name = "broken"

        def rewrite(self, trained, view):
            return trained.own.rows * math.nan, trained.own.stats

    result = fl.run(**learning, attack="broken", defense="random_drop")
    assert result.rounds.non_finite.tolist() == [2, 2] and result.metrics["tpr"] is None
    assert result.metrics["fpr"] == 1 / 6 and "not finite" in result.remarks[-1]


@pytest.mark.parametrize(
    ("validation", "spoiled", "diverged"),
    [(0, "test", True), (0.1, "test", False), (0.1, "validation", True)],
)
def test_a_validation_set_decides_divergence_in_place_of_the_test_set(
    tiny, monkeypatch, validation, spoiled, diverged
):
    settings, cpu = resolve(tiny | {"validation": validation}), torch.device("cpu")
    with configured(cpu, 1):
        simulation = Simulation(settings, data.load("digits", settings), cpu)
        examples = getattr(simulation.federation, spoiled)
        inputs = type(examples).inputs

        def spoiling(self, *given):
            return inputs(self, *given) * (math.nan if self is examples else 1)

        monkeypatch.setattr(type(examples), "inputs", spoiling)
        rows = [simulation.advance() for _ in range(2)]
    assert simulation.state.diverged == diverged
    assert math.isnan(rows[-1]["loss"]) == (spoiled == "test")
    assert "validation_loss" not in rows[-1]
