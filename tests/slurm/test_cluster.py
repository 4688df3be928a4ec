import re
import subprocess

import pandas as pd
import pytest

import fl
from fl.store.attempts import read_attempt
from tests.workflow.project import SETTINGS, is_training, until, weights_of

pytestmark = pytest.mark.slurm

QUICK = ("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1")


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
    subprocess.run(["scancel", read_attempt(cells["a"])["job"]], check=True)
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
    flags = ("qos=long", "reservation=absent", "exclude-failed-nodes=far", "no-requeue")
    output = project.finish(head(project, "gpus: 0", *(f"--slurm-{f}" for f in flags)), ok=False)
    for option in ("--qos=long", "--reservation=absent", "--exclude=far", "--no-requeue"):
        assert option in output.partition("SLURM refuses")[2]
    with pytest.raises(fl.InputError, match="refuses a job with --gpus=absent:1"):
        fl.sweep(slurm={"gpu_type": "absent"}, **SETTINGS)
    assert cluster() == [] and not project.results.exists()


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


def test_a_sweep_is_one_array_and_a_pack_keeps_its_finished_cells(project, cluster, capsys):
    project.mood("a", "raise")
    settings = SETTINGS | {"plugins": ["moody.py"], "defense": "moody"}
    frame = fl.sweep(grid={"defense.tag": list("abc")}, slurm={"gpus": 0, "pack": 2}, **settings)
    assert list(frame.status) == ["failed", "done", "done"]
    assert f"{frame.cell[0]} failed: RuntimeError: in a bad mood" in capsys.readouterr().err
    assert len(cluster()) == 2 and len({job["ArrayJobID"] for job in cluster()}) == 1
    project.moody_study("abc")
    assert "To train: 1 cell" in project.fl("plan", "mine.yaml")


def test_a_requeued_job_resumes(project, cluster, patient):
    (cell,) = project.moody_study("a", {"rounds": 300}).values()
    slow = project.mood("a", "slow")
    process = head(project, "gpus: 0", "--retries=0")
    until(lambda: is_training(cell))
    subprocess.run(["scontrol", "requeue", read_attempt(cell)["job"]], check=True)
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
    until(lambda: (read_attempt(cell) or {}).get("state") == "interrupted", seconds=400)
    slow.unlink()
    project.finish(process)
    assert [job["TimeLimit"] for job in cluster()][1] == limit
    assert resumptions(cell)[0] > 0
    assert weights_of(cell) == unbroken(1000).weights_sha256


def test_a_sweep_requeues_itself_at_the_time_limit(project, cluster, patient):
    (cell,) = project.moody_study("a", {"rounds": 1000}).values()
    slow = project.mood("a", "slow")
    settings = SETTINGS | {"rounds": 1000, "plugins": "moody.py", "defense": "moody"}
    words = [f"{key}={value}" for key, value in settings.items()]
    resources = ("--resource=gpus=0", "--resource=minutes=2")
    process = project.start("fl", "sweep", *words, "--slurm", *resources)
    until(lambda: (read_attempt(cell) or {}).get("state") == "interrupted", seconds=400)
    slow.unlink()
    project.finish(process)
    assert [(job["State"], job["RestartCnt"]) for job in cluster()] == [("COMPLETED", "1")]
    assert weights_of(cell) == unbroken(1000).weights_sha256
