"""Who is training a cell, how far they are, and why the last attempt ended."""

import errno
import fcntl
import json
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import IO, Literal, NotRequired, TypedDict

from fl.errors import InputError
from fl.files import write_json
from fl.scheduler import own_job_id
from fl.store import lease as holders
from fl.store.folder import CellFolder, Damaged, has_fields

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Attempt(TypedDict):
    state: Literal["running", "interrupted", "failed"]
    """A process that was killed outright leaves `running` behind, but no lock."""
    cause: str | None
    round: int
    seconds: float
    """Time spent on those rounds, over all attempts."""
    job: str | None
    """The SLURM job id."""
    out_of_memory: NotRequired[bool]
    """Whether it failed for lack of the host's memory. More of that would not cure a full GPU."""
    lasting: NotRequired[bool]
    """Whether it would fail again until the user changes something."""


class CellBusy(InputError):
    """Another process holds the cell."""


@contextmanager
def exclusive(folder: CellFolder, patience: float = 1.0) -> Iterator[None]:
    """Hold the cell, by `flock` and by a holder's file. Neither outlasts a killed process for long.

    `patience` outlasts the moment for which `is_running` holds it.
    """
    folder.path.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience
    pauses = random.Random()  # Two that saw each other's file must not come back together.
    with folder.lock.open("a") as file:
        while not (_locks(file, fcntl.LOCK_EX) and holders.enter(folder)):
            if time.monotonic() > deadline:
                raise CellBusy(f"Another process is training {folder.path}.")
            time.sleep(pauses.uniform(0.02, 0.2))
        with holders.staying(folder):
            yield


def check_held(folder: CellFolder) -> None:
    """Call it before writing. A holder that was suspended for minutes may have been replaced."""
    if not holders.own_file(folder).exists():
        raise CellBusy(f"Another process has taken over {folder.path}.")


def is_running(folder: CellFolder) -> bool:
    return is_flocked(folder) or holders.is_held(folder)


def is_flocked(folder: CellFolder) -> bool:
    try:
        with folder.lock.open() as file:
            return not _locks(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _locks(file: IO[str], kind: int) -> bool:
    """False if another process has the lock. A file system without locks leaves it to holders."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return True


def write_attempt(
    folder: CellFolder,
    state: Literal["running", "interrupted", "failed"],
    round: int,
    seconds: float,
    cause: str | None = None,
    out_of_memory: bool = False,
    *,
    lasting: bool = False,
    job: str | None = None,
) -> None:
    """`job` is by default the one that this process is part of."""
    job = job or own_job_id()
    attempt = Attempt(state=state, cause=cause, round=round, seconds=seconds, job=job)
    write_json(folder.attempt, {**attempt, "out_of_memory": out_of_memory, "lasting": lasting})


def progress_of(attempt: Attempt | None) -> tuple[int, float]:
    return (attempt["round"], attempt["seconds"]) if attempt else (0, 0.0)


def read_attempt(folder: CellFolder) -> Attempt | None:
    """A damaged record tells only that there was an attempt, which left no result."""
    try:
        attempt = json.loads(folder.attempt.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        attempt = None
    if has_fields(attempt, {"state": str, "cause": str | None, "round": int, "seconds": Real}):
        return attempt
    cause = f"unknown, since {folder.attempt.name} is damaged"
    return Attempt(state="failed", cause=cause, round=0, seconds=0.0, job=None)


def set_damage_aside(folder: CellFolder) -> Damaged | None:
    """Make a damaged cell an unfinished one, and say why. Its result stays as result.damaged."""
    if not damage_of(folder):
        return None
    with exclusive(folder):
        if damage := damage_of(folder):
            folder.result.replace(folder.result.with_suffix(".damaged"))
        return damage


def damage_of(folder: CellFolder) -> Damaged | None:
    try:
        if result := folder.read_result():
            folder.check_rounds(result, needed=True)
    except Damaged as damage:
        return damage
    return None
