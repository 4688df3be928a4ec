"""`fl.run`: one cell from Python."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fl.engine.runner.cell import OnRound, run_cell
from fl.engine.runner.result import Recipe, Result
from fl.errors import InputError
from fl.settings import plugins
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.store.placement import cell_alone


def run(
    *,
    out: str | Path | None = None,
    rerun_stale: bool = False,
    on_round: OnRound | None = None,
    **settings: Any,
) -> Result:
    """Train one cell in this process, and return its result.

    Args:
        out: A folder for the cell's files. With it, a second call resumes the cell or returns its
            result. Without it, no file is left.
        rerun_stale: Discard a stale result or checkpoint in `out`, and train again.
        on_round: A function that is called with the row of rounds.csv after each new round.
        **settings: The cell's settings, as `fl list settings` shows them.
    """
    if on_round is not None and not callable(on_round):
        raise InputError(f"on_round takes a function of a round's row, not {on_round!r}.")
    plugins.begin_call()
    cell = Cell.of(settings) if out is None else cell_alone(settings, Path(out))
    return result_of(cell, out, rerun_stale, on_round)


def result_of(
    cell: Cell, out: str | Path | None, rerun_stale: bool, on_round: OnRound | None = None
) -> Result:
    """Run the cell in `out`, or in a temporary folder, and wrap what it stores in a `Result`."""
    with TemporaryDirectory() as scratch:
        folder = CellFolder(Path(scratch if out is None else out))
        result = run_cell(
            cell, folder.path, rerun_stale=rerun_stale, download=True, on_round=on_round
        )
        weights = folder.weights.read_bytes() if out is None else None
        return Result(
            result["status"],
            result["metrics"],
            folder.read_rounds(),
            result["settings"],
            result["weights_sha256"],
            result.get("remarks", []),
            None if out is None else folder.path.absolute(),
            result.get("class_accuracy"),
            _recipe=Recipe(cell.settings.describe(), result["fingerprint"], weights),
        )
