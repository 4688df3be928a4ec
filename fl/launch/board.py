"""A line now and then on how far the cells of a run are."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl.launch.saying import say
from fl.launch.tasks import result_stamp
from fl.store.attempts import is_running, progress_of, read_attempt
from fl.store.folder import CellFolder
from fl.studies.cost import duration, estimate

if TYPE_CHECKING:
    from fl.launch.plan import Plan

_LOOK_SECONDS = 2
_QUIET_SECONDS = 10, 300
"""The least time between two lines, and the most."""
_SHOWN = ("done", "running", "queued", "failed", "waiting")


def board_entries(plan: "Plan") -> dict[str, dict[str, Any]]:
    """What a board has to know of each cell to train, by its folder."""
    entries = {}
    for cell, (path, stamp) in zip(plan.todo, plan.stamps(plan.todo).items(), strict=True):
        settings, state = plan.entries[cell.id]["settings"], plan.states[cell.id]
        entries[path] = {
            "stamp": stamp,
            "first": 0 if state.result else state.round,
            "rounds": settings["rounds"],
            "cost": estimate([(settings, state)], ()).unmeasured_gpu_seconds,
        }
    return entries


class Board:
    """It reads only the folders of the cells that it is told to watch, and never asks SLURM."""

    def __init__(self) -> None:
        self._entries: dict[str, Mapping[str, Any]] = {}
        self._states: dict[str, tuple[str, float]] = {}
        """Each cell's state, and the share of its work that is done."""
        self._watched: dict[str, int | None] = {}
        """When the attempt before this run was written."""
        self._began: float | None = None
        self._looked = self._spoke = -float("inf")
        self._said: Counter[str] = Counter()

    def expect(self, entries: Mapping[str, Mapping[str, Any]]) -> None:
        self._entries |= entries
        self._states = dict.fromkeys(entries, ("waiting", 0.0)) | self._states
        self._said = self._counts()

    def watch(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._watched.setdefault(path, _attempt_stamp(CellFolder(Path(path))))

    def tick(self, last: bool = False) -> None:
        now = time.monotonic()
        if not last and now - self._looked < max(_LOOK_SECONDS, len(self._watched) / 50):
            return
        self._looked = now
        for path, before in self._watched.copy().items():
            self._states[path] = self._look(path, before)
            if self._states[path][0] == "done":
                del self._watched[path]
        counts = self._counts()
        if self._began is None and counts["running"] + counts["done"]:
            self._began = now
        least, most = _QUIET_SECONDS
        changed = counts != self._said and (last or now - self._spoke >= least)
        if changed or (counts["running"] + counts["queued"] and now - self._spoke >= most):
            shown = ", ".join(
                f"{counts[state]:,} {state}" for state in _SHOWN if counts[state] or state == "done"
            )
            left = None if last else self._seconds_left(now)
            say(
                f"[{time.strftime('%H:%M:%S')}] {shown}"
                + (f"; about {duration(left)} left" if left else "")
            )
            self._said, self._spoke = counts, now

    def _counts(self) -> Counter[str]:
        return Counter(state for state, _ in self._states.values())

    def _look(self, path: str, before: int | None) -> tuple[str, float]:
        folder, entry = CellFolder(Path(path)), self._entries[path]
        if result_stamp(folder) not in (None, entry["stamp"]):
            return "done", 1.0
        attempt, new = read_attempt(folder), _attempt_stamp(folder) != before
        gained = max(0, progress_of(attempt)[0] - entry["first"]) if new else 0
        share = gained / max(1, entry["rounds"] - entry["first"])
        if is_running(folder):
            return "running", share
        if folder.job.exists():
            return "queued", share
        return "failed" if attempt and new else "waiting", share

    def _seconds_left(self, now: float) -> float | None:
        """At the pace of this run so far, which includes its waits in the queue."""
        done = left = 0.0
        for path, (state, share) in self._states.items():
            done += share * self._entries[path]["cost"]
            left += 0 if state == "failed" else (1 - share) * self._entries[path]["cost"]
        return (now - self._began) * left / done if done and self._began else None


def _attempt_stamp(folder: CellFolder) -> int | None:
    try:
        return folder.attempt.stat().st_mtime_ns
    except FileNotFoundError:
        return None
