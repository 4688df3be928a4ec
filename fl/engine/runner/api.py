"""`fl.run`: one cell from Python."""

import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fl.engine.hardware import pick_device
from fl.engine.runner.cell import OnRound, parent_folder, run_cell
from fl.engine.runner.pretrainings import reusing
from fl.engine.runner.result import Recipe, Result
from fl.errors import InputError
from fl.metrics.remarks import remarks_of
from fl.settings import plugins
from fl.store.attempts import damage_of, set_damage_aside
from fl.store.fingerprint import differences
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.store.ownership import check_ours
from fl.store.placement import cell_alone, claim, migrate


def run(
    *,
    out: str | Path | None = None,
    rerun_stale: bool = False,
    on_round: OnRound | None = None,
    **settings: Any,
) -> Result:
    """Train the cell that `settings` describe.

    With `out`, its files stay in that folder, and a second call resumes or returns the result.
    `on_round` is called after each round that this call trains, with its row of rounds.csv.
    """
    if on_round is not None and not callable(on_round):
        raise InputError(f"on_round takes a function of a round's row, not {on_round!r}.")
    plugins.begin_call()
    cell = Cell.of(settings) if out is None else cell_alone(settings, Path(out))
    return run_alone(cell, out, rerun_stale, on_round)


def run_alone(
    cell: Cell, out: str | Path | None, rerun_stale: bool, on_round: OnRound | None = None
) -> Result:
    """Outside the workflow, which has a rule for it, a cell downloads its own data."""
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = CellFolder(Path(scratch if out is None else out))
        if folder.path.name != cell.id:
            for part in (folder, *([parent_folder(cell, folder)] if cell.parent else [])):
                check_ours(part)
        finished = _is_finished(cell, folder)
        if not finished and (rerun_stale or not folder.result.exists()):
            _prepare(cell, folder)
            if cell.parent:
                stack.enter_context(reusing(cell.parent, parent_folder(cell, folder)))
        result = run_cell(cell, folder.path, rerun_stale=rerun_stale, on_round=on_round)
        if finished:  # The runner prints the remarks of a cell that it trains.
            for remark in remarks_of(result):
                print(f"Remark: {remark}", file=sys.stderr)
        weights = folder.weights.read_bytes() if out is None else None
        return Result(
            result["status"],
            result["metrics"],
            folder.read_rounds(),
            result["settings"],
            result["weights_sha256"],
            remarks_of(result),
            None if out is None else folder.path.absolute(),
            result.get("class_accuracy"),
            _recipe=Recipe(cell.settings.describe(), result["fingerprint"], weights),
        )


def _is_finished(cell: Cell, folder: CellFolder) -> bool:
    """Whether the folder has the cell's current result. A damaged one is set aside."""
    result, current = folder.readable_result(), cell.fingerprint()
    if result and differences(result["fingerprint"], current):
        return False
    if damage := damage_of(folder):
        print(f"{damage} The cell has to be trained again.", file=sys.stderr)
        _check_files(cell)
        set_damage_aside(folder)
        return False
    migrate(folder, current)
    return result is not None


def _check_files(cell: Cell) -> None:
    for key, name in cell.data_sets.items():
        if key in cell.files and not cell.files[key].exists():
            raise InputError(f"The data set {name} does not exist.")


def _prepare(cell: Cell, folder: CellFolder) -> None:
    _check_files(cell)
    pick_device(cell.settings.device)
    for part in cell.lineage():
        part.fetch()
        if folder.path.name == cell.id:
            own = CellFolder(folder.path.with_name(part.id))
            claim(own, part)
            if part is not cell:
                set_damage_aside(own)
