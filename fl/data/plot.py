"""Plot how a partition spreads the examples and classes over the clients."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl.data.examples import Dataset
from fl.data.partition import Partition, class_counts
from fl.errors import InputError

_NAMED_CLASSES = 30


def plot_partition(dataset: Dataset, partition: Partition, title: str, path: Path) -> None:
    """Each client's size above its mix of classes, with clients grouped by their main class."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"The plot {path} must end in .png, .pdf or .svg.")
    counts = class_counts(dataset, partition)
    sizes = counts.sum(1)
    shares = counts / sizes[:, None]
    order = np.lexsort((-shares.max(1), shares.argmax(1)))

    figure = Figure(figsize=(9, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(1, 3))
    above.stairs(sizes[order], np.arange(len(order) + 1) - 0.5, fill=True, color="0.45")
    above.set_ylabel("Examples")
    above.set_title(title, parse_math=False)
    image = below.imshow(
        shares[order].T, aspect="auto", cmap="viridis", vmin=0, interpolation="none"
    )
    below.set(xlabel="Clients, grouped by their main class", ylabel="Class")
    below.xaxis.set_major_locator(MaxNLocator(integer=True))
    if dataset.classes <= _NAMED_CLASSES:
        below.set_yticks(
            range(dataset.classes), [name[:24] for name in dataset.labels], parse_math=False
        )
    figure.colorbar(image, ax=below, label="Share of the client's examples")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
