"""Damaged files and mixed versions give marks, never numbers or tracebacks."""

import numpy as np
import pytest

from fl.report.figures import draw
from fl.report.load.summary import summary_frame
from fl.report.spec import Figure
from fl.store.folder import cell_folder
from fl.store.status import CellStatus

DEFENSES = ["fedavg", "median", "krum"]
HARMS = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) * 2 // 3],
    "garbled": lambda content: content.replace(b"NUMPY", b"\xffUMPY").replace(b"0.2", b"0.x"),
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_a_cell_with_damaged_rounds_has_no_number(invent, harm):
    def outcome(s):
        return {"final_accuracy": len(s["defense"]) / 10, "accuracies": [0.1, 0.2, 0.3, 0.4]}

    table = {"metric": "validation_accuracy"}
    study = invent(outcome, table, settings={"validation": 0.1}, grid={"defense": DEFENSES})
    assert study.one(rank="best")["defense"] == "krum"
    file = study.rows[2].folder.rounds
    file.write_bytes(harm(file.read_bytes()))

    krum = study.one(defense="krum")
    assert (krum["mean"], krum["damaged"]) == ("", "1")
    assert study.one(name="summary.csv", defense="krum")["status"] == "damaged"
    text = study.report()
    assert " damaged |" in text and study.rows[2].id in text and "those that have a number" in text
    (panel,) = draw(Figure(), study.rows).axes
    assert len(panel.lines) == 2 and "1 damaged" in panel.get_title()


def test_absent_rounds_are_marked_where_the_metric_needs_them(invent):
    study = invent(table={"metric": ["late_accuracy", "final_accuracy"]}, grid={"seed": [0, 1]})
    study.rows[0].folder.rounds.unlink()
    assert [(r["n"], r["damaged"]) for r in study.records()] == [("1", "1"), ("2", "0")]


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
@pytest.mark.parametrize(
    ("kind", "file"), [("verdicts", "clients"), ("ranks", "clients"), ("classes", "records")]
)
def test_a_figure_names_a_damaged_array(invent, harm, kind, file):
    rows = invent(settings={"attack": "lie"}).rows
    np.savez(rows[0].folder.records, round=[2], classes=[[0.25, 0.75]])
    assert not any("npz" in t.get_text() for t in draw(Figure(kind=kind), rows).axes[0].texts)
    path = getattr(rows[0].folder, file)
    path.write_bytes(harm(path.read_bytes()))
    assert draw(Figure(kind=kind), rows).axes[0].texts[0].get_text() == f"{file}.npz is damaged"


@pytest.fixture
def unchecked(monkeypatch):
    """The guard must hold even if every other check lets a result pass as current."""

    def state(results, cell):
        return CellStatus("done", cell_folder(results, cell["id"]).read_result())

    monkeypatch.setattr("fl.report.load.rows.entry_status", state)


@pytest.mark.parametrize(
    ("part", "key", "name"),
    [("data", "digits", "data digits"), ("methods", "attack:lie", "attack lie")],
)
def test_seeds_of_two_versions_are_not_averaged(invent, unchecked, part, key, name):
    def outcome(s):
        return {"fingerprint": {part: {key: f"version {s['seed']}"}}}

    study = invent(outcome, {}, settings={"attack": "lie"}, grid={"seed": [0, 1]})
    assert (study.one()["mean"], study.one()["mixed"]) == ("", name)
    assert "mixed versions |" in study.report() and f"versions of {name}." in study.report()
    assert summary_frame(study.results, study.manifest)["mixed"].tolist() == [name, name]
    (panel,) = draw(Figure(), study.rows).axes
    assert not panel.lines and "mixed versions" in panel.get_title()


def test_entries_of_two_versions_are_not_compared(invent, unchecked):
    def outcome(s):
        old = (s["defense"], s["attack"]) == ("median", "fang")
        accuracy = 0.9 if s["defense"] == "median" else 0.5
        return {"final_accuracy": accuracy, "fingerprint": {"data": {"digits": str(old)}}}

    grid = {"defense": ["median", "fedavg"], "attack": ["lie", "fang"]}
    study = invent(outcome, {"worst": True, "versus": "fedavg"}, grid=grid)
    found = [(r["mean"], r["rank"]) for r in study.records(defense="median")]
    assert found == [("0.9", "best"), ("0.9", ""), ("", ""), ("0.4", ""), ("", ""), ("", "")]
    assert "Do not compare them" in study.report()


def test_data_that_is_read_another_way_is_no_other_version(invent, unchecked):
    def outcome(s):
        return {"fingerprint": {"data": {"digits": str(s["test_share"])}}}

    study = invent(outcome, {"columns": "test_share"}, grid={"test_share": [0.2, 0.3]})
    assert "ixed" not in study.report()
