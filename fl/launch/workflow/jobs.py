"""A plan as the jobs of the workflow: freeze -> prepare -> partition -> auxiliary -> train."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fl.data.shared import auxiliary_path, partition_path
from fl.launch.packs import Pack
from fl.launch.plan import Plan
from fl.launch.resources import ResourceTable
from fl.settings import hub
from fl.store.fingerprint import DISPUTED
from fl.store.folder import cell_folder
from fl.store.identity import Cell
from fl.studies.study import cell_files

Jobs = dict[str, dict[str, Any]]
"""Each job's arguments by `rule/name`. Its `needs` are the jobs that come before it."""
_FILES_A_JOB = 50
"""Enough to make up for starting the job, and few enough that training begins soon."""


def jobs_of(
    plan: Plan,
    packs: Sequence[Pack],
    table: ResourceTable,
    trained_by: Mapping[str, str],
    part: int,
) -> Jobs:
    """Return a training job for each pack, and the jobs that make the data which they lack.

    `trained_by` names the job of each cell by its id, and `part` is the number of this plan.
    """
    jobs: Jobs = {}
    cells, data = {cell.id: cell for cell in plan.todo}, _DataJobs(jobs, plan, part)
    for pack in packs:
        own = [cells[Path(path).name] for path in pack.cells]
        needs = [job for cell in own for job in data.needed_by(cell)]
        if (parent := own[0].parent) and parent.id in trained_by:
            needs.append(trained_by[parent.id])
        asked = pack.resources(table)
        jobs[f"train/{pack.name}"] = {
            "pack": pack.model_dump(),
            "folders": list(pack.cells),
            "options": pack.train_options(asked, plan.rerun_stale),
            "cpus": asked.cpus,
            "gpus": asked.gpus,
            "needs": list(dict.fromkeys(needs)),
        }
    return jobs


class _DataJobs:
    """Adds the jobs that make the files which cells lack. One job makes many files."""

    def __init__(self, jobs: Jobs, plan: Plan, part: int) -> None:
        self._jobs, self._plan, self._part = jobs, plan, part
        self._shared = plan.results.absolute() / "shared"
        self._maker_of: dict[Path, str] = {}
        self._counts: Counter[str] = Counter()

    def needed_by(self, cell: Cell) -> list[str]:
        s, plan = cell.settings, self._plan
        frozen = str(cell_folder(plan.results, cell.id).frozen.absolute())
        paths = {
            "partition": partition_path(self._shared, s),
            "auxiliary": auxiliary_path(self._shared, s),
        }
        files = [*cell_files(s), *([s.model] if cell.model_folder else [])]
        digests = plan.entries[cell.id]["fingerprint"]["data"]
        absent = any(digests.get(hub.portable(name)) in (None, DISPUTED) for name in files)
        label, needs = _label(files, s.data_dir), [f"freeze/{self._part}"]
        if absent or not paths["partition"].exists():
            self._jobs.setdefault(f"prepare/{label}", {"cell": frozen, "needs": [*needs]})
            needs.append(f"prepare/{label}")
        for rule, path in paths.items():
            if not path.exists():
                needs.append(self._maker(f"{rule}/{label}-{self._part}", path, frozen, needs))
        return needs

    def _maker(self, series: str, path: Path, frozen: str, needs: list[str]) -> str:
        """Return the job that makes `path`. A new file joins the last job of its series."""
        if path not in self._maker_of:
            name = self._maker_of[path] = f"{series}-{self._counts[series] // _FILES_A_JOB}"
            self._counts[series] += 1
            empty = {"shared": str(self._shared), "cells": [], "needs": []}
            job = self._jobs.setdefault(name, empty)
            job["cells"].append(frozen)
            job["needs"] = list(dict.fromkeys(job["needs"] + needs))
        return self._maker_of[path]


def _label(files: list[str], data_dir: Path) -> str:
    """A name for these data sets that is safe in a Snakemake wildcard."""
    words = re.findall(r"[A-Za-z0-9]+", " ".join(Path(file).stem for file in files))
    digest = hashlib.sha256(repr((files, data_dir)).encode()).hexdigest()
    return f"{'_'.join(words)[:40]}-{digest[:8]}"
