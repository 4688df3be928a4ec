"""More memory or time for a cell whose last job ran out of it.

The rules that `fl init` of release 0.1.0 copied import `next_grant`.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fl.files import write_json
from fl.scheduler import own_job_id
from fl.store.attempts import read_attempt
from fl.store.folder import CellFolder, has_fields

_FILE = "grant.json"
_EARLY_SECONDS = 120
"""SLURM's warning of the time limit comes up to this long before it."""


class Grant(NamedTuple):
    memory_mb: int
    """0 where jobs ask for no memory."""
    minutes: int


def record_grant(folder: CellFolder, grant: Grant, started: float, job: str | None = None) -> None:
    """Note what the job that takes up the cell was given, and when that job started."""
    content = {**grant._asdict(), "started": started, "job": job or own_job_id()}
    write_json(folder.path / _FILE, content)


def taken_up_by(folder: CellFolder, job: str) -> bool:
    """Whether this job began to start a trainer for the cell."""
    return (_read(folder) or {}).get("job") == job


def next_grant(folders: Iterable[str | Path], asked: Mapping[str, Any]) -> Grant:
    """What to ask for now: `asked`, or more if an unfinished cell was given or needs more."""
    needs = [need for path in folders if (need := _need(CellFolder(Path(path))))]
    memory_mb = min(asked["max_memory_mb"], max((need.memory_mb for need in needs), default=0))
    minutes = max((need.minutes for need in needs), default=0)
    minutes = min(minutes, asked.get("max_minutes") or minutes)
    memory_mb = max(asked["memory_mb"], memory_mb) if asked["memory_mb"] else 0
    return Grant(memory_mb, max(asked["minutes"], minutes))


def steps_down(grant: Grant, least: Grant) -> list[Grant]:
    """From a grown request back to the configured one, for when the site refuses the former."""
    memories, times = map(_halvings, grant, least)
    return [Grant(memory_mb, minutes) for memory_mb in memories for minutes in times]


def _halvings(value: int, least: int) -> list[int]:
    return [value, *_halvings(max(value // 2, least), least)] if value > least else [least]


def _read(folder: CellFolder) -> dict[str, Any] | None:
    try:
        last = json.loads((folder.path / _FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    kinds = {"memory_mb": int, "minutes": int, "started": int | float}
    return last if has_fields(last, kinds) else None


def _need(folder: CellFolder) -> Grant | None:
    if not (last := _read(folder)) or folder.result.exists():
        return None
    attempt = read_attempt(folder)
    if attempt is None or folder.attempt.stat().st_mtime < (folder.path / _FILE).stat().st_mtime:
        # Killed while it started, before it could say a word.
        return Grant(2 * last["memory_mb"], last["minutes"])
    out_of_memory = attempt["state"] == "running" or attempt.get("out_of_memory")
    lasted = folder.attempt.stat().st_mtime - last["started"] + _EARLY_SECONDS
    out_of_time = attempt["state"] != "failed" and lasted > 0.8 * 60 * last["minutes"]
    return Grant(
        2 * last["memory_mb"] if out_of_memory else last["memory_mb"],
        2 * last["minutes"] if out_of_time else last["minutes"],
    )
