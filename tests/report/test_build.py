import json
import shutil
from pathlib import Path

import pytest

from fl.cli.report import command
from fl.errors import InputError
from fl.report.load.summary import summary_frame

GRID = {"attack": ["none", "lie"], "defense": ["fedavg", {"name": "fedgram", "drop": 0.2}]}
FORMAT_1 = Path(__file__).parent / "format1"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_the_summary_has_a_row_for_every_cell(invent):
    study = invent(lambda s: 0.25 if s["attack"] == "none" else "stale", grid=GRID)
    records = study.records("summary.csv")
    assert [r["cell"] for r in records] == [cell["id"] for cell in study.manifest["cells"]]
    assert [
        (r["defense"], r["defense.drop"], r["status"], r["final_accuracy"]) for r in records
    ] == [
        ("fedavg", "", "done", "0.25"),
        ("fedgram", "0.2", "done", "0.25"),
        ("fedavg", "", "stale", ""),
        ("fedgram", "0.2", "stale", ""),
    ]
    frame = summary_frame(study.results, study.manifest)
    assert list(frame) == list(records[0])
    assert frame["final_accuracy"].isna().tolist() == [False, False, True, True]


def test_a_copy_of_the_results_gives_the_same_bytes(invent, tmp_path):
    study = invent(grid=GRID, figures={"f": {}})
    shutil.copytree(study.results, tmp_path / "moved")
    command(results=study.results)
    command(results=tmp_path / "moved")
    assert contents(tmp_path / "moved" / "mine") == contents(study.folder)
    assert not any(str(tmp_path).encode() in file for file in contents(study.folder).values())


def test_what_is_no_longer_declared_is_removed(invent):
    invent(table={}, grid=GRID, figures={"f": {}}).report(figures=True)
    study = invent(tables={"other": {}}, grid=GRID)
    study.report(figures=True)
    left = {path.name for path in study.folder.glob("*/*")}
    assert left == {"other.md", "other.csv", "other.tex"}


def test_one_study_is_printed(invent, capsys):
    study = invent(table={}, grid=GRID)
    command(results=study.results, tables_only=True)
    assert "50.00" not in capsys.readouterr().out
    command(["mine"], study.results, tables_only=True)
    assert (study.folder / "tables/t.md").read_text() in capsys.readouterr().out


def test_a_wrong_name_or_folder_is_explained(invent, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'mine'"):
        command(["mien"], invent(grid=GRID).results)
    with pytest.raises(InputError, match="holds no study"):
        command(results=tmp_path / "nowhere")


def test_results_of_format_1_still_open(tmp_path, monkeypatch):
    """The stored files are never regenerated."""
    # Methods may gain versions, and these results must not merely show as stale then.
    monkeypatch.setattr("fl.store.status.differences", lambda stored, current: [])
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    (result,) = (json.loads(path.read_text()) for path in tmp_path.glob("cells/*/result.json"))

    command(results=tmp_path)

    assert result["format"] == 1
    final = result["metrics"]["final_accuracy"]
    assert (
        f"done,{result['metrics']['best_accuracy']},{final}"
        in (tmp_path / "old/summary.csv").read_text()
    )
    assert f"{100 * final:.2f}" in (tmp_path / "old/tables/accuracy.md").read_text()
    assert (tmp_path / "old/report.html").read_text().count("<img") == 3


def test_a_checkpoint_of_format_1_still_resumes(tmp_path, monkeypatch):
    import fl

    monkeypatch.setattr("fl.engine.runner.checkpoints.differences", lambda stored, current: [])
    shutil.copy(FORMAT_1 / "checkpoint.pt", tmp_path)
    settings = {"model": "mlp", "clients": 12, "per_round": 8, "rounds": 3, "device": "cpu"}
    assert len(fl.run(**settings, attack="lie", defense="fedrola", out=tmp_path).rounds) == 3
    assert "resumes after round 2" in (tmp_path / "log.txt").read_text()


def test_only_drawn_arrays_are_listed_and_the_rest_may_be_deleted(invent, capsys):
    figures = {"f": {"kind": "ranks", "filter": {"attack": "lie", "defense": "fedavg"}}}
    inspect = [{"filter": {"attack": "lie", "defense": "fedgram"}}]
    study = invent(grid=GRID, figures=figures, inspect=inspect)
    study.report(figures=True)
    before = contents(study.folder)

    command(results=study.results, drawn=True)

    listed = set(map(Path, capsys.readouterr().out.splitlines()))
    assert listed == {row.folder.clients for row in study.rows[2:]}
    for path in set(study.results.glob("cells/*/*.npz")) - listed:
        path.unlink()
    study.report(figures=True)
    assert contents(study.folder) == before


def test_tables_need_only_the_results_and_the_page_names_what_is_absent(invent):
    study = invent(grid=GRID, figures={"f": {}}, inspect=[{"filter": {"attack": "lie"}}])
    tables = study.report()
    for row in study.rows:
        row.folder.rounds.unlink()
        row.folder.clients.unlink()
    assert study.report(figures=True) == tables
    assert "rounds.csv is absent (4 of the cells)" in (study.folder / "report.html").read_text()
