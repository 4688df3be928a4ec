"""What the commits 7a9f5a1 and 6c40bf4c stored is kept, unless its numbers were wrong.

Each wrote the folder of its name, which is never regenerated. Under `precision: auto` the study
`mine` ran in float32, and `fast` in bf16. Seed 1 was stopped after round 2, and left a checkpoint.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fl
from fl.cli.report import command as report
from fl.engine.runner.cell import run_cell
from fl.launch.plan import make_plan
from fl.store.folder import cell_folder
from fl.store.placement import thaw
from fl.studies.study import read_study

RESULTS = Path("results")


@pytest.fixture(autouse=True, params=["7a9f5a1", "6c40bf4c"])
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "p"))
    # The changelog's upgrade step: a backdoor keeps its cells by naming its earlier schedule.
    study = Path("mine.yaml")
    study.write_text(study.read_text().replace("name: scaling", "name: scaling, epochs: honest"))
    return request.param


def planned(name, **options):
    return make_plan([read_study(f"{name}.yaml", results=RESULTS)], RESULTS, **options)


def add_precision(name, precision):
    path = Path(f"{name}.yaml")
    path.write_text(path.read_text().replace("device: cpu", f"device: cpu, precision: {precision}"))


def stored():
    return {path: path.read_bytes() for path in RESULTS.glob("cells/*/result.json")}


def train(plan):
    plan.record()
    for cell in plan.todo:
        folder = cell_folder(RESULTS, cell.id)
        run_cell(thaw(folder), folder.path, rerun_stale=True)


@pytest.mark.parametrize("precision", [None, "auto", "fp32"])
def test_only_the_stopped_cell_trains_and_it_goes_on_from_its_checkpoint(precision):
    if precision:
        add_precision("mine", precision)
    before, folders, plan = stored(), set(RESULTS.glob("cells/*")), planned("mine")
    (stopped,) = plan.todo
    train(plan)
    folder = cell_folder(RESULTS, stopped.id)
    assert "resumes after round 2" in folder.log.read_text()
    assert before.items() < stored().items() and set(RESULTS.glob("cells/*")) == folders
    assert not planned("mine").todo
    settings = stopped.settings.describe()
    resumed, unbroken = fl.run(**settings, out=folder.path), fl.run(**settings)
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict())


def test_a_backdoor_under_the_new_default_is_a_new_cell():
    study, before = Path("mine.yaml"), {cell.id for cell in planned("mine").todo}
    study.write_text(study.read_text().replace(", epochs: honest", ""))
    (new,) = (cell for cell in planned("mine").todo if cell.id not in before)
    assert new.settings.attack.epochs == "auto" and not cell_folder(RESULTS, new.id).path.exists()


def test_those_with_wrong_numbers_are_stale_and_say_why():
    plan = planned("mine")
    stale = {plan.entries[id]["grids"][0]: plan.states[id].cause for id in plan.left_out["stale"]}
    assert stale == {
        "overflowed": "the attackers' updates overflowed, and were dropped",
        "own": "attackers knew only the data of those who were sampled",
    }
    train(planned("mine", rerun_stale=True))
    again = planned("mine")
    assert not again.todo and not again.left_out["stale"]


def test_a_new_cell_starts_from_the_stored_pretraining():
    settings = read_study("mine.yaml").cells[2].settings.describe() | {"defense": "median"}
    before = stored()
    assert list(fl.sweep(**settings, workers=1).status) == ["done"]
    assert before.items() < stored().items() and len(stored()) == len(before) + 1


def test_cells_in_bf16_are_neither_taken_for_float32_nor_trained_again_unasked():
    with pytest.raises(fl.InputError, match="2 cells .* ran in bf16.*add `precision: bf16`"):
        planned("fast")
    original = Path("fast.yaml").read_text()
    add_precision("fast", "fp32")
    assert [state.state for state in planned("fast").states.values()] == ["missing"] * 2
    Path("fast.yaml").write_text(original)
    add_precision("fast", "bf16")
    plan = planned("fast")
    (stopped,) = plan.todo
    train(plan)
    assert "resumes after round 2" in cell_folder(RESULTS, stopped.id).log.read_text()
    assert list(fl.load(RESULTS / "fast").precision_used) == ["bf16"] * 2


def test_a_folder_of_ones_own_says_which_precision_it_holds():
    row = fl.load(RESULTS / "fast").iloc[0]
    shutil.copytree(RESULTS / "cells" / row.cell, "own")
    settings = read_study("fast.yaml").cells[0].settings.describe()
    with pytest.raises(fl.InputError, match="trained in bf16. Set precision=bf16"):
        fl.run(**settings, out="own")
    result = fl.run(**settings | {"precision": row.precision}, out="own")
    assert (
        result.metrics["final_accuracy"] == row.final_accuracy and not Path("own/log.txt").exists()
    )


def test_they_are_scored_by_todays_rules_and_no_file_changes(release):
    before = stored()
    report(["mine"], RESULTS, tables_only=True)
    frame = fl.load(RESULTS / "mine")
    (diverged,) = frame[frame.status == "diverged"].itertuples()
    assert diverged.final_accuracy == diverged.late_accuracy == 0.1 < 0.5 < diverged.best_accuracy
    assert frame.attack_success.isna().all() and set(frame.precision) == {"fp32"}
    if release == "6c40bf4c":  # It stored 1.84.
        assert frame.epsilon.dropna().tolist() == pytest.approx([8.20], abs=0.005)
    assert stored() == before


@pytest.mark.parametrize(
    ("attack", "examples", "stale"),
    [("a_plugins", 100, True), ("a_plugins", 0, False), ("lie", 100, False)],
)
def test_a_plugins_attack_that_could_use_the_servers_data_is_stale(attack, examples, stale):
    path, content = next(iter(stored().items()))
    result = json.loads(content)
    result["settings"] |= {"attack": {"name": attack}, "knowledge": "benign"}
    result["metrics"]["server_examples"] = examples
    path.write_text(json.dumps(result))
    read = cell_folder(RESULTS, path.parent.name).read_result()
    assert ("only `knowledge: all` grants" in str(read)) == stale
