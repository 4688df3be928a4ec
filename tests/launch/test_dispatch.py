import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from fl import scheduler
from fl.files import write_json
from fl.launch.packs import Pack
from fl.launch.progress import Progress
from fl.launch.resources import Resources
from fl.launch.slurm import dispatcher
from fl.launch.slurm.dispatcher import Dispatcher
from fl.launch.slurm.options import Refused, check_requests
from fl.launch.slurm.sender import Sender
from fl.launch.slurm.tasks import PackTask
from fl.launch.worker import lacks_memory
from fl.store.folder import CellFolder
from fl.store.lease import hold
from fl.store.records import Submission, read_record
from fl.store.status import cell_status
from tests.launch.fake_slurm import POLICY, FakeSlurm


@pytest.fixture
def slurm(monkeypatch):
    fake = FakeSlurm()
    monkeypatch.setattr(scheduler, "run", fake)
    monkeypatch.setattr(scheduler, "QUEUE", scheduler.Queue())
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(dispatcher, "_LATENCY_SECONDS", 0)
    return fake


def write_result(folder):
    fingerprint = {"settings": "", "methods": {}, "data": {}, "parent": None}
    result = {"format": 2, "status": "done", "metrics": {"final_accuracy": 1.0}, "rounds_done": 1}
    write_json(folder.result, result | {"fingerprint": fingerprint})


class Run:
    """A dispatcher that polls at every step."""

    def __init__(self, results, names="a", retries=3, array_size=1, **resources):
        self.results, self.over = results, []
        asked = Resources(**resources)
        self.dispatcher = Dispatcher(Sender(results, array_size, asked.max_jobs), 0)
        self.cells = {name: CellFolder(results / "cells" / name) for name in "".join(names)}
        for name in names:
            cells = {str(self.cells[one].path): self.cells[one].result_stamp() for one in name}
            pack = Pack(name=name, cells=cells, model="", threads=1, device="", pretraining=False)
            self.dispatcher.add(PackTask(pack, asked, False, retries))
        self.step()

    def step(self, times=1):
        for _ in range(times):
            self.over += self.dispatcher.step()
        return {task.name: not task.failure for task in self.over}

    def state(self, name="a"):
        return cell_status(self.cells[name], max_age=0)

    def job(self, name="a"):
        return read_record(self.cells[name].job, Submission).job

    def finish(self, slurm, name):
        slurm.set(self.job(name).id, "COMPLETED")
        write_result(self.cells[name])

    def end(self, slurm, state, how=None, round=0, cause=None, **more):
        """The job of cell a ends, after writing this attempt."""
        id = self.job().id
        if how:
            self.cells["a"].note_attempt(how, round=round, seconds=0, cause=cause, job=id, **more)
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
    monkeypatch.setattr(dispatcher, "OUTAGE_SECONDS", -1)
    run = Run(tmp_path)
    slurm.away = True
    assert run.step(3) == {"a": False} and "Run the same command again" in capsys.readouterr().err
    slurm.away = False
    again = Run(tmp_path)
    assert again.step(3) == {} and len(slurm.jobs) == 1
    assert again.end(slurm, "CANCELLED") == {} and slurm.live() == ["2"]


def test_a_submit_limit_only_makes_jobs_wait(tmp_path, slurm):
    slurm.submit_limit = 1
    run = Run(tmp_path, "ab", retries=0)
    check_requests([Resources()])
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
    run.end(slurm, "FAILED", "interrupted", 5, "SIGTERM", lacked="time")
    if site == "holds":
        slurm.set("2", "PENDING", "QOSMaxWallDurationPerJobLimit")
    assert run.step(3) == {}
    (id,) = slurm.live()
    assert slurm.jobs[id]["options"]["time"] == ("90" if site == "is known" else "60")


@pytest.mark.parametrize(
    ("state", "attempt", "more", "jobs"),
    [
        ("FAILED", ("failed", 0, "no GPU"), {"permanent": True}, 1),
        ("FAILED", ("failed", 0, "RuntimeError"), {}, 2),
        ("FAILED", (), {}, 2),
        ("CANCELLED", ("interrupted", 0, "SIGTERM"), {}, 4),
        ("OUT_OF_MEMORY", ("running", 0), {}, 4),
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
        assert run.end(slurm, "TIMEOUT", "interrupted", round, "SIGTERM") == {}
    assert run.end(slurm, "TIMEOUT", "interrupted", 29, "SIGTERM") == {"a": False}


def test_a_job_that_never_reached_its_cell_shows_why_with_or_without_the_head(tmp_path, slurm):
    run = Run(tmp_path, "ab", retries=0)
    Path(run.job().log).write_text("module: command not found\n")
    slurm.set("1", "FAILED", "NonZeroExitCode")
    slurm.set("2", "forgotten")
    slurm.accounts["2"] = "CANCELLED by 0"
    before = [run.state(name).cause for name in "ab"]
    assert "FAILED (NonZeroExitCode) before it reached the cell: module: command" in before[0]
    assert "CANCELLED before it reached" in before[1]
    assert run.step() == {"a": False, "b": False}
    assert [run.state(name).cause for name in "ab"] == before


def test_a_pack_is_sent_again_without_its_finished_hopeless_or_taken_cells(tmp_path, slurm):
    run = Run(tmp_path, ["abcd"])
    write_result(run.cells["b"])
    with hold(run.cells["c"]):
        run.end(slurm, "FAILED", "failed", 0, "bad input", permanent=True)
    assert slurm.jobs["2"]["command"][-2:] == ["--workers=1", str(run.cells["d"].path)]
    assert run.cells["c"].read_attempt() is None


def test_an_old_result_does_not_pass_for_the_new_one(tmp_path, slurm):
    write_result(CellFolder(tmp_path / "cells" / "a"))
    assert Run(tmp_path, retries=0).end(slurm, "FAILED") == {"a": False}


@pytest.mark.parametrize(
    ("state", "how", "lacked", "expected"),
    [
        ("FAILED", "interrupted", "time", ("1000", "120")),
        ("TIMEOUT", "running", None, ("1000", "120")),
        ("PREEMPTED", "interrupted", "time", ("1000", "60")),
        ("CANCELLED", "interrupted", None, ("1000", "60")),
        ("FAILED", "running", None, ("1500", "60")),
        ("FAILED", "failed", "memory", ("1500", "60")),
        ("FAILED", "failed", None, ("1000", "60")),
        ("OUT_OF_MEMORY", None, None, ("1500", "60")),
    ],
)
@pytest.mark.parametrize("head_lives", [True, False])
def test_only_the_lacking_resource_grows(tmp_path, slurm, state, how, lacked, expected, head_lives):
    asked = {"memory_mb": 1000, "max_memory_mb": 1500, "minutes": 60}
    run = Run(tmp_path, **asked)
    if not head_lives:
        run.dispatcher.tasks.clear()
    run.end(slurm, state, how, 1, "MemoryError or any other words", lacked=lacked)
    if not head_lives:
        Run(tmp_path, **asked)
    assert (slurm.jobs["2"]["options"]["mem"], slurm.jobs["2"]["options"]["time"]) == expected


def test_only_the_hosts_memory_counts_as_lacking():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert lacks_memory(caught.value) and lacks_memory(MemoryError())
    assert not lacks_memory(torch.OutOfMemoryError("CUDA out of memory"))
    assert not lacks_memory(ValueError("MemoryError"))


@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_damaged_working_files_are_forgotten(tmp_path, slurm, content):
    (folder := tmp_path / "cells" / "a").mkdir(parents=True)
    for name in ("retry.json", "job.json", "attempt.json"):
        (folder / name).write_text(content)
    Run(tmp_path)
    assert slurm.jobs["1"]["options"]["mem"] == "8000"


def test_a_long_first_cell_does_not_cost_the_rest_of_its_pack(tmp_path, slurm):
    run = Run(tmp_path, ["ab"], retries=0, max_minutes=240)
    for round in range(1, 5):
        assert run.end(slurm, "FAILED", "interrupted", round, "SIGUSR2", lacked="time") == {}
    assert slurm.jobs["5"]["command"][-1] == str(run.cells["b"].path)


@pytest.mark.parametrize("failures", [1, 5])
@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
def test_a_failed_look_at_a_file_changes_nothing(tmp_path, slurm, monkeypatch, code, failures):
    run, read, left = Run(tmp_path, "ab"), Path.read_bytes, [failures]

    def unsteady(path):
        if path.name == "attempt.json" and left[0]:
            left[0] -= 1
            raise OSError(code, os.strerror(code))
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", unsteady)
    run.end(slurm, "PREEMPTED", "interrupted", 3, "SIGTERM")
    assert run.step(6) == {} and left == [0] and slurm.live() == ["2", "3"]


@pytest.mark.parametrize(
    "words",
    [
        "Required partition not available (inactive or drain)",
        "Protocol authentication error",
        "Rate limit exceeded",
    ],
)
def test_trouble_that_passes_is_waited_out(tmp_path, slurm, capsys, words):
    slurm.refuses = lambda _: f"sbatch: error: Batch job submission failed: {words}"
    check_requests([Resources()])
    run = Run(tmp_path, retries=0)
    assert run.step(30) == {} and capsys.readouterr().err.count(words) == 1
    slurm.refuses = lambda _: None
    assert run.step() == {} and slurm.live() == ["1"]


def test_drained_nodes_do_not_make_a_request_wrong(slurm):
    slurm.refuses = lambda _: "allocation failure: Requested node configuration is not available"
    with pytest.raises(Refused):
        check_requests([Resources()])
    slurm.nodes = "drained"
    check_requests([Resources()])


@pytest.mark.parametrize("held", [("REQUEUE_HOLD",), ("PENDING", "JobHoldMaxRequeue")])
def test_a_job_that_slurm_holds_is_sent_again_and_then_fails(tmp_path, slurm, capsys, held):
    run = Run(tmp_path)
    for id in "12":
        slurm.set(id, *held)
        run.step(3)
    assert run.step() == {"a": False} and not slurm.live() and held[-1] in run.state().cause
    assert held[-1] in capsys.readouterr().err


@pytest.mark.parametrize("clusters", ["far", "near,far"])
def test_a_job_is_followed_on_its_cluster(tmp_path, slurm, monkeypatch, clusters):
    monkeypatch.setenv("SBATCH_CLUSTERS", clusters)
    run = Run(tmp_path, "ab", retries=0, array_size=9)
    assert run.step(5) == {} and run.state().state == "queued" and len(slurm.live()) == 2
    run.dispatcher.cancel()
    assert not slurm.live()


def test_a_job_that_another_cluster_of_a_federation_took_is_followed_there(tmp_path, slurm):
    run = Run(tmp_path, retries=0)
    slurm.jobs["1"] |= {"state": "REVOKED", "elsewhere": "RUNNING"}
    assert run.step(5) == {} and "RUNNING" in run.state().cause
    slurm.jobs["1"]["elsewhere"] = "COMPLETED"
    write_result(run.cells["a"])
    assert run.step() == {"a": True}


@pytest.mark.parametrize("array_size", [1, 9])
@pytest.mark.parametrize("then", ["goes on", "is cancelled"])
def test_a_job_that_sbatch_never_confirmed_is_found_by_its_name(tmp_path, slurm, array_size, then):
    slurm.times_out = True
    run = Run(tmp_path, "ab", array_size=array_size)
    if then == "is cancelled":
        run.dispatcher.cancel()
        assert slurm.jobs and not slurm.live()
    else:
        run.step(5)
        assert slurm.live() == [run.job("a").id, run.job("b").id]


def test_one_call_asks_how_all_forgotten_jobs_ended(tmp_path, slurm):
    run = Run(tmp_path, "abcde", retries=0)
    for id in slurm.live():
        slurm.set(id, "forgotten")
        slurm.accounts[id] = "CANCELLED by 0"
    assert run.step() == dict.fromkeys("abcde", False) and slurm.calls.count("sacct") == 1
    assert "CANCELLED" in run.state("e").cause


@pytest.mark.parametrize("in_a_job", [False, True])
def test_commands_get_the_variables_that_find_the_cluster(monkeypatch, in_a_job):
    needed = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
    for name in (*needed, "SQUEUE_STATES", *(["SLURM_JOB_ID", "SLURM_MEM_PER_CPU"] * in_a_job)):
        monkeypatch.setenv(name, "1")
    names = (line.partition("=")[0] for line in scheduler.ask("env").splitlines())
    assert {name for name in names if name.startswith(("SLURM_", "SQUEUE_"))} == set(needed)


def test_progress_and_status_agree_on_a_dead_job(tmp_path, slurm, capsys):
    run = Run(tmp_path)
    slurm.set("1", "FAILED")
    work = {"stamp": 0, "first_round": 0, "rounds": 1, "cost": 1, "kind": "", "training": ""}
    assert run.state().state == "failed"
    Progress({str(run.cells["a"].path): work}).finish()
    assert "0 done, 1 failed" in capsys.readouterr().err
