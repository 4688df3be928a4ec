import re
import shutil

import pandas as pd

import fl
from tests.workflow.project import SETTINGS, weights_of, write_toy

RUN = ("--cores", "2", "--config", "study=mine.yaml")


def jobs(output):
    """Snakemake's count of jobs by rule."""
    return {rule: int(n) for rule, n in re.findall(r"^(\S+) +(\d+)$", output, re.MULTILINE)}


def test_the_life_of_a_study(project, tmp_path):
    cells = project.moody_study("ab")
    summary = project.results / "mine" / "summary.csv"

    bad = project.mood("a", "raise")
    output = project.snakemake("--cores", "1", *RUN[2:], ok=False)
    assert "in a bad mood" in output and "1 done, 1 failed" in output
    assert "jobid" not in output and len(output.splitlines()) < 45
    (log,) = project.root.glob(".snakemake/log/*.snakemake.log")
    assert "Error in rule train" in log.read_text()
    assert [jobs(output)[r] for r in ("prepare", "partition", "auxiliary", "train")] == [1, 1, 1, 2]
    assert list(pd.read_csv(summary).status) == ["failed", "done"]

    bad.unlink()
    finished = project.snapshot("cells/*/result.json")
    # The file is there and new, and its study is known from the last run.
    assert jobs(project.snakemake("--cores", "2", "results/mine/summary.csv"))["train"] == 1
    assert finished.items() <= project.snapshot().items()
    assert list(pd.read_csv(summary).status) == ["done", "done"]
    alone = fl.run(**SETTINGS, plugins="moody.py", defense={"name": "moody", "tag": "a"})
    assert alone.weights_sha256 == weights_of(cells["a"])

    # A clone has no data, no weights and new mtimes.
    clone = project.clone(tmp_path / "clone")
    assert not list(clone.results.glob("**/*.pt")) and not (clone.results / "shared").exists()
    (clone.results / "mine" / "summary.csv").unlink()
    shutil.rmtree(clone.results / "mine" / "tables")
    with (clone.root / "mine.yaml").open("a") as file:
        file.write("tables: {edited: {metric: best_accuracy}}  # and a comment\n")
    assert set(jobs(clone.snakemake("--cores", "1", "tables"))) == {"tables", "total"}
    assert (clone.results / "mine" / "summary.csv").read_bytes() == summary.read_bytes()
    assert (clone.results / "mine" / "tables" / "edited.md").exists()
    assert "train" not in jobs(clone.snakemake("-n", *RUN))

    write_toy(project.root / "toy.npz", seed=1)
    before = project.snapshot()
    assert jobs(project.snakemake("-n", *RUN, "rerun_stale=true"))["train"] == 2
    assert project.snapshot() == before
    output = project.snakemake(*RUN, "rerun_stale=true", "only=defense.tag=b")
    assert jobs(output)["train"] == 1
    assert list(pd.read_csv(summary).status) == ["stale", "done"]


def test_overrides_packs_and_a_pretraining_in_an_awkward_folder(project):
    project.study(settings={"init_from": {"rounds": 50}}, grid={"lr": [0.1, 0.2]})
    results = "-it's {a} $(touch oops)"
    changes = ("rounds=2", "set=init_from.rounds=1", "local={pack: 2}", f"results_dir={results}")
    assert jobs(project.snakemake(*RUN, *changes))["train"] == 2
    (summary,) = (project.root / results).glob("*/summary.csv")
    assert summary.parent.name.startswith("mine+")
    frame = pd.read_csv(summary)
    assert list(frame.status) == ["done"] * 2 and list(frame.rounds_done) == [2, 2]
    assert not (project.root / "oops").exists()


def test_a_bad_study_gives_one_message_and_no_job(project):
    project.study(grid={"defense": ["fedavg", "fedgrm"]})
    output = project.snakemake(*RUN, ok=False)
    assert output.strip().endswith("Did you mean 'fedgram'?") and "Traceback" not in output
    assert not project.results.exists()


def test_the_profile_alone_plans_the_listed_studies_as_gpu_jobs(project):
    config = project.root / "config" / "config.yaml"
    assert "studies: [starter]" in config.read_text()
    config.write_text(config.read_text().replace("[starter]", "[mine, my-own]"))
    project.moody_study("a")
    for name in ("mine", "my-own"):
        shutil.copy(project.root / "mine.yaml", project.root / f"config/studies/{name}.yaml")
    with (project.root / "Snakefile").open("a") as file:
        file.write("\nimport atexit, sys\natexit.register(lambda: print('loaded', *sys.modules))\n")
    output = project.snakemake("--profile", "slurm", "-n")
    assert "Study mine: 1 cell" in output and "Study my-own" in output and "estimate" in output
    assert jobs(output)["train"] == 1 and "gpu=1" in output
    loaded = output.rpartition("\nloaded ")[2].split()
    assert "snakemake" in loaded and not [m for m in loaded if m.startswith(("torch", "fl_plugin"))]
    output = project.snakemake("my-own", "-n")
    assert "Study my-own" in output and "Study mine" not in output and "gpu=0" in output
    assert not project.results.exists()
