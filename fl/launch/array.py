"""Training frozen cells as SLURM arrays, through submitit."""

import math
import os
import shlex
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import submitit

from fl.launch import sbatch
from fl.launch.board import Board, board_entries
from fl.launch.dispatch import Dispatcher, Order
from fl.launch.extra import Options
from fl.launch.plan import Plan
from fl.launch.pool import Pool
from fl.launch.resources import Resources, packed
from fl.launch.saying import say
from fl.launch.tasks import Task
from fl.scheduler import Job, own_user, plain_environment
from fl.store.identity import Cell

_MAX_TASKS = 1000
"""SLURM's usual MaxArraySize allows no more, so larger sweeps are packed tighter."""
_MAX_REQUEUES = 100
_POLL_SECONDS = 10
_LATENCY_SECONDS = 60
_VARIABLES = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE"}
"""The variable of any other option is its name in capitals."""


class Training(submitit.helpers.Checkpointable):
    """One task of the array. Its state is in the cells' folders, so it is requeued as it is."""

    def __call__(self, folders: list[str], options: dict) -> None:
        pool = Pool(**options)
        unfinished = pool.train(folders)
        if unfinished and pool.stopped_by == signal.SIGUSR2:
            signal.raise_signal(signal.SIGUSR2)  # Now for submitit's handler, which requeues.
        if unfinished:
            sys.exit(1)


@dataclass
class Arrays:
    logs: Path
    at_once: int
    rerun_stale: bool
    max_jobs: int | None
    size: int = _MAX_TASKS

    def send(self, orders: Sequence[Order]) -> list[Job]:
        """A site's submit limit counts every task of an array, so a refused one is halved."""
        while True:
            try:
                return self._send(orders[: self.size])
            except sbatch.QueueFull:
                if min(self.size, len(orders)) == 1:
                    raise
                self.size = min(self.size, len(orders)) // 2
                # `%` holds one array to `at_once`, but not several.
                self.max_jobs = min(self.max_jobs or self.at_once, self.at_once)

    def _send(self, orders: Sequence[Order]) -> list[Job]:
        task, _, grant = orders[0]
        asked, options = task.asked, sbatch.options(task.asked, grant)
        python = f"exec {shlex.quote(sys.executable)}"
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=_MAX_REQUEUES, python=python)
        own: Options = {"job-name": "fl-sweep", "signal": f"B:USR2@{min(90, 5 * asked.minutes)}"}
        executor.update_parameters(
            time=grant.minutes,
            array_parallelism=self.at_once,
            stderr_to_stdout=True,
            wckey=None,
            use_srun=False,
            setup=sbatch.setup_lines(asked),
            additional_parameters={k.replace("-", "_"): v for k, v in (own | options).items()},
        )
        pool = {"workers": asked.workers, "gpus": asked.gpus, "grant": grant}
        pool |= {"rerun_stale": self.rerun_stale, "pretraining": task.pretraining}
        packs = [[str(folder.path) for folder in order.folders] for order in orders]
        try:
            with _environment_for(own | options):
                jobs = executor.map_array(Training(), packs, [pool] * len(packs))
        except submitit.core.utils.FailedJobError as error:
            raise sbatch.refusal(options, str(error)) from None
        say(f"Submitted SLURM job {jobs[0].job_id.partition('_')[0]}, an array of {len(packs)}.")
        cluster = str(options["clusters"]) if "clusters" in options else None
        return [Job(j.job_id, own_user(), cluster, time.time(), str(j.paths.stdout)) for j in jobs]


def train_as_array(
    plan: Plan, table: Mapping[str | None, Resources], at_once: int, rerun_stale: bool
) -> None:
    """Submit the plan's cells and wait for them. Pretrainings go first, as their own array."""
    least = math.ceil(len(plan.todo) / _MAX_TASKS)
    table = {
        model: asked.model_copy(update={"pack": max(asked.pack, least)})
        for model, asked in table.items()
    }
    max_jobs = min(cap, at_once) if (cap := table[None].max_jobs) else None
    sender = Arrays(plan.results / "shared" / "submitit", at_once, rerun_stale, max_jobs)
    dispatcher = Dispatcher(sender, _POLL_SECONDS, _LATENCY_SECONDS)
    board = Board()
    board.expect(entries := board_entries(plan))
    board.watch(entries)
    parents = {parent.id for cell in plan.todo if (parent := cell.parent)}
    try:
        for pretraining in (True, False):
            cells = [cell for cell in plan.todo if (cell.id in parents) == pretraining]
            for task in _tasks(plan, cells, table, pretraining):
                dispatcher.add(task)
            while dispatcher.tasks:
                dispatcher.step()
                board.tick()
                time.sleep(0.5)
    except BaseException:
        dispatcher.cancel()
        raise
    board.tick(last=True)


def _tasks(
    plan: Plan, cells: list[Cell], table: Mapping[str | None, Resources], pretraining: bool
) -> Iterator[Task]:
    kinds = defaultdict(list)
    for asked, pack in packed(cells, table):
        # A short last pack asks for less, but that is not worth a second array.
        kinds[asked.model_dump_json(exclude={"workers", "cpus"})].append((asked, pack))
    for packs in kinds.values():
        largest = max((asked for asked, _ in packs), key=lambda asked: asked.cpus)
        for _, pack in packs:
            yield Task(pack[0].id, plan.stamps(pack), largest, pretraining)


@contextmanager
def _environment_for(options: Options) -> Iterator[None]:
    """submitit writes options into the script, where a variable like SBATCH_QOS would beat them."""
    before, wanted = dict(os.environ), plain_environment()
    for key in options:
        wanted.pop(_VARIABLES.get(key, f"SBATCH_{key.upper().replace('-', '_')}"), None)
    for name in before.keys() - wanted.keys():
        del os.environ[name]
    try:
        yield
    finally:
        os.environ.update(before)
