"""`fl.sweep`: ad-hoc cells from a script or a notebook."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl.errors import InputError, Interrupted
from fl.launch.config import slurm_section
from fl.launch.logging import log
from fl.launch.packs import Pack, cores, make_packs
from fl.launch.plan import Plan, make_plan
from fl.launch.pool import Pool, wait_for
from fl.launch.preflight import check_devices
from fl.launch.progress import Progress, planned_work
from fl.launch.resources import ResourceTable, read_section, warn_of_unknown_models
from fl.launch.slurm.dispatcher import Dispatcher
from fl.launch.slurm.sender import Sender
from fl.launch.slurm.tasks import PackTask, check_packs
from fl.settings import plugins, registry
from fl.store.folder import cell_folder
from fl.studies.grids import LIMIT, Grid, check_size
from fl.studies.origins import settle_absent
from fl.studies.recorded import RecordedStudy
from fl.studies.status import entry_statuses, remark_lines
from fl.studies.study import Study, cell_maker, check_name, expand

if TYPE_CHECKING:
    import pandas as pd

_TASKS_AT_ONCE = 50
_MAX_TASKS = 1000
"""SLURM's usual MaxArraySize allows no more, so larger sweeps are packed tighter."""
_RETRIES = 3
"""As in profiles/slurm."""
_POLL_SECONDS = 10
_UNNAMED = "(sweep)"
"""No study can have this name."""


def sweep(
    cells: Iterable[Mapping[str, Any]] | None = None,
    *,
    grid: Mapping[str, Any] | None = None,
    name: str | None = None,
    results: str | Path = "results",
    workers: int | None = None,
    slurm: bool | Mapping[str, Any] = False,
    rerun_stale: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Train the cells that are not finished, and return a row for each cell, as in summary.csv.

    A cell that fails stops no other; its `status` says so.

    Args:
        cells: Settings that belong together. Each is laid over `settings` and crossed with `grid`.
        grid: The values of each axis, such as `{"seed": [0, 1, 2]}`.
        name: Keep the sweep as a study of this name, for `fl status` and `fl report`.
        results: The folder of the cells, which the workflow shares.
        workers: Local processes (by default one for each core), or array tasks at once (50).
        slurm: Submit a SLURM array, with the resources in config/config.yaml if there is one.
            A mapping, such as `{"gpus": 0, "minutes": 30}`, changes them.
        rerun_stale: Discard stale results and train their cells again.
        **settings: The settings that all cells share.
    """
    from fl.report.load.summary import summary_frame

    if workers is not None and workers < 1:
        raise InputError(f"workers cannot be {workers}: it must be at least 1.")
    plugins.begin_call()
    study = _study(cells, {} if grid is None else grid, settings, name, Path(results))
    plan = make_plan([study], Path(results), None, rerun_stale)
    _check_reachable(plan)
    on_slurm = slurm is True or isinstance(slurm, Mapping)
    if on_slurm:
        table = read_section(section := slurm_section(slurm))
        warn_of_unknown_models(section)
        check_packs(make_packs(plan, table), table)
    else:
        check_devices(plan.todo)
    print(*plan.describe(), sep="\n", file=sys.stderr)
    plan.record(with_manifests=bool(name))
    for cell in plan.todo:
        cell.fetch()

    if on_slurm and plan.todo:
        _train_on_slurm(plan, table, workers or _TASKS_AT_ONCE)
    elif plan.todo:
        threads = max(cell.settings.threads for cell in plan.todo)
        pool = Pool(workers or max(1, cores() // threads), rerun_stale)
        pool.train(cell_folder(plan.results, cell.id).path for cell in plan.todo)
        if pool.stopped_by:
            raise Interrupted(f"Stopped by {pool.stopped_by.name}. Run it again to resume.")
    wait_for(cell_folder(plan.results, id) for id in plan.awaited)
    settle_absent(plan.results, plan.manifests[0])
    # Local workers have printed the remarks of the cells that they trained.
    _tell_remarks(plan, plan.entries.keys() - (() if on_slurm else (c.id for c in plan.todo)))
    return summary_frame(plan.results, plan.manifests[0])


def _train_on_slurm(plan: Plan, table: ResourceTable, at_once: int) -> None:
    """Submit the plan's cells as arrays, and wait for them. Pretrainings go first."""
    least = math.ceil(len(plan.todo) / _MAX_TASKS)
    table = {m: one.model_copy(update={"pack": max(one.pack, least)}) for m, one in table.items()}
    max_jobs = min(cap, at_once) if (cap := table[None].max_jobs) else None
    sender = Sender(plan.results / "shared" / "submitit", _MAX_TASKS, max_jobs, at_once)
    packs, dispatcher = make_packs(plan, table), Dispatcher(sender, _POLL_SECONDS)
    first: dict[tuple[object, ...], Pack] = {}

    def task(pack: Pack) -> PackTask:
        # A short last pack would ask for fewer cores, but that is not worth a second array.
        full = first.setdefault((pack.model, pack.threads, pack.device, pack.pretraining), pack)
        return PackTask(pack, full.resources(table), plan.rerun_stale, _RETRIES)

    progress = Progress(planned_work(plan))
    try:
        for pretraining in (True, False):
            dispatcher.run(task(pack) for pack in packs if pack.pretraining == pretraining)
    finally:
        progress.finish()


def _tell_remarks(plan: Plan, ids: Iterable[str]) -> None:
    statuses = entry_statuses(plan.results, (plan.entries[id] for id in sorted(ids)))
    for line in remark_lines({id: status.remarks for id, status in statuses.items()}):
        log(line)


def _study(
    cells: Iterable[Mapping[str, Any]] | None,
    axes: Mapping[str, Any],
    settings: Mapping[str, Any],
    name: str | None,
    results: Path,
) -> Study:
    if name is not None:
        check_name(name)
    given = [{}] if cells is None else list(islice(cells, LIMIT + 1))
    if not given or not all(isinstance(cell, Mapping) for cell in given):
        raise InputError("`cells` must be a list of settings, as in [{'attack': 'lie'}].")
    base = Grid.of(settings, axes)
    check_size(len(given) * base.size)
    grids = {str(i): Grid({**settings, **cell}, base.axes) for i, cell in enumerate(given, 1)}
    found, _ = expand(grids, {}, cell_maker(RecordedStudy(results, name or _UNNAMED)))
    return Study(name or _UNNAMED, "", found, [["main"]] * len(found), {}, {})


def _check_reachable(plan: Plan) -> None:
    """Refuse a method that workers cannot load: they know only the files in `plugins`."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    local = (None, script and Path(script).resolve())
    used = {key for cell in plan.todo for key in plan.entries[cell.id]["fingerprint"]["methods"]}
    for role, _, name in (key.partition(":") for key in used if ":" in key):
        origin = registry.lookup(role, name).origin
        if origin and origin.file in local:
            raise InputError(
                f"The {role} '{name}' is defined in this script or notebook, which workers do "
                "not run. Move it to a file of its own, and name that in `plugins`."
            )
