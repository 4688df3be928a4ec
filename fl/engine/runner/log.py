"""Telling the user how a cell is doing: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fl.store.folder import CellFolder

_LINE_SECONDS = 10

log = logging.getLogger("fl")


class _Stderr(logging.Handler):
    """Writes to whatever sys.stderr is now, which the bar redirects while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or not sys.stderr.isatty():
            print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def logging_to(folder: CellFolder) -> Iterator[None]:
    """Send messages to the cell's log, and those above DEBUG to the user too."""
    file = logging.FileHandler(folder.log, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    # A pretraining runs inside its cell's run, which already writes to the user.
    told = any(isinstance(handler, _Stderr) for handler in log.handlers)
    handlers = [file] if told else [file, _Stderr(logging.INFO)]
    log.setLevel(logging.DEBUG)
    log.propagate = False
    for handler in handlers:
        log.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            log.removeHandler(handler)
            handler.close()


@contextmanager
def reporting(done: int, total: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function to call with each round's row."""
    bar = Progress(
        TextColumn("round"),
        MofNCompleteColumn(),
        BarColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.description}"),
        console=Console(stderr=True),
        speed_estimate_period=600,
    )
    task = bar.add_task("", total=total, completed=done)
    began, last_line, measured = time.monotonic(), -float("inf"), ""

    def report(row: dict[str, Any]) -> None:
        nonlocal last_line, measured
        t, now = row["round"], time.monotonic()
        if "accuracy" in row:
            names = [name for name in ("accuracy", "attack_success") if name in row]
            measured = "  ".join(f"{name} {row[name]:.4f}" for name in names) + f" in round {t}"
        if row["non_finite"]:
            log.debug("round %d: dropped %d non-finite updates", t, row["non_finite"])
        if row["notes"]:
            log.debug("round %d: %s", t, row["notes"])
        bar.update(task, completed=t, description=measured)
        if now - last_line >= _LINE_SECONDS or t == total:
            left = timedelta(seconds=round((now - began) / (t - done) * (total - t)))
            log.info("round %d/%d  %s left  %s", t, total, left, measured)
            last_line = now

    if sys.stderr.isatty():
        with bar:
            yield report
    else:
        yield report
