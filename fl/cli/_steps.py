"""The hidden commands, which the workflow and benchmarks/gpu.sh run. They are not public."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl.cli._options import RerunStale, Results
from fl.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable

    from fl.data.examples import Dataset
    from fl.settings.schema import Settings


def jobs(old_options: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Read a target of Snakemake as JSON, and print its jobs as JSON."""
    from fl.launch.workflow.planner import PlanRequest, plan_part
    from fl.launch.workflow.run import OLD_RULES

    if "targets" in (asked := json.load(sys.stdin)):
        raise InputError(OLD_RULES)
    with redirect_stdout(sys.stderr):  # A plugin may print.
        part = plan_part(PlanRequest(**asked))
    print(json.dumps(part))


def freeze(plan: Path) -> None:
    """Write the manifests and the frozen cells of a plan that `fl jobs` made."""
    from fl.files import write_changed

    files = json.loads(plan.read_bytes())["files"]
    write_changed({Path(path): text for path, text in files.items()})


def prepare(cell: Path) -> None:
    """Download what a frozen cell needs, and check that it can be read."""
    from fl import data
    from fl.settings.resolve import resolve
    from fl.store.identity import Cell

    thawed = Cell(resolve(json.loads(cell.read_bytes())))
    thawed.fetch()
    for name in thawed.data_sets.values():
        data.load(name, thawed.settings)


def partitions(shared: Path, cells: list[Path]) -> None:
    """Write the partitions of frozen cells into the folder `shared`."""
    from fl.data.shared import partition_path, shared_partition

    _for_each(cells, lambda dataset, s: shared_partition(dataset, s, partition_path(shared, s)))


def auxiliary(shared: Path, cells: list[Path]) -> None:
    """Draw the auxiliary sets of frozen cells from their partitions in the folder `shared`."""
    from fl.data.shared import split_for

    _for_each(cells, lambda dataset, s: split_for(dataset, s, shared))


def _for_each(cells: list[Path], make: "Callable[[Dataset, Settings], object]") -> None:
    """Settings that allow no partition stop no other cell. Their own cell fails with the cause."""
    from fl import data
    from fl.settings.resolve import resolve

    for cell in cells:
        settings = resolve(json.loads(cell.read_bytes()))
        dataset = data.load(settings.dataset, settings)
        try:
            make(dataset, settings)
        except InputError as error:
            print(f"{cell}: {error}")


def train(
    folders: Annotated[list[Path], typer.Argument(help="The folders of frozen cells.")],
    workers: Annotated[int, typer.Option(min=1, help="Cells to train at once.")] = 1,
    rerun_stale: RerunStale = False,
    pretraining: Annotated[
        bool, typer.Option("--pretraining", help="Train a finished cell that lost its weights.")
    ] = False,
    gpus: Annotated[int | None, typer.Option(help="GPUs that the job was promised.")] = None,
) -> None:
    """Train frozen cells in the order given. One that fails stops no other."""
    from fl.launch.pool import Pool

    if unfinished := Pool(workers, rerun_stale, gpus, pretraining).train(folders):
        raise InputError(f"{len(unfinished)} of {len(folders)} cells did not finish.")


def collect(plan: Path) -> None:
    """Wait for the plan's cells that other runs are training, and fail unless all have a result.

    It also prints the studies' remarks, which a cluster's jobs leave only in their logs.
    """
    from fl.launch.pool import wait_for
    from fl.store.folder import cell_folder
    from fl.studies.recorded import entries_of, read_recorded
    from fl.studies.status import entry_statuses, remark_lines

    planned = json.loads(plan.read_bytes())
    results = Path(planned["results"])
    wait_for(cell_folder(results, id) for id in planned["awaited"])
    manifests = (read_recorded(results, name) for name in planned["studies"])
    statuses = entry_statuses(results, (cell for one in manifests for cell in entries_of(one)))
    for line in remark_lines({id: status.remarks for id, status in statuses.items()}):
        print(line, file=sys.stderr)
    if lacking := [id for id in planned["awaited"] if id in statuses and not statuses[id].result]:
        raise InputError(
            f"Another process began {len(lacking)} cells, such as {lacking[0]}, and did not "
            "finish them. Run the same command again."
        )


def plan(
    arguments: Annotated[list[str], typer.Argument(metavar="STUDY.yaml... [KEY=VALUE]...")],
    results: Results = Path("results"),
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A slice. May be repeated.")
    ] = None,
    rerun_stale: RerunStale = False,
) -> None:
    """Without Snakemake: record studies, and print the folders that `fl train` must train."""
    from fl.launch.plan import make_plan
    from fl.settings.reading import parse_assignments
    from fl.store.folder import cell_folder
    from fl.studies.study import read_study

    paths = [word for word in arguments if "=" not in word or Path(word).is_file()]
    if not paths:
        raise InputError("Name at least one study's file.")
    overrides = parse_assignments(word for word in arguments if word not in paths)
    with redirect_stdout(sys.stderr):  # A plugin may print.
        studies = [read_study(path, overrides, results) for path in paths]
        made = make_plan(studies, results, parse_assignments(only or ()), rerun_stale)
        print(*made.describe(), sep="\n")
    made.record()
    for cell in made.todo:
        print(cell_folder(results, cell.id).path)


COMMANDS = (jobs, freeze, prepare, partitions, auxiliary, train, collect, plan)
