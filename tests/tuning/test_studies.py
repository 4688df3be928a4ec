"""A study with `tune`, before, during and after tuning."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

from fl.cli import bundle, report, status
from fl.cli import tune as tune_command
from fl.errors import InputError
from fl.files import write_json
from fl.launch.plan import make_plan
from fl.launch.tune import tune
from fl.store.folder import cell_folder
from fl.studies.manifest import current_manifest
from fl.studies.study import read_study
from fl.tuning.protocol import Protocol
from tests.workflow.project import SETTINGS, pretend_finished, write_toy
from tests.workflow.test_workflow import RUN, jobs

TUNE = {"budget": 3, "against": ["lie"]}


def planned(project, **options):
    study = read_study(project.root / "mine.yaml", results=project.results)
    plan = make_plan([study], project.results, **options)
    plan.record()
    return plan


def finish(project, entry, validation=0.5):
    folder = pretend_finished(project.results, entry)
    extra = {"environment": {"precision": "fp32"}, "chance": 0.1}
    write_json(folder.result, folder.read_result() | extra)
    rounds = range(1, entry["settings"]["rounds"] + 1)
    columns = {"round": rounds, "accuracy": 1 - validation, "validation_accuracy": validation}
    pd.DataFrame(columns).to_csv(folder.rounds, index=False)


def finish_draws(project, plan, winner):
    (manifest,) = plan.manifests
    for search in manifest["searches"]:
        for trial in search["trials"]:
            for (id,) in trial["cells"].values():
                finish(project, plan.entries[id], 0.9 if trial["draw"] == winner else 0.5)


def table(project, name):
    report.command(["mine"], project.results, tables_only=True)
    return pd.read_csv(project.results / "mine" / "tables" / f"{name}.csv")


def test_each_task_is_tuned_once_whatever_its_attackers(project):
    defenses = {"defense": ["median", "norm_bound"], "beta": [0.5, 2], "seed": [0, 1]}
    attacked = {"attack": "lie", "malicious": [0.2, 0.4], "attack_stop": [1, 2]}
    grids = {
        "clean": {"settings": {"malicious": 0}, "grid": defenses},
        "attacked": {"settings": {"knowledge": "own"}, "grid": defenses | attacked},
        "rates": {"grid": {"defense": "median", "beta": 2, "lr": [0.1]}},
    }
    project.study(grids=grids, tune=TUNE)
    plan = planned(project)
    searches = plan.manifests[0]["searches"]
    assert sorted(len(search["ranges"]) for search in searches) == [1, 2, 2, 3, 3]
    # Draw 0 of `rates` is also that of the other median with this beta.
    assert len(plan.todo) == 5 * 3 * 2 - 2 and len(plan.untuned) == 8 + 32 + 1
    threats = {(s.malicious, s.knowledge, s.attack_stop) for s in (c.settings for c in plan.todo)}
    assert threats == {(0.4, "own", None)}
    assert {(cell.settings.seed, cell.settings.validation) for cell in plan.todo} == {(9000, 0.1)}
    appendix = table(project, "tuning")
    assert len(appendix.groupby(["task", "defense"])) == 5 and appendix.chosen.isna().all()
    assert len(planned(project, only={"defense": "norm_bound", "beta": 2}).todo) == 3 * 2


def test_an_untuned_result_never_passes_as_tuned(project):
    project.study(grid={"defense": ["norm_bound"]})
    (untuned,) = planned(project).manifests[0]["cells"]
    finish(project, untuned)
    assert table(project, "accuracy").missing.tolist() == [0]
    project.study(grid={"defense": ["norm_bound"]}, tune=TUNE)
    assert table(project, "accuracy").missing.tolist() == [1]

    finish_draws(project, planned(project), winner=0)
    plan = planned(project)
    assert not plan.todo and plan.manifests[0]["cells"][0]["id"] == untuned["id"]


@pytest.mark.parametrize("fault", ["lost", "stale", "overtaken"])
def test_a_choice_stands_only_while_its_draws_do(project, fault, capsys):
    project.study(grid={"defense": ["median", "norm_bound"]}, tune=TUNE)
    finish_draws(project, planned(project), winner=2)
    plan = planned(project)
    (manifest,) = plan.manifests
    values = manifest["searches"][1]["trials"][2]["values"]
    chosen = plan.todo[1].settings
    assert [chosen.lr, chosen.worker_momentum, chosen.defense.factor] == [*values.values()]
    assert (chosen.seed, chosen.validation, plan.tunes) == (0, 0, False)
    for entry in manifest["cells"]:
        finish(project, entry)
    assert table(project, "accuracy").missing.tolist() == [0, 0]

    loser = [plan.entries[id] for (id,) in manifest["searches"][1]["trials"][1]["cells"].values()]
    if fault == "lost":
        shutil.rmtree(cell_folder(project.results, loser[0]["id"]).path)
    elif fault == "stale":
        loser[0]["fingerprint"]["methods"]["engine"] = "0"
        finish(project, loser[0])
    else:
        for entry in loser:
            finish(project, entry, 1.0)
    assert table(project, "accuracy").missing.tolist() == [0, 1]
    status.command(["mine"], project.results)
    waits = "1 of 2 choices made; waiting for the draws of norm_bound" in capsys.readouterr().out
    assert waits == table(project, "tuning").chosen.isna().any() == (fault != "overtaken")
    again = planned(project)
    winners = [search["winner"] for search in again.manifests[0]["searches"]]
    expected = {"lost": (None, 1, True), "stale": (None, 0, False), "overtaken": (1, 1, False)}
    assert (winners[0], winners[1], len(again.todo), again.tunes) == (2, *expected[fault])


def test_the_appendix_keeps_its_name(project):
    project.study(tune=TUNE, tables={"tuning": {}})
    with pytest.raises(InputError, match="Rename your own"):
        planned(project)


def test_a_draw_without_a_result_stops_the_command(project):
    with pytest.raises(InputError, match="Nothing was chosen for median, since 2 of its cells"):
        tune({"median": "median"}, SETTINGS, Protocol(budget=2), project.results, lambda cells: 0)


def test_no_test_example_has_any_effect(project, capsys):
    """The second data set has other test images, labels, balance of classes and size."""
    rng, found, tested = np.random.default_rng(1), [], []
    for name in ("first", "second"):
        write_toy(path := project.root / name / "toy.npz")
        if name == "second":
            test = {"test_x": rng.integers(256, size=(7, 4, 4, 1), dtype=np.uint8)}
            np.savez(path, **{**np.load(path), **test, "test_y": np.array([0, 0, 0, 0, 0, 1, 2])})
        given = SETTINGS | {"dataset": path, "malicious": 0.34, "validation": 0.3}
        words = ["clip+median", *(f"{key}={value}" for key, value in given.items())]
        run = partial(tune_command.command, words, 4, ["sign_flip"], workers=1)
        run(as_json=True, results=path.parent / "results")
        found.append(json.loads(capsys.readouterr().out))
        results = sorted(path.parent.glob("results/cells/*/result.json"))
        tested.append(
            [json.loads(file.read_text())["metrics"]["final_accuracy"] for file in results]
        )
    assert found[0] == found[1] and tested[0] != tested[1] and len(tested[0]) == 8
    trials = found[0]["clip+median"]["trials"]
    assert len({trial["worst"] for trial in trials}) > 1
    assert all(trial["broken"] for trial in trials)  # The toy's images are noise.
    best = max(trials, key=lambda trial: sum(trial["validation_accuracy"].values()))
    assert found[0]["clip+median"]["chosen"]["lr"] == best["values"]["lr"]
    run(results=path.parent / "results")
    assert capsys.readouterr().out.count("chosen") == 1


def test_one_snakemake_command_tunes_and_runs_the_grid(project, tmp_path, capsys):
    grid = {"defense": ["moody", "clip+median"], "attack": ["none", "sign_flip"]}
    tune = {"budget": 2, "against": "sign_flip", "fixed": "worker_momentum"}
    alone = "local={pack: 20}"  # One job for each step, since each job takes seconds to start.
    project.study("mine", {"malicious": 0.34}, plugins=["moody.py"], grid=grid, tune=tune)
    output = project.snakemake("results/mine/tables/tuning.tex", *RUN, alone)
    assert jobs(output)["after_tuning"] == 1
    accuracy, appendix = table(project, "accuracy"), table(project, "tuning")
    assert "lr" not in accuracy and accuracy["mean"].notna().sum() == 4
    assert set(accuracy.defense) == set(appendix.defense) == {"moody", "clip+median"}
    summary = pd.read_csv(project.results / "mine" / "summary.csv")
    assert list(summary.lr) == 2 * list(appendix.chosen[appendix.parameter == "lr"])

    bundle.command(["mine"], results=project.results)
    clone = project.clone(tmp_path / "clone")
    shutil.rmtree(clone.results / "cells")
    assert table(clone, "accuracy").equals(accuracy) and table(clone, "tuning").equals(appendix)
    status.command(["mine"], clone.results)
    assert "12 cells: 12 done" in capsys.readouterr().out
    plan = planned(clone)
    assert not plan.todo and not plan.untuned
    assert plan.manifests[0]["searches"] == current_manifest(project.results, "mine")["searches"]
