"""Times the phases of a round. On a GPU it uses events, so the host waits only at the end."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

PHASES = ("training", "attack", "defense", "evaluation")


class Clock:
    def __init__(self, device: torch.device) -> None:
        self._gpu, self._cold = device.type == "cuda", True
        self._marks: list[tuple[str, Any, Any]] = []

    @contextmanager
    def round(
        self, timings: list[dict[str, float]]
    ) -> Iterator[Callable[[str], AbstractContextManager[None]]]:
        """Time one round, and append the seconds of each phase and of the `round` to `timings`.

        It yields a function for `with phase(name):`. The times of a repeated phase are added up.
        """
        began, self._marks = time.perf_counter(), []
        yield self._phase
        if self._gpu:
            torch.cuda.synchronize()
        seconds = dict.fromkeys(PHASES, 0.0)
        for phase, begin, end in self._marks:
            seconds[phase] += begin.elapsed_time(end) / 1000 if self._gpu else end - begin
        timings.append({**seconds, "round": time.perf_counter() - began, "cold": float(self._cold)})
        self._cold = False

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        begin = self._now()
        yield
        self._marks.append((name, begin, self._now()))

    def _now(self) -> torch.cuda.Event | float:
        if not self._gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event
