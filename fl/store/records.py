"""The JSON records under results/, as types. docs/results.md describes the lasting ones.

A result and a study's manifest are typed dicts, since later releases may add fields to them. The
working files of a cell are models.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from fl.errors import InputError
from fl.files import read_if_present, write_json
from fl.scheduler import Job
from fl.store.fingerprint import Fingerprint

RESULT_FORMAT = 2
MANIFEST_FORMAT = 1
METRICS = ("best_accuracy", "final_accuracy", "selected_accuracy", "attack_success", "tpr", "fpr")
"""The metrics that every result has."""

T = TypeVar("T")


class Damaged(InputError):
    """A stored file is empty, cut short or overwritten."""


class FromLaterRelease(InputError):
    """A stored file has a format that this release does not know."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} comes from a later release. Upgrade fl-gauntlet.")


class _Metrics(TypedDict):
    final_accuracy: float | None


class StoredResult(TypedDict):
    """The fields of result.json without which it counts as damaged."""

    format: int
    status: Literal["done", "diverged"]
    metrics: _Metrics
    rounds_done: int
    fingerprint: Fingerprint


class ManifestCell(TypedDict):
    """A cell as study.json lists it."""

    id: str
    grids: list[str]
    settings: dict[str, Any]
    fingerprint: Fingerprint


class _StudyOrigin(TypedDict):
    file: str | None
    definition: str | None
    paths: dict[str, str]
    overrides: dict[str, Any]
    named: dict[str, str]


class StoredManifest(TypedDict):
    """The fields of study.json without which it counts as damaged."""

    format: int
    report: dict[str, Any]
    cells: list[ManifestCell]
    parents: NotRequired[list[ManifestCell]]
    origin: NotRequired[_StudyOrigin]


class Attempt(BaseModel):
    """attempt.json: how far the latest attempt to train a cell came, and why it ended."""

    state: Literal["running", "interrupted", "failed"]
    """A process that is killed leaves `running` behind, but its lease ends."""
    round: int
    seconds: float
    """The time that those rounds took, over all attempts."""
    cause: str | None = None
    job: str | None = None
    """The id of its SLURM job."""
    lacked: Literal["memory", "time"] | None = None
    """What the job ran out of. Memory is the host's, since more of that cures no full GPU."""
    permanent: bool = False
    """Whether the cell would fail again until the user changes something."""


class Allocation(NamedTuple):
    """The limits of a SLURM job. retry.json holds those that a cell's next job needs."""

    memory_mb: int
    """0 if the job asks for no memory."""
    minutes: int


class Submission(BaseModel):
    """job.json: the SLURM job that was submitted for a cell, until its end has been noted."""

    job: Job
    allocation: Allocation


class Claim(BaseModel):
    """claim.json: which of the user's files a planned cell reads, until its result says so."""

    variants: tuple[str, ...]
    fingerprint: Fingerprint


def parse_versioned(content: bytes, kind: type, newest: int, path: Path) -> dict[str, Any]:
    """Parse a result or a manifest, check that it is a `kind`, and return all of its fields."""
    try:
        record = json.loads(content)
    except ValueError:
        raise Damaged(f"{path} is damaged (it is not whole JSON).") from None
    format = record.get("format") if isinstance(record, dict) else None
    if isinstance(format, int) and format > newest:
        raise FromLaterRelease(path)
    try:
        _adapter(kind).validate_python(record, strict=True)
    except ValidationError:
        raise Damaged(f"{path} is damaged (it lacks some of its fields).") from None
    return record


def read_record(path: Path, kind: type[T]) -> T | None:
    """Read a working file. Return None if it is absent or damaged."""
    content = read_if_present(path)
    try:
        return None if content is None else _adapter(kind).validate_json(content)
    except ValidationError:
        return None


def write_record(path: Path, record: BaseModel | Allocation) -> None:
    write_json(path, _adapter(type(record)).dump_python(record, mode="json"))


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
