"""Turning Snakemake's jobs into tasks for the dispatcher. The executor plugin calls it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl.launch.config import read_workflow_config
from fl.launch.packs import Pack
from fl.launch.resources import ResourceTable, read_section
from fl.launch.slurm.dispatcher import Dispatcher
from fl.launch.slurm.sender import Sender
from fl.launch.slurm.tasks import CommandTask, PackTask, Task, check_packs
from fl.launch.workflow import profile
from fl.launch.workflow.run import Run


class Submitter:
    def __init__(self, run: Run, poll_seconds: float, precommand: str) -> None:
        """`precommand` is a shell line that Snakemake was told to run before every job."""
        self._run, self._precommand = run, precommand
        self._config = read_workflow_config(run.config)
        max_jobs = read_section(self._config.slurm)[None].max_jobs
        sender = Sender(Path(".snakemake/slurm_logs"), max_jobs=max_jobs)
        self.dispatcher = Dispatcher(sender, poll_seconds, keep_logs=False)
        self._table: ResourceTable | None = None
        self._tasks: dict[str, PackTask] = {}

    def train(self, name: str, resources: Mapping[str, Any], threads: int) -> Task:
        """Start a job of the rule train. A second call for it is one of Snakemake's retries."""
        if name in self._tasks:
            self._tasks[name].try_again()
        else:
            job = self._run.jobs[f"train/{name}"]
            self._table = self._table or self._checked_table(job, resources, threads)
            pack = Pack(**job["pack"])
            self._tasks[name] = PackTask(
                pack, pack.resources(self._table), self._config.rerun_stale
            )
        self.dispatcher.add(self._tasks[name])
        return self._tasks[name]

    def run_rule(self, name: str, command: str, resources: Mapping[str, Any], threads: int) -> Task:
        """Start a job of one of the user's own rules. `command` is a shell line."""
        asked = profile.for_own_rule(
            self._config.slurm, {"threads": threads} | profile.given(resources)
        )
        proof = (self._run.folder / f"{name}.succeeded").absolute()
        proof.parent.mkdir(parents=True, exist_ok=True)
        line = f"{command} && touch {shlex.quote(str(proof))}"
        self.dispatcher.add(task := CommandTask(name, asked, ["bash", "-c", line], proof))
        return task

    def _checked_table(
        self, job: Mapping[str, Any], resources: Mapping[str, Any], threads: int
    ) -> ResourceTable:
        """Lay Snakemake's settings over the section, and try all requests of the run on SLURM.

        Snakemake shows only what a job ends up with. What differs from the defaults, and from what
        the rule itself asks for, must have been set for the rule train.
        """
        defaults = profile.given(self._run.default_resources)
        defaults.pop("gpu", None)
        unforced = defaults | {"gpu": job["gpus"], "threads": job["cpus"]}
        own = profile.given(resources) | {"threads": threads}
        forced = {name: value for name, value in own.items() if value != unforced.get(name)}
        if self._precommand:
            forced["precommand"] = self._precommand
        table = read_section(profile.with_profile(self._config.slurm, defaults, forced))
        check_packs(
            (Pack(**one["pack"]) for one in self._run.jobs.values() if "pack" in one), table
        )
        return table
