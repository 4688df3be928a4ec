"""The lock on a cell: a lease that its holder keeps renewing.

`flock` is absent or local to one node on many shared file systems, so a lease is a plain file in
the cell's folder. A process writes its own file and then looks for others, so of two processes
that come at once, at least one sees the other. On the holder's machine, the process table tells
whether the holder lives. Elsewhere the age of its file does.

A library's lease would not do, since `fl status` must tell at one look that a holder is dead, and
a requeued job must take over from its own earlier run at once.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from fl.errors import InputError
from fl.files import modified
from fl.scheduler import own_job_id
from fl.store.folder import CellFolder
from fl.store.records import read_record

SILENT_SECONDS = 120
"""A holder on another machine counts as dead once its file is this old."""
_RENEW_SECONDS = 10
_TOKEN = uuid.uuid4().hex[:8]


class CellBusy(InputError):
    """Another process holds the cell."""


class _Holder(BaseModel):
    machine: str
    pid: int
    born: str | None
    """When the process started, which tells it from a later one with the same pid."""
    job: str | None
    restarts: str
    """How often SLURM has requeued that job."""


@contextmanager
def hold(folder: CellFolder, patience: float = 1.0) -> Iterator[None]:
    """Hold the cell's lease. Raise CellBusy if another process keeps it for `patience` seconds."""
    folder.path.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience
    pauses = random.Random()  # Two processes that saw each other must not come back together.
    while not _acquire(folder):
        if time.monotonic() > deadline:
            raise CellBusy(f"Another process is training {folder.path}.")
        time.sleep(pauses.uniform(0.02, 0.2))
    own, released = own_file(folder), threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError):
                os.utime(own)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        own.unlink(missing_ok=True)


def check_held(folder: CellFolder) -> None:
    """Raise CellBusy if we have lost the lease, as a process does that is suspended for minutes."""
    if not own_file(folder).exists():
        raise CellBusy(f"Another process has taken over {folder.path}.")


def is_held(folder: CellFolder) -> bool:
    return any(map(_lives, _files(folder)))


def release_job(folder: CellFolder, job: str) -> None:
    """End the lease of a job that SLURM has ended, without waiting for it to expire."""
    for path in _files(folder):
        if (holder := read_record(path, _Holder)) and holder.job == job:
            path.unlink(missing_ok=True)


def own_file(folder: CellFolder) -> Path:
    return folder.path / f"holder.{_TOKEN}-{os.getpid()}"


def _files(folder: CellFolder) -> list[Path]:
    return list(folder.path.glob("holder.*"))


def _acquire(folder: CellFolder) -> bool:
    own = own_file(folder)
    try:
        file = own.open("x")
    except FileExistsError:  # Another thread of this process holds it.
        return False
    alone = False
    try:
        with file:
            file.write(_this_process().model_dump_json())
        others = [path for path in _files(folder) if path != own]
        alone = not any(map(_lives, others))
    finally:
        for path in others if alone else [own]:
            path.unlink(missing_ok=True)
    return alone


def _lives(path: Path) -> bool:
    # Reading the file makes NFS fetch its present age. It has no content while it is being written.
    holder, own = read_record(path, _Holder), _this_process()
    if holder and holder.machine == own.machine and holder.born:
        return _born(holder.pid) == holder.born
    if holder and own.job and holder.job == own.job and holder.restarts != own.restarts:
        return False
    return time.time() - modified(path) / 1e9 < SILENT_SECONDS


def _this_process() -> _Holder:
    machine = socket.gethostname()
    with suppress(OSError):  # A container may share its host's name, but not its process ids.
        machine += f" {Path('/proc/self/ns/pid').readlink()}"
    return _Holder(
        machine=machine,
        pid=os.getpid(),
        born=_born(os.getpid()),
        job=own_job_id(),
        restarts=os.environ.get("SLURM_RESTART_COUNT", "0"),
    )


def _born(pid: int) -> str | None:
    """Return the start time of a live process, from Linux's process table."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    state, started = fields[0], fields[19]
    return None if state == "Z" else started
