"""`fl partition`."""

from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "fl partition clients=20 beta=0.2 --plot partition.png"


def command(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[CELL.yaml] [KEY=VALUE]...")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw it in this .png, .pdf or .svg.")] = None,
    counts: Annotated[
        Path | None, typer.Option(help="Write each client's examples by class to this CSV file.")
    ] = None,
) -> None:
    """Show how a cell deals its data out to the clients."""
    import numpy as np

    from fl import data
    from fl.data.partition import make_partition
    from fl.settings.reading import read_arguments
    from fl.store.identity import Cell

    s = Cell.of(read_arguments(arguments or ())).settings
    dataset = data.load(s.dataset, s)
    partition = make_partition(dataset, s)

    skew = f", beta {s.beta:g}" if s.partition in ("dirichlet", "uneven") else ""
    title = f"{Path(s.dataset).name}: {s.clients} clients, {s.partition}{skew}, seed {s.seed}"
    sizes = [len(held) for held in partition.clients]
    dealt = len(np.unique(np.concatenate(partition.clients)))
    print(title)
    print(
        f"{dataset.classes} classes, inputs of {' x '.join(map(str, dataset.shape)) or 'text'}. "
        f"Clients hold {dealt} examples ({min(sizes)} to {max(sizes)} each, median "
        f"{np.median(sizes):g}), the server {len(partition.pool)}, the validation set "
        f"{len(partition.validation)}, the test set {len(dataset.test.y)}."
    )
    for line in dataset.remarks:
        print(f"Remark: {line}")
    if counts:
        from fl.data.partition import class_counts
        from fl.files import atomic
        from fl.report.formats.spreadsheet import matrix_csv

        rows = (
            [client, *row] for client, row in enumerate(class_counts(dataset, partition).tolist())
        )
        with atomic(counts) as file:
            file.write(matrix_csv([["client", *dataset.labels], *rows]).encode())
    if plot:
        from fl.data.plot import plot_partition

        plot_partition(dataset, partition, title, plot)
