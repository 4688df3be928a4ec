import subprocess
import sys

import pytest

from fl.errors import InputError
from fl.launch.config import read_workflow_config
from fl.launch.packs import make_packs
from fl.launch.plan import make_plan
from fl.launch.preflight import check_devices
from fl.launch.resources import read_section, warn_of_unknown_models
from fl.launch.slurm.tasks import check_packs
from fl.settings.reading import read_yaml
from fl.store.folder import cell_folder
from fl.store.lease import hold
from fl.store.placement import thaw
from fl.studies.manifest import find_manifests
from fl.studies.study import read_study
from tests.workflow.project import jobs_for, pretend_finished, write_toy


def plan_of(project, path, **options):
    return make_plan([read_study(path)], project.results, **options)


def finish(plan):
    for cell in plan.todo:
        pretend_finished(plan.results, plan.entries[cell.id])


def seeds(plan):
    return [cell.settings.seed for cell in plan.todo]


def test_only_failed_and_missing_cells_need_work(project):
    finish(plan_of(project, project.study(grid={"seed": [0]})))
    path = project.study(grid={"seed": [0, 1, 2, 3]})
    _, failed, running, _ = (cell_folder(project.results, c.id) for c in read_study(path).cells)
    failed.note_attempt("failed", round=1, seconds=1.0, cause="no luck")
    with hold(running):
        plan = plan_of(project, path)
    assert seeds(plan) == [1, 3]
    assert running.path.name in plan.awaited


def test_stale_cells_wait_for_the_flag(project):
    path = project.study()
    finish(plan_of(project, path))
    write_toy(project.root / "toy.npz", seed=1)
    plan = plan_of(project, path)
    assert plan.todo == [] and "rerun_stale=true" in list(plan.describe())[-1]
    assert len(plan_of(project, path, rerun_stale=True).todo) == 1


def test_a_slice_trains_part_but_records_the_whole(project):
    path = project.study(grid={"seed": [0, 1, 2]})
    plan = plan_of(project, path, only={"seed": 1})
    plan.record()
    assert seeds(plan) == [1] and len(find_manifests(project.results)[0]["cells"]) == 3
    with pytest.raises(InputError, match="No cell matches"):
        plan_of(project, path, only={"seed": 9})
    with pytest.raises(InputError, match="Did you mean 'defense'"):
        plan_of(project, path, only={"defence": "fedavg"})


def test_frozen_settings_give_the_same_cell_from_another_folder(project, monkeypatch, tmp_path):
    settings = {"init_from": {"rounds": 1}, "defense": "moody"}
    study = read_study(project.study(settings=settings, plugins="moody.py"), {"dataset": "toy.npz"})
    plan = make_plan([study], project.results)
    plan.record()
    monkeypatch.chdir(tmp_path)
    for cell in plan.todo:
        thawed = thaw(cell_folder(project.results, cell.id))
        assert thawed.fingerprint() == plan.entries[cell.id]["fingerprint"]


def test_a_pretraining_is_planned_once_and_again_when_its_weights_are_needed(project):
    warm = {"init_from": {"rounds": 1}}
    path = project.study(settings=warm, grid={"defense": ["fedavg", "fedgram"]})
    plan = plan_of(project, path)
    parent, *children = plan.todo
    assert [child.parent.id for child in children] == [parent.id] * 2
    jobs = jobs_for(plan)
    assert all(f"train/{parent.id}" in jobs[f"train/{child.id}"]["needs"] for child in children)
    finish(plan)
    cell_folder(project.results, parent.id).weights.unlink()
    assert plan_of(project, path).todo == []
    more = plan_of(project, project.study(settings=warm, grid={"defense": ["fedavg", "median"]}))
    assert [cell.id == parent.id for cell in more.todo] == [True, False]


def test_cells_share_the_jobs_that_make_their_data(project):
    path = project.study(grid={"seed": [0, 1], "coverage": [1, 0.7], "lr": [0.1, 0.2]})
    jobs = jobs_for(plan_of(project, path))
    rules = [name.split("/")[0] for name in jobs]
    assert [rules.count(r) for r in ("prepare", "partition", "auxiliary", "train")] == [1, 1, 1, 8]
    assert [len(job["cells"]) for job in jobs.values() if "cells" in job] == [2, 4]


def test_a_cell_waits_only_for_the_jobs_that_make_its_own_files(project):
    jobs = jobs_for(plan_of(project, project.study(grid={"seed": list(range(51))})))
    makers = [name for name in jobs if name.startswith(("partition/", "auxiliary/"))]
    assert [len(jobs[name]["cells"]) for name in makers] == [50, 50, 1, 1]
    for job in (job for job in jobs.values() if "folders" in job):
        awaited = [jobs[name]["cells"] for name in job["needs"] if name in makers]
        for folder in job["folders"]:
            assert sum(any(cell.startswith(folder) for cell in cells) for cells in awaited) == 2


def test_a_missing_file_or_a_bad_table_stops_the_plan(project):
    with pytest.raises(InputError, match="nowhere.npz does not exist"):
        plan_of(project, project.study(settings={"dataset": "nowhere.npz"}))
    with pytest.raises(InputError, match="mine.*accurcy"):
        plan_of(project, project.study(tables={"t": {"metric": "final_accurcy"}}))


def test_packs_follow_the_resources_of_their_model(project):
    path = project.study(grid={"model": ["mlp", "resnet8"], "seed": [0, 1, 2]})
    section = {"pack": 2, "workers": 2, "by_model": {"ResNet-8": {"gpus": 0, "pack": 3}}}
    table = read_section(section)
    jobs = [
        (pack.resources(table), pack.cells) for pack in make_packs(plan_of(project, path), table)
    ]
    found = [(len(cells), asked.workers, asked.cpus, asked.gpus) for asked, cells in jobs]
    assert found == [(2, 2, 2, 1), (1, 1, 1, 1), (3, 2, 2, 0)]
    with pytest.raises(InputError, match="Did you mean 'memory_mb'"):
        read_section({"memory": 1})


def test_a_mistyped_model_in_the_resources_is_pointed_out(capsys):
    warn_of_unknown_models({"by_model": {"resnet118": {"minutes": 5}, "vgg9": {"minutes": 5}}})
    (line,) = capsys.readouterr().err.splitlines()
    assert "Did you mean 'resnet18'" in line


def test_a_device_that_no_job_would_have_is_refused_beforehand(project):
    plan = plan_of(project, project.study(settings={"device": "cuda:99"}))
    with pytest.raises(InputError, match="needs a GPU, but PyTorch sees"):
        check_devices(plan.todo)
    with pytest.raises(InputError, match="`gpus: 0`"):
        check_packs(make_packs(plan, table := read_section({"gpus": 0})), table)


def test_the_command_line_as_snakemake_hands_it_over(project):
    config = read_yaml(project.root / "config/config.yaml") | {
        "seeds": "0,1",
        "protocol": "authors",
        "set": "rounds=2 defense.drop=0.1",
        "only": "dataset=mnist defense=krum,xmam",
        "slurm": {"gpus": "0", "qos": "null", "account": "123"},
    }
    request = read_workflow_config(config)
    assert request.set == {"seed": [0, 1], "protocol": "authors", "rounds": 2, "defense.drop": 0.1}
    assert request.only == {"dataset": "mnist", "defense": "krum,xmam"}
    asked = read_section(request.slurm)[None]
    assert (asked.gpus, asked.qos, asked.account) == (0, None, "123")
    files = request.study_files("all", {"starter": "s.yaml", "xmam": "x.yaml"})
    assert [file.name for file in files] == ["s.yaml"]
    with pytest.raises(InputError, match="Did you mean 'results_dir'"):
        read_workflow_config({"result_dir": "x"})


def test_fl_plan_prints_folders_without_torch_snakemake_or_submitit(project):
    path = project.study(grid={"defense": ["fedgram", "xmam"], "attack": "lie"})
    command = [sys.executable, "-X", "importtime", "-m", "fl", "plan", path, "--results", "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"out/cells/{cell.id}" for cell in read_study(path).cells]
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "snakemake", "submitit"}
