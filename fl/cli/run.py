"""`fl run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "fl run model=mlp clients=20 rounds=10 attack=lie defense=krum"


def command(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[CELL.yaml] [KEY=VALUE]...")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The cell's folder. By default results/cells/<id>.")
    ] = None,
    rerun_stale: Annotated[
        bool, typer.Option("--rerun-stale", help="Discard a stale result or checkpoint.")
    ] = False,
) -> None:
    """Train one cell. Run it again and it resumes."""
    from fl.settings.method import with_parts
    from fl.settings.reading import read_arguments
    from fl.settings.registry import unverified_remarks
    from fl.store.placement import Store, cell_alone

    given = read_arguments(arguments or ())
    if out is None:
        store = Store(Path("results"))
        cell = store.place(store.cell(given))
        out = store.cells / cell.id
    else:
        cell = cell_alone(given, out)

    from fl.engine.runner.api import result_of

    result = result_of(cell, out, rerun_stale)
    print(f"{result.status}: {out}")
    for name, value in result.metrics.items():
        if name == "lifespan" and value is not None:
            bound = "at least " if result.metrics["lifespan_is_lower_bound"] else ""
            print(f"{name:21}{bound}{value} rounds")
        elif value is not None and name not in ("lifespan_is_lower_bound", "best_accuracy"):
            print(f"{name:20} {value:.4f}")
    used = with_parts([cell.settings.attack, cell.settings.defense])
    for role, name in dict.fromkeys((method.role, method.name) for method in used):
        for remark in unverified_remarks(role, name):
            print(f"Remark: {remark}", file=sys.stderr)
