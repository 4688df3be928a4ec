"""The workflow's way to SLURM: one `fl train` job for each task."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fl.launch import sbatch
from fl.launch.dispatch import Order
from fl.launch.jobs import train_options
from fl.scheduler import Job


@dataclass
class SingleJobs:
    job_name: str
    logs: Path
    rerun_stale: bool
    max_jobs: int | None

    def send(self, orders: Sequence[Order]) -> list[Job]:
        task, folders, grant = orders[0]
        command = [sys.executable, "-m", "fl", "train", f"--gpus={task.asked.gpus}"]
        command += train_options(task.asked, task.pretraining, self.rerun_stale)
        command += ["--granted", *map(str, grant), *(str(folder.path) for folder in folders)]
        labels = {"job-name": self.job_name, "comment": task.name}
        return [sbatch.submit(task.asked, grant, command, self.logs / task.name, labels)]
