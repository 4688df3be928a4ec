"""A plan as the jobs of the workflow: prepare -> partition -> auxiliary -> train."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl.data.shared import auxiliary_path, partition_path
from fl.launch.plan import Plan
from fl.launch.resources import Resources, packed
from fl.settings import hub
from fl.store.fingerprint import DISPUTED
from fl.store.identity import Cell
from fl.studies.states import cell_folder
from fl.studies.study import cell_files

Jobs = dict[str, dict[str, Any]]
"""Each job's arguments by `rule/name`. Its `needs` are the jobs that come before it."""


def jobs_of(plan: Plan, table: Mapping[str | None, Resources], rerun_stale: bool = False) -> Jobs:
    jobs: Jobs = {}
    trained_by: dict[str, str] = {}
    parents = {parent.id for cell in plan.todo if (parent := cell.parent)}
    packs = packed(plan.todo, table)
    for _, cells in packs:
        name = f"train/{cells[0].id}" + (f"+{len(cells) - 1}" if cells[1:] else "")
        trained_by |= {cell.id: name for cell in cells}
    for resources, cells in packs:
        needs = [job for cell in cells for job in _add_data_jobs(jobs, plan, cell)]
        if (parent := cells[0].parent) and parent.id in trained_by:
            needs.append(trained_by[parent.id])
        jobs[trained_by[cells[0].id]] = {
            "folders": [str(cell_folder(plan.results, cell.id).path.absolute()) for cell in cells],
            "stamps": plan.stamps(cells),
            "options": train_options(resources, cells[0].id in parents, rerun_stale),
            "resources": resources.model_dump(),
            "pretraining": cells[0].id in parents,
            "needs": list(dict.fromkeys(needs)),
        }
    return jobs


def train_options(asked: Resources, pretraining: bool, rerun_stale: bool) -> list[str]:
    flags = {"--pretraining": pretraining, "--rerun-stale": rerun_stale}
    return [f"--workers={asked.workers}", *(flag for flag, wanted in flags.items() if wanted)]


def _add_data_jobs(jobs: Jobs, plan: Plan, cell: Cell) -> list[str]:
    """Add the jobs that make the files which the cell lacks. Returns those that it waits for."""
    s, shared = cell.settings, plan.results.absolute() / "shared"
    frozen = str(cell_folder(plan.results, cell.id).frozen.absolute())
    partition, auxiliary = partition_path(shared, s), auxiliary_path(shared, s)

    def add(name: str, needs: list[str], **arguments: str) -> list[str]:
        jobs.setdefault(name, {"cell": frozen, "needs": needs, **arguments})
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
