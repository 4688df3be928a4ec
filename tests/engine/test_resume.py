"""However a cell is stopped, it ends as an unbroken run does."""

import errno
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

import fl
from fl.engine.simulation import Simulation
from fl.store import identity
from fl.store.folder import CellFolder
from fl.store.lease import CellBusy, hold
from tests.gpu.cells import KERNELS


@pytest.fixture
def cell(tiny):
    """Dropout, augmentation, momentum, a stateful attack and a stateful defense."""
    methods = {"attack": "poisonedfl", "defense": "fedrola", "record": "gram_scores"}
    training = {"model": "lenet", "augment": True, "momentum": 0.5, "lr": 0.01, "rounds": 6}
    return {**tiny, **methods, **training, "checkpoint_seconds": 0}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"engine": "looped", "attack": "neurotoxin", "defense": "centered_clipping"},
        {"model": "resnet8", "attack": "mimic", "defense": "fltrust", "precision": "bf16"},
        {"model": "mlp", "attack": {"name": "adaptive", "queries": 4}, "knowledge": "own"},
    ],
)
def test_signals(cell, change, tmp_path, device, stop, assert_ends_as_unbroken):
    settings = {**cell, **change, "device": device, "kernels": KERNELS, "checkpoint_seconds": 999}
    stop(settings, tmp_path, after=2)
    stop(settings, tmp_path, after=4, number=signal.SIGUSR1)
    assert CellFolder(tmp_path).read_attempt().round == 4
    assert torch.load(tmp_path / "checkpoint.pt", weights_only=True)["format"] == 1
    assert_ends_as_unbroken(settings, tmp_path)
    assert "resumes after round 4" in (tmp_path / "log.txt").read_text()


def test_sigkill(cell, tmp_path, assert_ends_as_unbroken):
    settings = {**cell, "rounds": 30}
    words = [f"{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "fl", "run", *words, "--out", tmp_path]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.previous.pt").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "result.json").exists()
    assert_ends_as_unbroken(settings, tmp_path)
    assert "resumes after" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize("damage", ["truncated", "one byte"])
def test_a_damaged_checkpoint_gives_way_to_the_previous(
    cell, tmp_path, damage, capsys, stop, assert_ends_as_unbroken
):
    stop(cell, tmp_path, after=3)
    content = bytearray((tmp_path / "checkpoint.pt").read_bytes())
    middle = len(content) // 2
    content[middle] ^= 1
    (tmp_path / "checkpoint.pt").write_bytes(content[:middle] if damage == "truncated" else content)
    assert_ends_as_unbroken(cell, tmp_path)
    messages = capsys.readouterr().err
    assert "checkpoint.pt is damaged" in messages and "resumes after round 2" in messages


def test_work_from_other_settings_is_never_replaced(cell, tmp_path, stop):
    stop(cell, tmp_path, after=2)
    for name in ("checkpoint.pt", "result.json"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(fl.InputError, match="other settings"):
            fl.run(**cell, seed=1, out=tmp_path, rerun_stale=True)
        assert (tmp_path / name).read_bytes() == before
        fl.run(**cell, out=tmp_path)


def test_stale_work_is_replaced_only_on_request(tiny, tmp_path, monkeypatch):
    fl.run(**tiny, out=tmp_path)
    monkeypatch.setattr(identity, "ENGINE_VERSION", 999)
    with pytest.raises(fl.InputError, match=r"stale \(engine changed\)"):
        fl.run(**tiny, out=tmp_path)
    fl.run(**tiny, out=tmp_path, rerun_stale=True)
    assert CellFolder(tmp_path).read_result()["fingerprint"]["methods"]["engine"] == "999"


@pytest.mark.parametrize("writes", [4, 8, 11])
def test_a_full_disk(cell, tmp_path, monkeypatch, writes, assert_ends_as_unbroken):
    """It fills up at a checkpoint, among the last files, and at result.json itself."""
    allowed = iter(range(writes))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        fl.run(**cell, out=tmp_path)
    assert not (tmp_path / "result.json").exists() and not list(tmp_path.glob(".*"))
    assert_ends_as_unbroken(cell, tmp_path)
    assert "resumes after" in (tmp_path / "log.txt").read_text()


def test_one_process_at_a_time(tiny, tmp_path):
    with hold(CellFolder(tmp_path)), pytest.raises(CellBusy):
        fl.run(**tiny, out=tmp_path)


def test_a_finished_cell_is_not_trained_again(tiny, tmp_path, monkeypatch):
    first = fl.run(**tiny, out=tmp_path)
    monkeypatch.delattr(Simulation, "advance")
    assert fl.run(**tiny, out=tmp_path).weights_sha256 == first.weights_sha256
