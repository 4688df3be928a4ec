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

from fl.launch.logging import log
from fl.launch.worker import MARK, Answer
from fl.scheduler import own_job_id
from fl.store import lease
from fl.store.folder import CellFolder

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


@dataclass
class Pool:
    """Worker processes, each of which trains one frozen cell after another."""

    workers: int = 1
    rerun_stale: bool = False
    gpus: int | None = None
    """In a job that we have submitted, the GPUs that it was promised."""
    pretraining: bool = False
    """Whether a finished cell must be trained again if its weights are gone."""
    stopped_by: signal.Signals | None = field(default=None, init=False)
    _processes: dict[int, "subprocess.Popen[str]"] = field(default_factory=dict, init=False)

    def train(self, folders: Iterable[str | Path]) -> list[Path]:
        """Train these cells in order, and return those that did not finish.

        A cell that another process is training is left to it. A signal makes the cells in progress
        save a checkpoint, and sets `stopped_by`. SIGUSR2 is SLURM's warning of the time limit.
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
                if not lease.is_held(folder):
                    answer = self._ask(index, folder)
            except (OSError, ValueError) as error:
                answer = Answer("failed", str(error))
            if answer.outcome == "running":
                log(f"{folder.path.name}: another process is training it.")
            elif answer.cause:
                self._retire(index)
                failed.append(folder.path)
                name = folder.path.name
                log(f"Error: {name} {answer.outcome}: {answer.cause} (log: {folder.log})")
                _note(folder, answer, out_of_time=self.stopped_by == signal.SIGUSR2)
        self._retire(index)

    def _ask(self, index: int, folder: CellFolder) -> Answer:
        if index not in self._processes:
            if self.gpus is not None and own_job_id():  # The job may be killed while torch loads.
                with suppress(lease.CellBusy), lease.hold(folder):
                    folder.note_attempt("running")
            has_gpus = self.gpus != 0 or os.environ.get("SLURM_JOB_GPUS")
            self._processes[index] = _spawn(index, hide_gpus=not has_gpus)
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
                log(text if text.startswith(folder.path.name) else f"{folder.path.name}: {text}")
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
    for folder in filter(lease.is_held, folders):
        log(f"Waiting for {folder.path.name}, which another process is training.")
        while lease.is_held(folder):
            time.sleep(2)


def _spawn(index: int, hide_gpus: bool) -> "subprocess.Popen[str]":
    """Start a worker. Workers take turns over the GPUs in CUDA_VISIBLE_DEVICES."""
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


def _note(folder: CellFolder, answer: Answer, out_of_time: bool) -> None:
    """Leave the cause where `fl status` looks. A worker that was killed cannot do that itself."""
    if not folder.frozen.exists():
        return
    failed = answer.outcome == "failed"
    lacked = "memory" if answer.out_of_memory else "time" if out_of_time and not failed else None
    with suppress(OSError, lease.CellBusy), lease.hold(folder):
        last = folder.read_attempt()
        if not (last and last.cause == answer.cause):
            folder.append_to_log(f"{answer.outcome}: {answer.cause}")
        folder.note_attempt(
            "failed" if failed else "interrupted",
            cause=answer.cause,
            lacked=lacked,
            permanent=answer.permanent,
        )
