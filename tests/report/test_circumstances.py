"""Every table says what attackers knew, and how to mend the cells that went wrong."""

import html
import shlex
from pathlib import Path

import pytest

from fl.launch.config import read_workflow_config
from fl.report.mending import remedy, training_command
from fl.studies.manifest import manifest_of
from fl.studies.origins import origin_of
from fl.studies.study import read_study


def every_format(study):
    study.report(figures=True)
    files = ("tables/t.md", "tables/t.tex", "report.html")
    return [html.unescape((study.folder / file).read_text()) for file in files]


@pytest.mark.parametrize(
    ("knowledge", "words"),
    [
        ("own", "only their own clients' data and the global models"),
        ("benign", "but no secret of the server"),
        ("all", "and the server's data"),
    ],
)
def test_every_format_says_what_attackers_knew(invent, knowledge, words):
    grid = {"attack": ["none", "lie", "label_flip"]}
    study = invent(table={"worst": True}, settings={"knowledge": knowledge}, grid=grid)
    for text in every_format(study):
        assert f"{words} (knowledge: {knowledge})" in text
        assert ("Attacks that read no updates" in text) == (knowledge != "own")
    assert [r["attackers_knew"] for r in study.records()] == ["", knowledge, "own", knowledge]


def test_an_attack_that_reads_no_updates_uses_none_of_the_knowledge(invent):
    study = invent(table={}, settings={"knowledge": "all"}, grid={"attack": ["mpaf", "trigger"]})
    assert "no attack here reads updates" in study.report() and "server" not in study.report()


def test_a_table_that_mixes_threat_models_says_who_had_which(invent):
    cells = [{"attack": "lie", "knowledge": "own"}, {"attack": "fang", "knowledge": "all"}]
    text = invent(table={}, grids={"main": {"cells": cells}}).report()
    assert "For lie, attackers were allowed to know only" in text
    assert "For fang, attackers were allowed to know their own" in text


def test_each_trouble_has_its_cause_its_round_and_its_command(invent):
    states = {"fedavg": "failed", "median": "missing", "krum": {"status": "diverged"}}
    states["rfa"] = "stale"
    study = invent(lambda s: states[s["defense"]], {}, grid={"defense": list(states)})
    for text in every_format(study):
        assert "Failed after round 1 (out of memory)" in text and "Diverged in round 2" in text
        assert "Missing, since its training has not finished" in text and "Stale (" in text
    manifest, rows = study.manifest, study.rows
    train = "snakemake --cores all --config study=mine.yaml"
    commands = [remedy(study.results, manifest, [row]).command for row in rows]
    assert commands == [train, train, f"fl inspect {rows[2].id}", f"{train} rerun_stale=true"]
    assert "sweep" in remedy(study.results, manifest | {"origin": {}}, rows[:1]).advice


def test_the_command_plans_the_same_study_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Ada's studies").mkdir()
    Path("Ada's studies/s.yaml").write_text("grid: {defense: [fedgram]}")
    overrides = {"rounds": 3, "seed": [1, 2], "attack": {"name": "lie"}, "lr": 1e-05}
    study = read_study(
        "Ada's studies/s.yaml", overrides | {"label_column": "a b", "defense.drop": 0.1}
    )
    manifest = manifest_of(study) | {"origin": origin_of(study, tmp_path)}
    words = shlex.split(training_command(tmp_path / "out", manifest, False))
    config = read_workflow_config(dict(word.split("=", 1) for word in words[4:]))
    again = read_study(config.study, config.set)
    assert (again.name, config.results_dir) == (study.name, Path("out"))
    assert [cell.id for cell in again.cells] == [cell.id for cell in study.cells]
