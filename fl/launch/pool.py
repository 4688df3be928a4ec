"""Training frozen cells in worker processes. Not even a crash of one cell costs another."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fl.launch.grants import Grant, record_grant
from fl.launch.saying import say
from fl.launch.worker import MARK, Answer
from fl.store.attempts import (
    CellBusy,
    exclusive,
    is_running,
    progress_of,
    read_attempt,
    write_attempt,
)
from fl.store.folder import CellFolder

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


@dataclass
class Pool:
    workers: int = 1
    rerun_stale: bool = False
    gpus: int = 0
    """GPUs that the job was promised."""
    pretraining: bool = False
    """Whether a finished cell must be trained again if its weights are gone."""
    grant: Grant | None = None
    stopped_by: signal.Signals | None = field(default=None, init=False)
    _processes: dict[int, "subprocess.Popen[str]"] = field(default_factory=dict, init=False)
    _started: float = field(default_factory=time.time, init=False)

    def train(self, folders: Iterable[str | Path]) -> list[Path]:
        """Each worker takes the next cell, in order. Returns the cells that did not finish.

        One that another process is training is left to it. A signal makes the cells in progress
        save a checkpoint, and sets `stopped_by`.
        """
        waiting = deque(dict.fromkeys(Path(folder).absolute() for folder in folders))
        failed: list[Path] = []
        with self._passing_on_signals(), ThreadPoolExecutor(self.workers) as threads:
            list(threads.map(lambda i: self._work(i, waiting, failed), range(self.workers)))
        return failed + list(waiting)

    def _work(self, index: int, waiting: deque[Path], failed: list[Path]) -> None:
        plugins = None
        while not self.stopped_by:
            try:
                folder = CellFolder(waiting.popleft())
            except IndexError:
                break
            answer = Answer("running")
            try:
                # Two studies' plugins may use one name, so they never meet in one process.
                before, plugins = plugins, json.loads(folder.frozen.read_bytes())["plugins"]
                if plugins != before:
                    self._retire(index)
                if not is_running(folder):
                    answer = self._ask(index, folder)
            except (OSError, ValueError) as error:
                answer = Answer("failed", str(error))
            if answer.outcome == "running":
                say(f"{folder.path.name}: another process is training it.")
            elif answer.cause:
                self._retire(index)
                failed.append(folder.path)
                name = folder.path.name
                say(f"Error: {name} {answer.outcome}: {answer.cause} (log: {folder.log})")
                _note(folder, answer)
        self._retire(index)

    def _ask(self, index: int, folder: CellFolder) -> Answer:
        if self.grant:
            record_grant(folder, self.grant, self._started)
        if index not in self._processes:
            has_gpus = self.gpus or os.environ.get("SLURM_JOB_GPUS")
            self._processes[index] = _spawn(index, hide_gpus=bool(self.grant and not has_gpus))
        process = self._processes[index]
        assert process.stdin and process.stdout
        if self.stopped_by:
            process.terminate()
        options = {key: getattr(self, key) for key in ("rerun_stale", "gpus", "pretraining")}
        with suppress(BrokenPipeError):
            print(
                json.dumps({"folder": str(folder.path), **options}), file=process.stdin, flush=True
            )
        for line in process.stdout:
            text, mark, answer = line.rstrip("\n").partition(MARK)
            if text:
                say(text if text.startswith(folder.path.name) else f"{folder.path.name}: {text}")
            if mark:
                return Answer(*json.loads(answer))
        code = process.wait()
        if self.stopped_by or -code in _SIGNALS:
            return Answer("interrupted", (self.stopped_by or signal.Signals(-code)).name)
        if code == -signal.SIGKILL:
            cause = "killed by SIGKILL, most likely for lack of memory"
            return Answer("failed", cause, out_of_memory=True)
        how = signal.strsignal(-code) if code < 0 else f"exit {code}"
        return Answer("failed", f"crashed ({how})")

    def _retire(self, index: int) -> None:
        if process := self._processes.pop(index, None):
            process.communicate()

    @contextmanager
    def _passing_on_signals(self) -> Iterator[None]:
        def stop(number: int, _: object) -> None:
            self.stopped_by = self.stopped_by or signal.Signals(number)
            # Always SIGTERM: a terminal sends them SIGINT itself, and a second one means "abort".
            for process in list(self._processes.values()):
                process.terminate()

        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, stop) for number in _SIGNALS if main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def wait_for(folders: Iterable[CellFolder]) -> None:
    """Return once no process is training any of these cells."""
    for folder in filter(is_running, folders):
        say(f"Waiting for {folder.path.name}, which another process is training.")
        while is_running(folder):
            time.sleep(2)


def _spawn(index: int, hide_gpus: bool) -> "subprocess.Popen[str]":
    """A fresh interpreter. Workers take turns over the GPUs in CUDA_VISIBLE_DEVICES."""
    environment = dict(os.environ)
    if hide_gpus:  # Not every cluster hides the cards that a job did not ask for.
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif cards := environment.get("CUDA_VISIBLE_DEVICES"):
        order = deque(cards.split(","))
        order.rotate(-index)
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(order)
    return subprocess.Popen(
        [sys.executable, "-u", "-m", "fl.launch.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=environment,
    )


def _note(folder: CellFolder, answer: Answer) -> None:
    """Leave the cause where `fl status` looks: the engine cannot if it never ran or was killed."""
    if not folder.frozen.exists():
        return
    state: Literal["failed", "interrupted"]
    state = "failed" if answer.outcome == "failed" else "interrupted"
    with suppress(OSError, CellBusy), exclusive(folder):
        last = read_attempt(folder)
        if not (last and last["cause"] == answer.cause):
            with folder.log.open("a") as log:
                print(time.strftime("%Y-%m-%d %H:%M:%S"), f"{state}: {answer.cause}", file=log)
        write_attempt(
            folder,
            state,
            *progress_of(last),
            answer.cause,
            answer.out_of_memory,
            lasting=answer.lasting,
        )
