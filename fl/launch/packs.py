"""Grouping a plan's cells into packs. A pack is what one job trains."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from fl.launch.plan import Plan
from fl.launch.resources import Resources, ResourceTable, is_gpu, read_section
from fl.settings.values import spelling
from fl.store.folder import cell_folder
from fl.studies.cost import estimate

_LOCAL_JOB_SECONDS = 300


class Pack(BaseModel):
    """Cells that need the same resources and the same pretraining."""

    name: str
    cells: dict[str, int]
    """The absolute path of each cell's folder, with the `result_stamp` that the plan saw."""
    model: str
    threads: int
    device: str
    pretraining: bool
    """Whether other cells of the plan start from this one."""

    def resources(self, table: ResourceTable) -> Resources:
        """Return the resources of its model, fitted to its size and its device."""
        asked = table.get(spelling(self.model), table[None])
        workers = min(asked.workers, len(self.cells))
        fitted: dict[str, Any] = {"workers": workers}
        fitted["cpus"] = max(asked.cpus, workers * self.threads)
        if self.device == "cpu" or not asked.gpus:
            fitted |= {"gpus": 0, "gpu_type": None}
        if self.device == "cpu":
            fitted["gres"] = ",".join(p for p in asked.listed_gres if not is_gpu(p)) or None
        return asked.model_copy(update=fitted)

    def train_options(self, asked: Resources, rerun_stale: bool) -> list[str]:
        """Return the options of `fl train` for this pack."""
        flags = {"--pretraining": self.pretraining, "--rerun-stale": rerun_stale}
        return [f"--workers={asked.workers}", *(flag for flag, wanted in flags.items() if wanted)]


def make_packs(plan: Plan, table: ResourceTable) -> list[Pack]:
    """Split the cells to train into packs. A pretraining is alone, and before its children."""
    parents = {parent.id for cell in plan.todo if (parent := cell.parent)}
    groups = defaultdict(list)
    for cell in plan.todo:
        s, alone = cell.settings, cell.id if cell.id in parents else None
        groups[s.model, s.threads, s.device, cell.parent and cell.parent.id, alone].append(cell.id)
    packs = []
    for (model, threads, device, _, alone), group in groups.items():
        size = table.get(spelling(model), table[None]).pack
        for ids in (group[start : start + size] for start in range(0, len(group), size)):
            folders = {id: cell_folder(plan.results, id).path.absolute() for id in ids}
            pack = Pack(
                name=ids[0] + (f"+{len(ids) - 1}" if ids[1:] else ""),
                cells={str(folders[id]): plan.stamps[id] for id in ids},
                model=model,
                threads=threads,
                device=device,
                pretraining=alone is not None,
            )
            packs.append(pack)
    return packs


def local_table(plan: Plan, section: Mapping[str, Any]) -> ResourceTable:
    """Read the `local` section. Unless it sets `pack`, short cells share jobs of a few minutes.

    Each job takes seconds to start, mostly for importing torch. Every core still gets a job.
    """
    given = section.get("pack")
    least = section.get("workers", 1) if given is None else given
    table = read_section({**section, "pack": least, "gpus": 0})
    if given is not None:
        return table
    by_model = defaultdict(list)
    for cell in plan.todo:
        by_model[spelling(cell.settings.model)].append(cell.id)
    for model, ids in by_model.items():
        asked = table.get(model, table[None])
        cost = estimate(plan.progress(ids), plan.progress(plan.states))
        seconds = cost.seconds + cost.unmeasured_cpu_seconds
        at_once = math.ceil(cores() / asked.workers)
        jobs = at_once * max(1, math.ceil(seconds / _LOCAL_JOB_SECONDS / at_once))
        pack = max(asked.pack, math.ceil(len(ids) / jobs))
        table[model] = asked.model_copy(update={"pack": pack})
    return table


def cores() -> int:
    """Count the cores that this process may use. In a SLURM job, the node has far more."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
