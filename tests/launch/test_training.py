import signal

import pytest

import fl
from fl.errors import InputError
from fl.launch.pool import Pool
from fl.store.lease import hold
from fl.studies.manifest import find_manifests
from tests.workflow.project import SETTINGS, is_training, until, weights_of


def test_no_failure_or_crash_costs_another_cell(project):
    cells = project.moody_study("abcde")
    project.fl("plan", "mine.yaml")
    project.mood("a", "kill"), project.mood("b", "raise")
    pids = [project.mood(tag, "pid") for tag in "de"]
    with hold(cells["c"]):
        unfinished = Pool().train(folder.path for folder in cells.values())
    assert unfinished == [cells["a"].path, cells["b"].path]
    assert [tag for tag in cells if cells[tag].result.exists()] == ["d", "e"]
    assert "SIGKILL" in cells["a"].read_attempt().cause
    assert cells["a"].read_attempt().lacked == "memory"
    assert "in a bad mood" in cells["b"].read_attempt().cause
    assert "Traceback" in cells["b"].log.read_text()
    assert pids[0].read_text() == pids[1].read_text()


def test_a_signal_stops_all_workers_at_a_checkpoint_and_starts_no_more_cells(project):
    cells = project.moody_study("abc", {"rounds": 200})
    project.fl("plan", "mine.yaml")
    project.mood("a", "slow"), project.mood("b", "slow")
    process = project.start("fl", "train", "--workers=2", *(f.path for f in cells.values()))
    until(lambda: is_training(cells["a"]) and is_training(cells["b"]))
    process.send_signal(signal.SIGINT)
    assert "3 of 3 cells did not finish" in project.finish(process, ok=False)
    assert [folder.checkpoints[0].exists() for folder in cells.values()] == [True, True, False]
    assert cells["a"].read_attempt().state == "interrupted"


def test_a_sweep_returns_a_row_for_each_cell_and_skips_finished_ones(project):
    cells = [{"defense": "fedavg"}, {"defense": "moody", "plugins": ["moody.py"]}]
    bad = project.mood("a", "raise")
    first = fl.sweep(cells, grid={"seed": [0]}, workers=1, **SETTINGS)
    assert list(first.status) == ["done", "failed"] and find_manifests(project.results) == []
    bad.unlink()
    before = project.snapshot("cells/*/result.json")
    second = fl.sweep(cells, grid={"seed": range(2)}, workers=1, name="mine", **SETTINGS)
    assert list(second.status) == ["done"] * 4 and list(second.seed) == [0, 1, 0, 1]
    assert before.items() <= project.snapshot("cells/*/result.json").items()
    assert second.final_accuracy[0] == fl.run(**SETTINGS).metrics["final_accuracy"]
    assert [manifest["name"] for manifest in find_manifests(project.results)] == ["mine"]

    words = [f"{key}={value}" for key, value in SETTINGS.items()]
    printed = project.fl("sweep", *words, "seed=[0,1]")
    assert "Nothing to train" in printed and second.cell[1] in printed
    assert "Nothing to train" in project.fl("plan", project.study(grid={"seed": [0, 1]}))


def test_a_pretraining_that_lost_its_weights_is_trained_again(project):
    (child,) = project.moody_study("a", {"init_from": {"rounds": 2}}).values()
    parent = type(child)(project.root / project.fl("plan", "mine.yaml").split()[-2])
    fl.run(**SETTINGS | {"rounds": 2, "malicious": 0}, out=parent.path)
    before = weights_of(parent)
    parent.weights.unlink()
    assert Pool(pretraining=True).train([parent.path]) == []
    assert parent.weights.exists() and weights_of(parent) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"seed": range(10**9)}}, "above the limit"),
        ({"cells": {"attack": "lie"}}, "list of settings"),
        ({"name": "cells"}, "cannot be named"),
        ({"slurm": {"gpu": 0}}, "Did you mean 'gpus'"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(project, arguments, message):
    with pytest.raises(InputError, match=message):
        fl.sweep(**arguments, **SETTINGS)
    assert not project.results.exists()
