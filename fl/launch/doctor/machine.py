"""The checks of one machine. As a program, they are the job that `fl doctor --slurm` sends."""

import json
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal, NamedTuple

from fl.errors import InputError
from fl.files import write_json
from fl.store import lease
from fl.store.folder import CellFolder

_CELL: dict[str, Any] = {
    "dataset": "digits",
    "model": "resnet8",
    "defense": "fedgram",
    "clients": 4,
    "per_round": 4,
    "local_steps": 1,
}


class Finding(NamedTuple):
    """A line of the doctor's report."""

    verdict: Literal["ok", "note", "FAIL"]
    """With a `note`, cells still train."""
    subject: str
    text: str

    def __str__(self) -> str:
        return f"  {self.verdict:6}{self.subject:10}{self.text}"


def check_software(needs_gpu: bool) -> Iterator[Finding]:
    """Check Python, torch and the GPU, and train one round on the device that `auto` picks."""
    import torch

    from fl.engine import hardware
    from fl.models.kernels.trial import missing_tool

    yield Finding("ok", "python", f"{platform.python_version()}, torch {torch.__version__}")
    try:
        device = hardware.pick_device("auto")
    except InputError as error:
        yield Finding("FAIL", "gpu", str(error))
        return
    if device.type == "cuda":
        free = hardware.free_bytes(device) / 2**30
        yield Finding("ok", "gpu", f"{hardware.hardware_name(device)}, {free:.1f} GiB free")
    else:
        if unusable := hardware.unusable_card():
            yield Finding("FAIL", "gpu", unusable)
        elif needs_gpu:
            yield Finding(
                "FAIL", "gpu", "the job asked for one, but neither PyTorch nor nvidia-smi sees any"
            )
        else:
            yield Finding("note", "gpu", "none here, so cells train on the CPU")
        tools = missing_tool() or "a C compiler and Python.h are there"
        yield Finding("note", "kernels", f"not tried without a GPU; {tools}")
    yield from _training(device)


def _training(device: Any) -> Iterator[Finding]:
    """A small cell that takes every fast path of a GPU, and so has each of them checked."""
    from fl import data
    from fl.engine.hardware import configured, has_bf16
    from fl.engine.simulation import Simulation
    from fl.settings.resolve import resolve

    gpu = device.type == "cuda"
    s = resolve(_CELL | {"precision": "bf16" if gpu and has_bf16(device) else "fp32"})
    try:
        with configured(device, s.threads):
            simulation = Simulation(s, data.load(s.dataset, s), device)
            simulation.advance()
    except Exception as error:
        yield Finding("FAIL", "training", f"{type(error).__name__}: {error}")
        return
    for name, path in simulation.paths._asdict().items() if gpu else ():
        if path.used:
            yield Finding("ok", name, "agrees with plain PyTorch")
        elif path.fault:
            yield Finding("note", name, f"{path.fault}, so cells take a slower path")
        else:
            yield Finding("note", name, "not used, since this card has no bf16")
    yield Finding("ok", "training", "one round of ResNet-8 on the embedded digits")


def check_results(results: Path) -> Finding:
    """Check that the results folder can be written, without making it."""
    folder = next(
        path for path in (results.absolute(), *results.absolute().parents) if path.exists()
    )
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        return Finding("FAIL", "results", f"cannot write to {folder}: {error.strerror}")
    free = shutil.disk_usage(folder).free / 2**30
    return Finding("ok", "results", f"{results} can be written, with {free:,.0f} GiB free")


def data_files(data_dir: Path) -> list[str]:
    return sorted(str(path) for path in data_dir.absolute().glob("[!.]*"))


def check_data(data_dir: Path, expected: list[str]) -> Finding:
    """`expected` is what the login node has in `data_dir`."""
    if unread := [path for path in expected if not os.access(path, os.R_OK)]:
        return Finding("FAIL", "data", f"cannot read {unread[0]}; put data_dir on a shared disk")
    if not expected:
        return Finding("note", "data", f"{data_dir} is empty; a study downloads what it needs")
    return Finding("ok", "data", f"all that {data_dir} holds can be read")


def _check_locks(folder: CellFolder, head: str) -> Finding:
    """Check that this node sees the lease which the login node holds on the folder."""
    if not lease.is_held(folder):
        return Finding("FAIL", "locks", f"this node does not see that {head} holds a cell")
    if head == platform.node():
        return Finding("note", "locks", "they hold, but the job ran on the machine that sent it")
    return Finding("ok", "locks", f"they hold between {head} and this node")


def _as_job(folder: Path) -> None:
    asked: dict[str, Any] = json.loads((folder / "asked.json").read_bytes())
    project = Path(asked["project"])
    seen = project.is_dir() and project.samefile(Path.cwd())
    findings = [
        Finding(
            "ok" if seen else "FAIL", "project", f"{project} is {'' if seen else 'not '}visible"
        ),
        check_results(Path(asked["results"])),
        check_data(Path(asked["data_dir"]), asked["data"]),
        _check_locks(CellFolder(folder), asked["head"]),
        *check_software(asked["needs_gpu"]),
    ]
    write_json(folder / "found.json", {"node": platform.node(), "findings": findings})


if __name__ == "__main__":
    _as_job(Path(sys.argv[1]))
