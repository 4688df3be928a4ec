"""Both papers' studies on tiny data, so that each table and figure is produced."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from fl.engine.runner.cell import run_cell
from fl.metrics.remarks import on_settings
from fl.report.build import write_study
from fl.report.figures.figure_grid import FigureGrid
from fl.report.spec import check, read_report
from fl.settings.reading import read_yaml
from fl.studies.manifest import manifest_of
from fl.studies.study import read_study

STUDIES = Path(__file__).parents[2] / "config" / "studies"
SHRUNK = {"model": "mlp", "rounds": 2, "local_steps": 1, "batch_size": 4, "device": "cpu"}
FEDERATIONS = {
    "fedgram": {"clients": 20, "per_round": 8, "server_pool": 20},
    "xmam": {"clients": 20, "per_round": 15, "init_from.rounds": 2, "init_from.per_round": 15},
}


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    sets = {"cifar10": 10, "svhn": 10, "cifar100": 20, "mnist": 10, "southwest": 1}
    for name, classes in sets.items():
        looks = rng.integers(200, size=(classes, 8, 8, 1 if name == "mnist" else 3))
        arrays = {}
        for split, count in (("train", 240), ("test", 40)):
            y = arrays[f"{split}_y"] = np.arange(count) % classes
            arrays[f"{split}_x"] = (looks[y] + rng.integers(56, size=looks[y].shape)).astype(
                "uint8"
            )
        np.savez(folder / f"{name}.npz", **arrays)
    return folder


def with_few_green_cars(value):
    """The real indices lie beyond the tiny training set."""
    if isinstance(value, dict):
        return {key: with_few_green_cars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_few_green_cars(item) for item in value]
    few = {"name": "semantic", "indices": [1, 11, 21], "test_indices": [31]}
    return few if value == "semantic" else value


def fill(cells, folder):
    """Train a cell for each pair of attack and defense, and for each value of any other setting.

    The others get a copy of their pair's result.
    """
    trained, seen = {}, set()
    for cell in cells:
        settings = cell.settings
        pair = repr(settings.attack), repr(settings.defense), repr(settings.record)
        values = {(key, repr(value)) for key, value in settings}
        if pair not in trained or values - seen:
            run_cell(cell, folder / cell.id)
            trained[pair], seen = cell, seen | values
            continue
        shutil.copytree(folder / trained[pair].id, folder / cell.id)
        path = folder / cell.id / "result.json"
        own = {"cell": cell.id, "fingerprint": cell.fingerprint()}
        path.write_text(json.dumps(json.loads(path.read_text()) | own))


@pytest.mark.parametrize("name", ["fedgram", "xmam"])
def test_a_paper_fills_every_table_and_figure(name, data_dir, tmp_path, monkeypatch):
    content = read_yaml(STUDIES / f"{name}.yaml")
    content |= {key: with_few_green_cars(content[key]) for key in ("settings", "grids")}
    (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    study = read_study(
        tmp_path / f"{name}.yaml", {**SHRUNK, **FEDERATIONS[name], "data_dir": data_dir}
    )
    manifest = manifest_of(study)
    check(manifest)
    fill(study.cells, tmp_path / "cells")
    blanks = []
    monkeypatch.setattr(FigureGrid, "blank", lambda grid, panel, reason: blanks.append(reason))

    write_study(tmp_path, manifest)

    folder, report = tmp_path / study.name, read_report(manifest)
    assert not blanks
    for table in report.tables:
        with (folder / "tables" / f"{table}.csv").open() as file:
            entries = list(csv.DictReader(file))
        assert any(entry["mean"] for entry in entries), table
        assert {entry["missing"] + entry["failed"] + entry["stale"] for entry in entries} == {"000"}
        assert {entry["source"] for entry in entries} == {"ours"}, "this is no reproduction"
    drawn = {path.name for path in (folder / "figures").iterdir()}
    assert drawn == {
        f"{figure}.{kind}" for figure in report.figures for kind in ("png", "pdf", "tex")
    }
    assert (folder / "report.html").read_text().count("<img") > len(report.figures)


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_declaration_of_a_shipped_study_selects_cells(path, capsys):
    check(manifest_of(read_study(path)))
    assert capsys.readouterr().err == ""


def test_the_full_length_cell_is_the_fedgram_study_s_own():
    ids = {cell.id for cell in read_study(STUDIES / "fedgram.yaml").cells}
    assert read_study(STUDIES / "cifar10-full.yaml").cells[0].id in ids


def test_xmam_pretrains_once_and_without_the_green_cars():
    parent, other = manifest_of(read_study(STUDIES / "xmam.yaml"))["parents"]
    assert (parent["settings"]["dataset"], other["settings"]["dataset"]) == ("cifar10", "mnist")
    assert parent["settings"]["watch"]["name"] == "semantic"


def test_rules_that_suffer_from_bf16_train_in_float32_unless_another_takes_their_place():
    cells = read_study(STUDIES / "fedgram.yaml").cells
    assert {c.settings.defense.name for c in cells if c.settings.precision == "fp32"} == {
        *("trimmed_mean", "bucketing", "bulyan", "foundationfl", "fedgram_trim")
    }
    assert not any(on_settings(cell.stored_settings()) for cell in cells)
    others = read_study(STUDIES / "fedgram-readings.yaml", {"defense": "krum"}).cells
    assert {cell.settings.precision for cell in others} == {"bf16"}
