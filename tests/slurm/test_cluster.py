import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

import fl
from tests.workflow.project import SETTINGS, attempt_state, is_training, until, weights_of

pytestmark = pytest.mark.slurm

QUICK = ("--seconds-between-status-checks=1",)


def head(project, resources, *options):
    config = ("--config", "study=mine.yaml", f"slurm={{{resources}}}")
    return project.start("snakemake", "--profile", "slurm", *QUICK, *options, *config)


def resumptions(folder):
    return [int(n) for n in re.findall(r"resumes after round (\d+)", folder.log.read_text())]


def unbroken(rounds):
    defense = {"name": "moody", "tag": "unbroken"}
    settings = SETTINGS | {"rounds": rounds, "plugins": "moody.py", "defense": defense}
    return fl.run(**settings)


def test_each_cell_is_a_job_that_survives_scancel_and_a_lack_of_memory(project, cluster):
    cells = project.moody_study("ab", {"rounds": 300})
    slow = project.mood("a", "slow")
    project.mood("b", "hungry")
    process = head(project, "gpus: 0, memory_mb: 1400")
    until(lambda: is_training(cells["a"]))
    # The jobs that follow must not read these.
    (project.root / "config" / "config.yaml").write_text("[broken")
    (project.root / "mine.yaml").write_text("settings: {rounds: 1}")
    subprocess.run(["scancel", cells["a"].read_attempt().job], check=True)
    until(lambda: not is_training(cells["a"]))
    slow.unlink()
    project.finish(process)

    def history(tag):
        jobs = [job for job in cluster() if cells[tag].path.name in job["Comment"]]
        return [(job["State"], job["MinMemory"]) for job in jobs]

    assert history("a") == [("CANCELLED", "1400M"), ("COMPLETED", "1400M")]
    assert history("b") == [("FAILED", "1400M"), ("COMPLETED", "2800M")]
    assert len(cluster()) == 4 and len(resumptions(cells["a"])) == 1
    reference = unbroken(300)
    assert weights_of(cells["a"]) == weights_of(cells["b"]) == reference.weights_sha256
    assert cells["a"].read_rounds().equals(reference.rounds)
    # The tables follow the study's file, which now asks for another cell.
    assert list(pd.read_csv(project.results / "mine" / "summary.csv").status) == ["missing"]


def test_a_job_that_was_promised_a_gpu_fails_once_without_one(project, cluster):
    (cell,) = project.moody_study("a").values()
    output = project.finish(head(project, "gpu_type: fake, memory_mb: null"), ok=False)
    assert "promised a GPU" in output and not cell.result.exists()
    (job,) = cluster()
    shown = subprocess.check_output(["scontrol", "show", "job", job["JobID"]], text=True)
    assert job["State"] == "FAILED" and "gpu:fake:1" in shown


def test_a_request_that_slurm_refuses_stops_everything_first(project, cluster):
    project.moody_study("ab")
    output = project.finish(head(project, "partition: short, minutes: 2"), ok=False)
    assert output.count("SLURM refuses a job with --partition=short") == 1
    assert "Set `pack`" in project.finish(head(project, "gpus: 0", "--groups=train=g"), ok=False)
    with pytest.raises(fl.InputError, match="refuses a job with --gpus=absent:1"):
        fl.sweep(slurm={"gpu_type": "absent"}, **SETTINGS)
    assert cluster() == []


def test_the_same_command_recovers_from_a_killed_head(project, cluster):
    cells = project.moody_study("ab", {"rounds": 600})
    slow = {tag: project.mood(tag, "slow") for tag in cells}
    process = head(project, "gpus: 0", "--jobs=1")
    until(lambda: any(map(is_training, cells.values())))
    process.kill()
    process.wait()
    orphan, other = sorted(cells, key=lambda tag: not is_training(cells[tag]))
    slow[other].unlink()
    process = head(project, "gpus: 0")
    until(lambda: "Waiting for" in process.log.read_text())
    slow[orphan].unlink()
    project.finish(process)
    assert len(cluster()) == 2 and resumptions(cells[orphan]) == []
    assert list(pd.read_csv(project.results / "mine" / "summary.csv").status) == ["done"] * 2


def test_a_rule_of_the_user_s_own_is_a_job_too(project, cluster):
    project.study()
    with (project.root / "Snakefile").open("a") as file:
        file.write(
            '\nrule paper:\n    input: "results/mine/summary.csv"\n    output: "paper.csv"\n'
            '    resources: runtime=5\n    shell: "cp {input} {output}"\n'
        )
    project.finish(head(project, "gpus: 0", "paper", "--retries=0"))
    assert [job["State"] for job in cluster()] == ["COMPLETED"] * 2
    assert list(pd.read_csv(project.root / "paper.csv").status) == ["done"]


def test_a_sites_own_profile_works_even_when_sbatch_times_out(project, cluster, tmp_path):
    project.study()
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "config.yaml").write_text(
        "executor: slurm\njobs: 5\nseconds-between-status-checks: 1\nprecommand: touch before\n"
        "default-resources: {runtime: 30, mem_mb: 3000}\nset-resources: {train: {runtime: 7}}\n"
    )
    (sbatch := tmp_path / "site" / "sbatch").write_text(
        f'#!/bin/sh\n{shutil.which("sbatch")} "$@" >/dev/null 2>&1\necho timed out >&2\nexit 1\n'
    )
    sbatch.chmod(0o755)
    project.environment = {"PATH": f"{sbatch.parent}{os.pathsep}{os.environ['PATH']}"}
    config = ("--config", "study=mine.yaml", "slurm={gpus: 0, minutes: 9}")
    output = project.snakemake("--profile", sbatch.parent, *config)
    assert "From Snakemake's settings: mem_mb=3000, runtime=7, precommand=touch before." in output
    (job,) = cluster()
    assert (job["State"], job["TimeLimit"], job["MinMemory"]) == ("COMPLETED", "7:00", "3000M")
    assert (project.root / "before").exists()


def test_a_sweep_is_one_array_and_a_pack_keeps_its_finished_cells(project, cluster, capsys):
    project.mood("a", "raise")
    settings = SETTINGS | {"plugins": ["moody.py"], "defense": "moody"}
    frame = fl.sweep(grid={"defense.tag": list("abc")}, slurm={"gpus": 0, "pack": 2}, **settings)
    assert list(frame.status) == ["failed", "done", "done"]
    assert f"{frame.cell[0]} failed: RuntimeError: in a bad mood" in capsys.readouterr().err
    first, second, retry = cluster()
    assert first["ArrayJobID"] == second["ArrayJobID"] != retry["ArrayJobID"]
    project.moody_study("abc")
    assert "To train: 1 cell" in project.fl("plan", "mine.yaml")


def test_a_requeued_job_resumes(project, cluster, patient):
    (cell,) = project.moody_study("a", {"rounds": 300}).values()
    slow = project.mood("a", "slow")
    process = head(project, "gpus: 0", "--retries=0")
    until(lambda: is_training(cell))
    subprocess.run(["scontrol", "requeue", cell.read_attempt().job], check=True)
    until(lambda: not is_training(cell))
    slow.unlink()
    project.finish(process)
    assert [(job["State"], job["RestartCnt"]) for job in cluster()] == [("COMPLETED", "1")]
    assert len(resumptions(cell)) == 1
    assert weights_of(cell) == unbroken(300).weights_sha256


@pytest.mark.parametrize(
    ("resources", "limit"), [("partition: short, minutes: 1", "1:00"), ("minutes: 3", "6:00")]
)
def test_a_cell_longer_than_its_limit_finishes_across_retries(
    project, cluster, patient, resources, limit
):
    """The retry asks for twice the time, and gets it unless the partition allows less."""
    (cell,) = project.moody_study("a", {"rounds": 1000}).values()
    slow = project.mood("a", "slow")
    process = head(project, f"gpus: 0, {resources}")
    until(lambda: attempt_state(cell) == "interrupted", seconds=400)
    slow.unlink()
    project.finish(process)
    assert [job["TimeLimit"] for job in cluster()][1] == limit
    assert resumptions(cell)[0] > 0
    assert weights_of(cell) == unbroken(1000).weights_sha256


def test_a_sweep_goes_on_with_more_time_as_the_workflow_does(project, cluster, patient):
    (cell,) = project.moody_study("a", {"rounds": 1000}).values()
    slow = project.mood("a", "slow")
    settings = SETTINGS | {"rounds": 1000, "plugins": "moody.py", "defense": "moody"}
    words = [f"{key}={value}" for key, value in settings.items()]
    resources = ("--resource=gpus=0", "--resource=minutes=1")
    process = project.start("fl", "sweep", *words, "--slurm", *resources)
    until(lambda: attempt_state(cell) == "interrupted", seconds=400)
    slow.unlink()
    project.finish(process)
    jobs = [(job["State"], job["TimeLimit"]) for job in cluster()]
    assert jobs == [("TIMEOUT", "1:00"), ("COMPLETED", "2:00")]
    assert weights_of(cell) == unbroken(1000).weights_sha256
