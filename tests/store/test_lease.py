"""A cell has one trainer at a time."""

import fcntl
import json
import os
import subprocess
import sys
import time

import pytest

import fl
from fl.engine.simulation import Simulation
from fl.store import lease
from fl.store.folder import CellFolder
from fl.store.lease import CellBusy, hold, is_held

RIVAL = """
import pathlib, sys, time
from fl.store.lease import hold
from fl.store.folder import CellFolder
folder = CellFolder(pathlib.Path(sys.argv[1]))
print(flush=True)
sys.stdin.readline()
for _ in range(int(sys.argv[2])):
    with hold(folder, patience=float("inf")):
        (folder.path / "inside").mkdir()
        print(flush=True)
        time.sleep(float(sys.argv[3]))
        (folder.path / "inside").rmdir()
"""


def rivals(folder, count, turns, seconds):
    command = [sys.executable, "-c", RIVAL, folder.path, str(turns), str(seconds)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    started = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.close()
    return started


def from_another_node(folder, age=0, job="7", restarts="0"):
    holder = {"machine": "far", "pid": 1, "born": "1", "job": job, "restarts": restarts}
    file = folder.path / "holder.far"
    file.write_text(json.dumps(holder))
    os.utime(file, (time.time() - age,) * 2)


def test_rivals_are_never_inside_together(tmp_path):
    assert [p.wait() for p in rivals(CellFolder(tmp_path), 3, 100, 0.001)] == [0, 0, 0]


def test_a_killed_holder_on_this_machine_frees_the_cell_at_once(tmp_path):
    folder = CellFolder(tmp_path)
    (rival,) = rivals(folder, 1, 1, 600)
    try:
        rival.stdout.readline()
        assert is_held(folder)
        with pytest.raises(CellBusy), hold(folder, patience=0):
            pass
    finally:
        rival.kill()
        rival.wait()
    with hold(folder, patience=0):
        assert len(list(tmp_path.glob("holder.*"))) == 1
    assert not is_held(folder)


def test_a_holder_on_another_node_lives_until_it_is_silent_ended_or_requeued(tmp_path, monkeypatch):
    folder = CellFolder(tmp_path)
    from_another_node(folder, age=lease.SILENT_SECONDS + 1)
    assert not is_held(folder)
    from_another_node(folder)
    lease.release_job(folder, "8")
    assert is_held(folder)
    lease.release_job(folder, "7")
    assert not is_held(folder)
    from_another_node(folder)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert is_held(folder)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert not is_held(folder)


def test_a_file_system_without_locks_still_trains(tmp_path, monkeypatch, tiny):
    def flock(*_):
        raise OSError(524, "Unknown error 524")  # As on Cray's DVS.

    monkeypatch.setattr(fcntl, "flock", flock)
    with hold(CellFolder(tmp_path / "other")):
        assert is_held(CellFolder(tmp_path / "other"))
    assert fl.run(**tiny, out=tmp_path).status == "done"


def test_a_trainer_that_was_replaced_writes_nothing_more(tmp_path, monkeypatch, tiny):
    folder, advance = CellFolder(tmp_path), Simulation.advance

    def replaced_meanwhile(simulation):
        lease.own_file(folder).unlink()
        return advance(simulation)

    monkeypatch.setattr(Simulation, "advance", replaced_meanwhile)
    with pytest.raises(CellBusy, match="taken over"):
        fl.run(**tiny | {"rounds": 1}, out=tmp_path)
    assert not folder.result.exists() and folder.read_attempt().state == "running"
