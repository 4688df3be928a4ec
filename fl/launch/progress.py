"""A line now and then on how far the cells of a run are."""

import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl.files import modified
from fl.launch.logging import log
from fl.store.folder import CellFolder, cell_folder
from fl.store.status import FINISHED, cell_status
from fl.studies.cost import duration, estimate

if TYPE_CHECKING:
    from fl.launch.plan import Plan

_LOOK_SECONDS = 2
_QUIET_SECONDS = 10, 300
"""The least time between two lines, and the most."""
_SLURM_SECONDS = 60
"""How old SLURM's answers may be. The dispatcher asks more often, so these lines cost no call."""
_SHOWN = ("done", "running", "queued", "failed", "waiting")


def planned_work(plan: "Plan") -> dict[str, dict[str, Any]]:
    """Describe each cell to train for `Progress`, as JSON, by the path of its folder."""
    work = {}
    for cell in plan.todo:
        status = plan.states[cell.id]
        work[str(cell_folder(plan.results, cell.id).path.absolute())] = {
            "stamp": plan.stamps[cell.id],
            "first_round": 0 if status.result else status.round,
            "rounds": cell.settings.rounds,
            "cost": estimate(plan.progress([cell.id]), ()).unmeasured_gpu_seconds,
        }
    return work


@dataclass
class _Watched:
    folder: CellFolder
    stamp: int
    first_round: int
    rounds: int
    cost: float
    earlier_attempt: int
    """When attempt.json was written before this run. An earlier failure is not one of this run."""
    state: str = "waiting"
    share_done: float = 0.0
    changed: int = 0
    """When the folder had last changed at the last look."""

    def look(self) -> None:
        changed = modified(self.folder.path)
        if self.state == "done" or (changed == self.changed and self.state in _SHOWN[3:]):
            return
        status = cell_status(self.folder, replacing=self.stamp, max_age=_SLURM_SECONDS)
        tried = modified(self.folder.attempt) != self.earlier_attempt
        gained = max(0, status.round - self.first_round) if tried else 0
        self.changed, self.share_done = changed, gained / max(1, self.rounds - self.first_round)
        if status.state in FINISHED:
            self.state, self.share_done = "done", 1.0
        elif status.state in ("running", "queued"):
            self.state = status.state
        else:
            self.state = "failed" if tried or status.log else "waiting"


class Progress:
    """Prints the lines from a thread of its own, from its creation until `finish`."""

    def __init__(self, work: Mapping[str, Mapping[str, Any]]) -> None:
        folders = {path: CellFolder(Path(path)) for path in work}
        self._cells = [
            _Watched(folder, **work[path], earlier_attempt=modified(folder.attempt))
            for path, folder in folders.items()
        ]
        self._began: float | None = None
        self._printed_at, self._printed = -float("inf"), self._counts()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Print the last line."""
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        last = False
        while not last:
            counts = self._counts()
            work = len(self._cells) / 20 + counts["running"] + counts["queued"]
            last = self._stop.wait(max(_LOOK_SECONDS, work / 50))
            for cell in self._cells:
                with suppress(OSError):  # A failed look changes nothing.
                    cell.look()
            last |= all(cell.state == "done" for cell in self._cells)
            self._print(last)

    def _print(self, last: bool) -> None:
        counts, now = self._counts(), time.monotonic()
        if self._began is None and counts["running"] + counts["done"]:
            self._began = now
        (least, most), quiet = _QUIET_SECONDS, now - self._printed_at
        news = counts != self._printed and (last or quiet >= least)
        if news or (counts["running"] + counts["queued"] and quiet >= most):
            shown = (state for state in _SHOWN if counts[state] or state == "done")
            line = ", ".join(f"{counts[state]:,} {state}" for state in shown)
            if not last and (left := self._seconds_left(now)):
                line += f"; about {duration(left)} left"
            log(f"[{time.strftime('%H:%M:%S')}] {line}")
            self._printed, self._printed_at = counts, now

    def _counts(self) -> Counter[str]:
        return Counter(cell.state for cell in self._cells)

    def _seconds_left(self, now: float) -> float | None:
        """Extrapolate the pace of this run so far, which includes its waits in the queue."""
        done = sum(cell.share_done * cell.cost for cell in self._cells)
        left = sum((1 - c.share_done) * c.cost for c in self._cells if c.state != "failed")
        return (now - self._began) * left / done if done and self._began else None
