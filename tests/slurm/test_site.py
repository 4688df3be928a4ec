"""A site's rules and mishaps, as the user nobody, on the cluster that site.sh starts."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from tests.slurm.test_cluster import head, resumptions, unbroken
from tests.workflow.project import SETTINGS, attempt_state, is_training, until, weights_of

SITE = os.environ.get("GAUNTLET_SITE")
pytestmark = pytest.mark.skipif(not SITE, reason="it takes minutes: see tests/slurm/site.sh")


@pytest.fixture
def tmp_path():
    """One that the user nobody can reach."""
    path = Path(tempfile.mkdtemp(dir=SITE))
    path.chmod(0o777)
    return path


@pytest.fixture
def site(project):
    """Hands the project to the user nobody. Gives a field of each job that SLURM has had for it."""
    subprocess.run(["chown", "-R", "nobody", project.root], check=True)
    project.user, project.environment = "nobody", {"HOME": str(project.root), "USER": "nobody"}

    def field(name):
        text = slurm("squeue", "-h", "--all", "-r", "-tall", "-Si", f"-OWorkDir:0|,{name}:0")
        rows = (line.split("|") for line in text.splitlines())
        return [value for folder, value in rows if folder == str(project.root)]

    yield field
    for user in ("nobody", "root"):
        slurm("scancel", f"--user={user}")


def slurm(*command):
    return subprocess.check_output(command, text=True)


def statuses(project):
    return list(pd.read_csv(project.results / "mine" / "summary.csv").status)


def occupy_both_nodes():
    """It pre-empts whatever runs there."""
    options = ("--parsable", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null")
    return slurm("sbatch", "--chdir=/", *options, "--wrap=sleep 600").strip()


def test_the_doctor_reports_limits_and_checks_a_node(project, site):
    output = project.fl("doctor", "--slurm", "--resource=gpus=0", "--resource=qos=few")
    assert "QOS few: MaxSubmit 2" in output and "they hold between" in output
    assert "Node one" in output or "Node two" in output
    output = project.fl("doctor", "--slurm", "--resource=gres=true", ok=False)
    assert "the job asked for one" in output and "gpu:1" in site("tres-per-node")[-1]


def test_a_submit_limit_and_a_hidden_partition_only_make_jobs_wait(project, site):
    project.moody_study("abcde")
    rules = "qos: few, partition: secret, memory_mb: null, cpus: 2, extra: [--wckey=ours]"
    setup = "setup: ['echo $SLURMD_NODENAME >> nodes']"
    output = project.finish(head(project, f"gpus: 0, {rules}, {setup}", "--retries=0"))
    assert "the others wait here" in output and statuses(project) == ["done"] * 5
    assert site("State") == ["COMPLETED"] * 5 and set(site("Partition")) == {"secret"}
    assert set((project.root / "nodes").read_text().split()) == {"one", "two"}


def test_a_sweep_fits_its_arrays_to_the_submit_limit(project, site):
    words = [f"{key}={value}" for key, value in SETTINGS.items()]
    rules = [f"--resource={rule}" for rule in ("gpus=0", "qos=few", "partition=secret")]
    project.fl("sweep", *words, "seed=[0,1,2]", "--slurm", *rules)
    assert site("State") == ["COMPLETED"] * 3
    assert len(list(project.results.glob("cells/*/result.json"))) == 3


def test_a_users_own_rule_runs_where_only_slurm_conf_finds_the_cluster(project, site):
    with (project.root / "Snakefile").open("a") as file:
        file.write('\nrule own:\n    output: "node.txt"\n    shell: "hostname > {output}"\n')
    project.finish(head(project, "partition: secret, memory_mb: null", "own", "--retries=0"))
    assert (project.root / "node.txt").read_text().strip() in ("one", "two")
    assert site("State") == ["COMPLETED"] and site("Partition") == ["secret"]


def test_a_job_outlasts_a_restart_of_the_controller(project, site):
    (cell,) = project.moody_study("a", {"rounds": 2000}).values()
    slow = project.mood("a", "slow")
    process = head(project, "gpus: 0", "--retries=0")
    until(lambda: is_training(cell))
    os.kill(int(Path(SITE, "slurmctld.pid").read_text()), signal.SIGTERM)
    try:
        until(lambda: "SLURM does not answer" in process.log.read_text())
        slow.unlink()
        until(cell.result.exists)
    finally:
        slurm("slurmctld")
    project.finish(process)
    assert site("State") == ["COMPLETED"] and statuses(project) == ["done"]


def test_a_pre_empted_cell_shows_as_queued_and_resumes(project, site):
    (cell,) = project.moody_study("a", {"rounds": 500}).values()
    slow = project.mood("a", "slow")
    process = head(project, "gpus: 0", "--retries=0")
    until(lambda: is_training(cell))
    urgent = occupy_both_nodes()
    until(lambda: site("State") == ["PREEMPTED", "PENDING"])
    assert "1 queued" in project.fl("status")
    slow.unlink()
    slurm("scancel", urgent)
    project.finish(process)
    assert len(resumptions(cell)) == 1 and weights_of(cell) == unbroken(500).weights_sha256


@pytest.mark.parametrize("qos", ["strict", "brief"])
def test_more_time_than_the_qos_allows_ends_in_a_message(project, site, qos):
    project.study()
    output = project.finish(head(project, f"gpus: 0, qos: {qos}, minutes: 2"), ok=False)
    assert "SLURM refuses a job" in output and "QOSMaxWall" in output
    assert set(site("State")) <= {"CANCELLED"}


def test_a_cell_longer_than_the_qos_allows_goes_on_in_another_job(project, site):
    (cell,) = project.moody_study("a", {"rounds": 1000}).values()
    slow = project.mood("a", "slow")
    process = head(project, "gpus: 0, qos: strict, minutes: 1", "--retries=0")
    until(lambda: attempt_state(cell) == "interrupted", seconds=400)
    slow.unlink()
    project.finish(process)
    assert site("State") == ["TIMEOUT", "COMPLETED"] and resumptions(cell)[0] > 0


def test_a_job_that_never_reached_its_cell_shows_why(project, site):
    project.study()
    project.finish(head(project, "gpus: 0, setup: [module load gcc]"), ok=False)
    assert "a line of setup failed: module load gcc" in project.fl("status")
    assert site("State") == ["FAILED"] * 2
