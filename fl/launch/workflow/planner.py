"""Planning one target of a `snakemake` command. It writes nothing under results/."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fl.errors import InputError, unknown
from fl.files import write_json
from fl.launch.config import WorkflowConfig, read_workflow_config
from fl.launch.packs import local_table, make_packs
from fl.launch.plan import Plan, make_plan
from fl.launch.preflight import check_devices
from fl.launch.progress import planned_work
from fl.launch.resources import read_section, warn_of_unknown_models
from fl.launch.workflow.jobs import jobs_of
from fl.launch.workflow.run import Mode
from fl.report.spec import APPENDIX, DEFAULT_TABLES, read_report
from fl.store.folder import cell_folder
from fl.store.status import FINISHED
from fl.studies.recorded import RecordedStudy
from fl.studies.slices import selects
from fl.studies.study import read_study

_LISTED = 5


class PlanRequest(BaseModel):
    """What a `Run` asks of `fl jobs`."""

    config: dict[str, Any]
    shipped: dict[str, str]
    """The files in the project's and the package's config/studies, by name."""
    mode: Mode
    target: str | None
    """`all`, or one of those names."""
    file: str | None
    """In place of a target, a file of a report, such as mine/summary.csv."""
    number: int
    """How many targets were planned before this one."""
    plan_file: Path
    """Where to leave what the rules freeze and collect read."""
    earlier_studies: list[Path]
    trained_by: dict[str, str]
    """The jobs of the cells that earlier targets train, by the cell's id."""


def plan_part(asked: PlanRequest) -> dict[str, Any]:
    """Plan the target, print what it needs, and return its part of the run as JSON."""
    config = read_workflow_config(asked.config)
    if asked.file:
        paths = [_study_for(asked.file, config, asked.shipped)]
    else:
        paths = config.study_files(str(asked.target), asked.shipped)
    own = {path.resolve(): path for path in paths}
    # Earlier studies are placed again, so that two files of one name still get two ids.
    every = {path.resolve(): path for path in asked.earlier_studies} | own
    studies = {key: read_study(path, config.set, config.results_dir) for key, path in every.items()}
    names = [studies[key].name for key in own]
    whole = make_plan(
        [*studies.values()], config.results_dir, config.only, config.rerun_stale, names
    )
    plan = replace(whole, todo=[cell for cell in whole.todo if cell.id not in asked.trained_by])

    section = config.slurm if asked.mode.on_slurm else config.local
    table = read_section(section) if asked.mode.on_slurm else local_table(plan, section)
    warn_of_unknown_models(section)
    print(*whole.describe(), sep="\n")
    if asked.mode.forced and (advice := _how_to_retrain(plan, config.only)):
        if asked.mode.forced == "train":
            raise InputError(advice)
        print(advice)
    if not asked.mode.on_slurm and not asked.mode.dry_run:
        check_devices(plan.todo)

    packs = make_packs(plan, table)
    trained_by = {Path(path).name: f"train/{pack.name}" for pack in packs for path in pack.cells}
    jobs = jobs_of(plan, packs, table, asked.trained_by | trained_by, asked.number)
    trainings = dict.fromkeys((asked.trained_by | trained_by)[cell.id] for cell in whole.todo)
    jobs[f"collect/{asked.number}"] = {"needs": [f"freeze/{asked.number}", *trainings]}
    jobs[f"summary/{asked.number}"] = {"arguments": [f"--results={config.results_dir}", *names]}
    files = {} if asked.mode.dry_run else {str(path): text for path, text in plan.files().items()}
    facts = {"results": str(config.results_dir), "studies": names, "awaited": whole.awaited}
    write_json(asked.plan_file, facts | {"files": files})
    return {
        "studies": names,
        "paths": list(map(str, paths)),
        "reports": list(_report_files(plan.manifests)),
        "jobs": jobs,
        "trained_by": trained_by,
        "tunes": whole.tunes,
        "work": planned_work(plan),
    }


def _study_for(file: str, config: WorkflowConfig, shipped: Mapping[str, str]) -> Path:
    """Find the study that writes `file`, such as mine/summary.csv, in the results folder."""
    folder = file.partition("/")[0]
    name = folder.partition("+")[0]
    known = {study: Path(path) for study, path in shipped.items()}
    if recorded := RecordedStudy(config.results_dir, folder).file:
        known[name] = recorded
    chosen = (Path(shipped.get(study, study)) for study in config.chosen)
    known |= {path.stem: path for path in chosen}
    if name not in known:
        hint = unknown("study", name, known)
        raise InputError(f"{hint} Name a file of your own with --config study=FILE.")
    return known[name]


def _report_files(manifests: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for manifest in manifests:
        report = read_report(manifest)
        tables, figures = [*(report.tables or DEFAULT_TABLES)], report.figures
        tables += [APPENDIX] if "searches" in manifest else []
        names = ["summary.csv", "report.html"]
        names += [f"tables/{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")]
        names += [f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf", "tex")]
        yield from (f"{manifest['name']}/{name}" for name in names)


def _how_to_retrain(plan: Plan, only: Mapping[str, object]) -> str | None:
    """Say what to type in place of forcing the rule train. Return None if no cell is finished."""
    entries = (entry for manifest in plan.manifests for entry in manifest["cells"])
    ids = list(dict.fromkeys(entry["id"] for entry in entries if selects(only, entry)))
    finished = [id for id in ids if plan.states[id].state in (*FINISHED, "stale")]
    if not finished:
        return None
    folders = shlex.join(str(cell_folder(plan.results, id).path) for id in finished[:_LISTED])
    more = f"\n(and {len(finished) - _LISTED:,} more; `fl status --json` lists them)"
    return (
        "Forcing a rule trains no finished cell again, since other studies may share it. To "
        "train all of them afresh beside the old ones, add `results_dir=DIR` after --config. To "
        "replace stale ones, add `rerun_stale=true`. To replace any, delete their folders, and "
        f"any bundle that holds them:\n  rm -r {folders}{more if len(finished) > _LISTED else ''}"
    )
