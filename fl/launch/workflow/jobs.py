"""A plan as the jobs of the workflow: freeze -> prepare -> partition -> auxiliary -> train."""

import hashlib
import re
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
    cells, freeze = {cell.id: cell for cell in plan.todo}, f"freeze/{part}"
    for pack in packs:
        own = [cells[Path(path).name] for path in pack.cells]
        needs = [freeze, *(job for cell in own for job in _add_data_jobs(jobs, plan, cell, freeze))]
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


def _add_data_jobs(jobs: Jobs, plan: Plan, cell: Cell, freeze: str) -> list[str]:
    """Add the jobs that make the files which the cell lacks, and return those it needs."""
    s, shared = cell.settings, plan.results.absolute() / "shared"
    frozen = str(cell_folder(plan.results, cell.id).frozen.absolute())
    partition, auxiliary = partition_path(shared, s), auxiliary_path(shared, s)

    def add(name: str, needs: list[str], **arguments: str) -> list[str]:
        jobs.setdefault(name, {"cell": frozen, "needs": [freeze, *needs], **arguments})
        return [name]

    digests = plan.entries[cell.id]["fingerprint"]["data"]
    files = cell_files(s)
    if cell.model_folder:
        files.append(s.model)
    absent = [name for name in files if digests.get(hub.portable(name)) in (None, DISPUTED)]
    needs = (
        add(f"prepare/{_label(files, s.data_dir)}", []) if absent or not partition.exists() else []
    )
    made = needs
    if not partition.exists():
        made = add(f"partition/{_key(partition)}", made, out=str(partition))
    if not auxiliary.exists():
        made = add(
            f"auxiliary/{_key(auxiliary)}", made, partition=str(partition), out=str(auxiliary)
        )
    return needs + made if absent else made


def _key(path: Path) -> str:
    return path.stem.split("-")[-1]


def _label(files: list[str], data_dir: Path) -> str:
    """A name for these data sets that is safe in a Snakemake wildcard."""
    words = re.findall(r"[A-Za-z0-9]+", " ".join(Path(file).stem for file in files))
    digest = hashlib.sha256(repr((files, data_dir)).encode()).hexdigest()
    return f"{'_'.join(words)[:40]}-{digest[:8]}"
