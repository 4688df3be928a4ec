"""`fl inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl.cli._options import Results
from fl.errors import InputError

if TYPE_CHECKING:
    from fl.store.folder import CellFolder

EXAMPLE = "fl inspect digits-lie-krum-s0 --round 3"
_LISTED = 10


def command(
    cell: Annotated[
        str, typer.Argument(help="A cell's folder, its id, or a part of its id that no other has.")
    ],
    round: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Show this round. May be repeated.")
    ] = None,
    client: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="Show this client. May be repeated.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print every row, as CSV.")] = False,
    results: Results = Path("results"),
) -> None:
    """Show who attacked in a cell, who was rejected, and each score and weight."""
    from fl.report.inspection import as_text, narrowed, overview, verdict_rows
    from fl.store.status import cell_status

    folder = _find(cell, results)
    status = cell_status(folder)
    if status.result is None:
        why = f" {status.cause}" if status.cause else ""
        log = f"\nIts log is {folder.log}." if folder.log.exists() else ""
        raise InputError(f"{folder.path} has no result to show: it is {status.state}.{why}{log}")
    if not folder.has(folder.clients):
        raise InputError(
            f"{folder.path.name} came without its {folder.clients.name}. Bundles and git keep that "
            "file only for the cells that a study lists under `inspect` or draws one by one. "
            "Train the cell again in another results folder."
        )
    rows = narrowed(verdict_rows(folder), round or [], client or [])
    if csv:
        print(rows.to_csv(index=False), end="")
        return
    name = status.result.get("cell", folder.path.name)
    print(f"{name}: {status.state} after {status.round} rounds")
    for remark in status.remarks:
        print(f"Remark: {remark}")
    parts = [as_text(rows)] if round or client else overview(rows, folder.read_rounds())
    print(*(f"\n{part}" for part in parts), sep="\n")


def _find(cell: str, results: Path) -> "CellFolder":
    from fl.store.folder import CellFolder, cell_folder, cell_ids

    folder = CellFolder(Path(cell))
    if folder.has(folder.result) or folder.attempt.exists():
        return folder
    known = cell_ids(results)
    ids = [cell] if cell in known else [id for id in known if cell in id]
    if not ids:
        raise InputError(f"{cell} is no cell's folder, and no part of an id in {results}.")
    if len(ids) > 1:
        more = [f"and {len(ids) - _LISTED:,} more"] if len(ids) > _LISTED else []
        raise InputError("\n  ".join([f"'{cell}' fits several cells:", *ids[:_LISTED], *more]))
    return cell_folder(results, ids[0])
