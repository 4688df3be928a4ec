import shutil
from pathlib import Path

import pytest

from fl import scheduler as queue
from fl.launch import dispatch, sbatch
from fl.launch.admission import check_request
from fl.launch.dispatch import Dispatcher
from fl.launch.grants import Grant, record_grant
from fl.launch.resources import Resources
from fl.launch.single import SingleJobs
from fl.launch.tasks import Task, result_stamp
from fl.store.attempts import exclusive, read_attempt, write_attempt
from fl.store.folder import CellFolder
from fl.store.jobs import read_job
from fl.studies import states
from tests.launch.fake_slurm import POLICY, FakeSlurm


@pytest.fixture
def slurm(monkeypatch):
    fake = FakeSlurm()
    monkeypatch.setattr(queue, "call", fake)
    monkeypatch.setattr(sbatch, "call", fake)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(states, "_QUEUE", queue.Queue(0))
    return fake


class Run:
    """A dispatcher that polls at every step."""

    def __init__(self, results, names="a", retries=3, **resources):
        self.results, self.over = results, []
        asked = Resources(**resources)
        self.dispatcher = Dispatcher(SingleJobs("run", results, False, asked.max_jobs), 0, 0)
        self.cells = {name: CellFolder(results / "cells" / name) for name in "".join(names)}
        for pack in names:
            stamps = {str(self.cells[name].path): result_stamp(self.cells[name]) for name in pack}
            self.dispatcher.add(Task(pack, stamps, asked, retries=retries))
        self.step()

    def step(self, times=1):
        for _ in range(times):
            self.over += self.dispatcher.step()
        return {task.name: not task.given_up for task in self.over}

    def state(self, name="a"):
        return states.cell_state(self.results, {"id": name})

    def finish(self, slurm, name):
        slurm.set(read_job(self.cells[name]).id, "COMPLETED")
        self.cells[name].result.write_text("{}")

    def end(self, slurm, state, *attempt, **more):
        """The job of cell a ends, after writing this attempt."""
        id = read_job(self.cells["a"]).id
        if attempt:
            options = slurm.jobs[id]["options"]
            record_grant(self.cells["a"], Grant(int(options["mem"]), int(options["time"])), 0, id)
            write_attempt(self.cells["a"], *attempt, job=id, **more)
        slurm.set(id, state)
        return self.step()


def test_an_outage_loses_no_job_and_costs_no_retry(tmp_path, slurm, capsys):
    run = Run(tmp_path, "ab", retries=0, max_jobs=1)
    slurm.away = True
    assert run.step(50) == {} and "does not answer" in run.state().cause
    slurm.away = False
    run.finish(slurm, "a")
    assert run.step() == {"a": True} and slurm.live() == ["2"]
    assert capsys.readouterr().err.count("SLURM does not answer") == 1
    run.dispatcher.cancel()
    assert slurm.live() == [] and run.state("b").state == "missing"


def test_an_outage_without_end_ends_the_run_and_the_next_takes_over(
    tmp_path, slurm, capsys, monkeypatch
):
    monkeypatch.setattr(dispatch, "OUTAGE_SECONDS", -1)
    run = Run(tmp_path)
    slurm.away = True
    assert run.step(2) == {"a": False} and "Run the same command again" in capsys.readouterr().err
    slurm.away = False
    again = Run(tmp_path)
    assert again.step(3) == {} and len(slurm.jobs) == 1
    assert again.end(slurm, "CANCELLED") == {} and slurm.live() == ["2"]


def test_a_submit_limit_only_makes_jobs_wait(tmp_path, slurm):
    slurm.submit_limit = 1
    run = Run(tmp_path, "ab", retries=0)
    check_request(Resources())
    assert run.step(50) == {} and [run.state(n).state for n in "ab"] == ["queued", "missing"]
    run.finish(slurm, "a")
    run.step()
    run.finish(slurm, "b")
    assert run.step() == {"a": True, "b": True}


def test_a_limit_that_no_end_of_a_job_would_lift_is_an_error(tmp_path, slurm):
    slurm.submit_limit = 0
    run = Run(tmp_path)
    assert run.step(20) == {"a": False} and "QOSMaxSubmitJobPerUserLimit" in run.state().cause


def test_a_request_that_would_wait_for_ever_is_tried_once_for_all(tmp_path, slurm):
    run = Run(tmp_path, "abc", max_jobs=1)
    slurm.set("1", "PENDING", "QOSMaxWallDurationPerJobLimit")
    assert "QOSMaxWall" in run.state().cause and run.state().state == "queued"
    assert run.step(3) == dict.fromkeys("abc", False)
    assert len(slurm.jobs) == 1 and not slurm.live()
    assert run.state("c").state == "failed" and "QOSMaxWall" in run.state("c").cause


@pytest.mark.parametrize("site", ["refuses", "holds", "is known"])
def test_more_time_than_the_site_allows_falls_back(tmp_path, slurm, site):
    run = Run(tmp_path, retries=0, minutes=60, max_minutes=90 if site == "is known" else None)
    if site == "refuses":
        slurm.refuses = lambda o: int(o["time"]) > 90 and f"QOSMaxWallDurationPerJobLimit\n{POLICY}"
    run.end(slurm, "FAILED", "interrupted", 5, 1.0, "SIGTERM")
    if site == "holds":
        slurm.set("2", "PENDING", "QOSMaxWallDurationPerJobLimit")
    assert run.step(3) == {}
    (id,) = slurm.live()
    assert slurm.jobs[id]["options"]["time"] == ("90" if site == "is known" else "60")


@pytest.mark.parametrize(
    ("state", "attempt", "more", "jobs"),
    [
        ("FAILED", ("failed", 0, 0.0, "no GPU"), {"lasting": True}, 1),
        ("FAILED", ("failed", 0, 0.0, "RuntimeError"), {}, 2),
        ("FAILED", (), {}, 2),
        ("CANCELLED", ("interrupted", 0, 0.0, "SIGTERM"), {}, 4),
        ("OUT_OF_MEMORY", ("running", 0, 0.0), {}, 4),
        ("PREEMPTED", (), {}, 24),
    ],
)
def test_a_failure_is_tried_as_often_as_may_help(tmp_path, slurm, state, attempt, more, jobs):
    run = Run(tmp_path)
    while not run.end(slurm, state, *attempt, **more):
        assert len(slurm.jobs) <= jobs
    assert len(slurm.jobs) == jobs and run.state().state == "failed"
    memory = slurm.jobs[str(jobs)]["options"]["mem"]
    assert memory == ("64000" if state == "OUT_OF_MEMORY" else "8000")


def test_a_cell_that_advances_outlasts_any_number_of_time_limits(tmp_path, slurm):
    run = Run(tmp_path, retries=0, max_minutes=240)
    for round in range(1, 30):
        assert run.end(slurm, "TIMEOUT", "interrupted", round, 1.0, "SIGTERM") == {}
    assert run.end(slurm, "TIMEOUT", "interrupted", 29, 1.0, "SIGTERM") == {"a": False}


def test_a_job_that_never_reached_its_cell_shows_why_with_or_without_the_head(tmp_path, slurm):
    run = Run(tmp_path, "ab", retries=0)
    Path(read_job(run.cells["a"]).log).write_text("module: command not found\n")
    slurm.set("1", "FAILED", "NonZeroExitCode")
    slurm.set("2", "forgotten")
    slurm.accounts["2"] = "CANCELLED by 0\n"
    before = [run.state(name).cause for name in "ab"]
    assert "FAILED (NonZeroExitCode) before it reached the cell: module: command" in before[0]
    assert "CANCELLED before it reached" in before[1]
    assert run.step() == {"a": False, "b": False}
    assert [run.state(name).cause for name in "ab"] == before


def test_a_pack_is_sent_again_without_its_finished_hopeless_or_taken_cells(tmp_path, slurm):
    run = Run(tmp_path, ["abcd"])
    run.cells["b"].result.write_text("{}")
    with exclusive(run.cells["c"]):
        run.end(slurm, "FAILED", "failed", 0, 0.0, "bad input", lasting=True)
    assert slurm.jobs["2"]["script"].split()[-2:] == ["240", str(run.cells["d"].path)]
    assert read_attempt(run.cells["c"]) is None


def test_an_old_result_does_not_pass_for_the_new_one(tmp_path, slurm):
    (tmp_path / "cells" / "a").mkdir(parents=True)
    (tmp_path / "cells" / "a" / "result.json").write_text("{}")
    assert Run(tmp_path, retries=0).end(slurm, "FAILED") == {"a": False}
