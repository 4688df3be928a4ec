"""A plugin's metric, added to a study that has already run."""

import csv
import json
import subprocess
import sys

import pytest
import yaml
from pytest import approx

from fl import InputError, register_metric
from fl.engine.runner.cell import run_cell
from fl.launch.plan import make_plan
from fl.studies.study import read_study

METRIC = """
import fl

@fl.register_metric("{name}", higher_is_better=False, unit="%")
def wrong(cell):
    return {formula}
"""


def fl(folder, *words):
    command = [sys.executable, "-m", "fl", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def report(tmp_path, tiny):
    study = {"settings": tiny, "grid": {"defense": ["fedavg", "krum"]}}
    path, results = tmp_path / "mine.yaml", tmp_path / "results"
    path.write_text(json.dumps(study))
    plan = make_plan([read_study(path)], results)
    plan.record()
    for cell in plan.todo:
        run_cell(cell, results / "cells" / cell.id)

    def report(formula, name="mistakes", *options):
        (tmp_path / "metric.py").write_text(METRIC.format(name=name, formula=formula))
        shown = {
            "tables": {"t": {"metric": [name, "final_accuracy"]}},
            "figures": {"f": {"kind": "bars", "metric": name}},
        }
        path.write_text(yaml.safe_dump(study | shown | {"plugins": ["metric.py"]}))
        return fl(tmp_path, "report", "mine", *options)

    return report


def entries(folder, metric):
    rows = csv.DictReader((folder / "results/mine/tables/t.csv").read_text().splitlines())
    return {row["defense"]: row for row in rows if row["metric"] == metric}


def test_it_shows_in_tables_and_figures_and_follows_an_edit_with_no_training(report, tmp_path):
    done = report("(cell.labels != cell.predictions).mean()")
    assert done.returncode == 0, done.stderr
    own, accuracy = entries(tmp_path, "mistakes"), entries(tmp_path, "final_accuracy")
    for defense in ("fedavg", "krum"):
        assert float(own[defense]["mean"]) == approx(1 - float(accuracy[defense]["mean"]))
        assert own[defense]["rank"] == accuracy[defense]["rank"]
    assert (tmp_path / "results/mine/figures/f.pdf").exists()

    next(tmp_path.glob("results/cells/*-krum-*/answers.npz")).unlink()
    done = report("len(cell.rounds) / 100 + 0 * cell.labels[0]", "mistakes", "--tables-only")
    own = entries(tmp_path, "mistakes")
    assert (float(own["fedavg"]["mean"]), own["krum"]["mean"]) == (0.02, "")
    assert "n/a" in done.stdout and "1 of the cells lack this metric" in done.stdout


def test_a_faulty_one_is_named(report):
    for formula, name, message in [
        ("1 / 0", "mistakes", "line 6: ZeroDivisionError"),
        ("cell.labels", "mistakes", "gave a ndarray"),
    ]:
        done = report(formula, name, "--tables-only")
        assert done.returncode == 1 and message in done.stderr, done.stderr
    with pytest.raises(InputError, match="'fpr' is already taken"):
        register_metric("fpr", higher_is_better=False)
