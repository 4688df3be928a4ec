"""A file for each process that holds a cell, since `flock` is local to a node on some file systems.

A process writes its own file and then looks for others, so of two that come at once at least one
sees its rival. On the holder's machine, its process tells whether it lives. Elsewhere the age of
its file does, which it renews as long as it runs.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fl.scheduler import own_job_id
from fl.store.folder import CellFolder, has_fields

SILENT_SECONDS = 120
"""A holder on another machine counts as dead once its file is this old."""
_RENEW_SECONDS = 10
_TOKEN = uuid.uuid4().hex[:8]
_FIELDS = {"machine": str, "pid": int, "born": str | None, "job": str | None, "restarts": str}


def own_file(folder: CellFolder) -> Path:
    return folder.path / f"holder.{_TOKEN}-{os.getpid()}"


def enter(folder: CellFolder) -> bool:
    """Become the cell's only holder, unless a live one is there."""
    own = own_file(folder)
    try:
        file = own.open("x")
    except FileExistsError:  # Another thread.
        return False
    alone = False
    try:
        with file:
            json.dump(_this_process(), file)
        others = [path for path in _files(folder) if path != own]
        alone = not any(map(_lives, others))
    finally:
        for path in others if alone else [own]:
            path.unlink(missing_ok=True)
    return alone


@contextmanager
def staying(folder: CellFolder) -> Iterator[None]:
    """After `enter`: keep the file young, and remove it at the end."""
    own, left = own_file(folder), threading.Event()

    def renew() -> None:
        while not left.wait(_RENEW_SECONDS):
            with suppress(OSError):
                os.utime(own)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        left.set()
        own.unlink(missing_ok=True)


def is_held(folder: CellFolder) -> bool:
    return any(map(_lives, _files(folder)))


def release(folder: CellFolder, job: str) -> None:
    """Remove the holders of a job that SLURM has ended, without waiting for them to age."""
    for path in _files(folder):
        with suppress(FileNotFoundError):
            if (holder := _parsed(path.read_bytes())) and holder["job"] == job:
                path.unlink()


def _files(folder: CellFolder) -> list[Path]:
    return list(folder.path.glob("holder.*"))


def _parsed(content: bytes) -> dict[str, Any] | None:
    try:
        holder = json.loads(content)
    except ValueError:  # It is being written.
        return None
    return holder if has_fields(holder, _FIELDS) else None


def _lives(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            holder, age = _parsed(file.read()), time.time() - os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return False
    own = _this_process()
    if holder and holder["machine"] == own["machine"]:
        return holder["born"] is not None and _born(holder["pid"]) == holder["born"]
    if holder and own["job"] and holder["job"] == own["job"]:
        return holder["restarts"] == own["restarts"] and age < SILENT_SECONDS
    return age < SILENT_SECONDS


def _this_process() -> dict[str, Any]:
    machine = socket.gethostname()
    with suppress(OSError):  # A container may share its host's name, but not its process ids.
        machine += f" {Path('/proc/self/ns/pid').readlink()}"
    return {
        "machine": machine,
        "pid": os.getpid(),
        "born": _born(os.getpid()),
        "job": own_job_id(),
        "restarts": os.environ.get("SLURM_RESTART_COUNT", "0"),
    }


def _born(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with its id. Linux only."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    state, started = fields[0], fields[19]
    return None if state == "Z" else started
