"""What Snakemake's users expect of the workflow. tests/slurm tries the executor."""

import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.workflow.project import is_training, until
from tests.workflow.test_workflow import RUN, jobs

ROOT = Path(__file__).parents[2]
ON_SLURM = ("--profile", "slurm", "--config", "study=mine.yaml")


def test_lint_finds_nothing(project):
    assert "Congratulations" in project.snakemake("--lint")


def test_files_are_targets_and_forcing_says_what_to_type(project):
    (cell,) = project.moody_study("a", tables={"best": {"metric": "best_accuracy"}}).values()
    with (project.root / "Snakefile").open("a") as file:
        file.write(
            '\nrule paper:\n    input: "results/mine/tables/best.tex"\n    output: "paper.tex"\n'
            '    shell: "cp {input} {output}"\n'
        )
    assert "Did you mean" in project.snakemake("results/mine/tables/bets.md", *RUN, ok=False)
    assert not project.results.exists()
    project.snakemake("paper", *RUN)
    assert "tabular" in (project.root / "paper.tex").read_text()

    before = project.snapshot("cells/**/*")
    output = project.snakemake("--forcerun", "train", *RUN, ok=False)
    assert "rm -r" in output and cell.path.name in output
    assert "rm -r" in project.snakemake("--forceall", "-n", *RUN)
    assert project.snapshot("cells/**/*") == before


def test_a_run_that_ends_leaves_another_alone(project):
    (cell,) = project.moody_study("a", {"rounds": 500}).values()
    slow = project.mood("a", "slow")
    process = project.start("snakemake", *RUN)
    until(lambda: is_training(cell))
    assert not list(project.root.glob(".snakemake/locks/*"))
    project.snakemake("--cores", "1", "tables")
    slow.unlink()
    project.finish(process)
    assert list(pd.read_csv(project.results / "mine" / "summary.csv").status) == ["done"]


def test_two_targets_share_their_cells_and_their_data(project):
    for name, seeds in (("one", [0, 1]), ("two", [1, 2])):
        study = project.study(name, {"dataset": "digits"}, grid={"seed": seeds})
        study.rename(project.root / "config" / "studies" / study.name)
    counts = jobs(project.snakemake("one", "two", "-n", "--profile", "slurm"))
    assert [counts[rule] for rule in ("train", "partition", "summary")] == [3, 2, 2]
    assert not project.results.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--executor=slurm", "--slurm-array-jobs=train"), "cannot follow --slurm-array-jobs"),
        (("--immediate-submit", "--notemp"), "--immediate-submit cannot work"),
    ],
)
def test_ways_of_sending_that_cannot_work_are_refused(project, options, message):
    project.study()
    assert message in project.snakemake(*options, *ON_SLURM, ok=False)
    assert not project.results.exists()


def test_a_new_project_plans_its_starter_and_a_shipped_study_by_name(project):
    output = project.snakemake("-n", "all", "smoke")
    assert "Study starter: 9 cells" in output and "Study smoke: 1 cell" in output


@pytest.mark.parametrize("release", ["7a9f5a1", "6c40bf4c"])
def test_an_earlier_project_is_told_in_one_line_how_to_go_on(project, release):
    parts = ("Snakefile", "workflow", "config", "profiles")
    old = subprocess.run(["git", "-C", ROOT, "archive", release, *parts], capture_output=True)
    if old.returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["rm", "-rf", *parts], check=True)
    subprocess.run(["tar", "-x"], input=old.stdout, check=True)
    project.study()
    output = project.snakemake("-n", *ON_SLURM, ok=False)
    assert "run `fl init .`" in output.splitlines()[-1] and "Traceback" not in output

    subprocess.run(["rm", "-r", "Snakefile", "workflow"], check=True)
    project.fl("init", ".")
    assert jobs(project.snakemake("-n", *ON_SLURM))["train"] == 1
