"""Figures of which clients a defense rejected in each round, and of the scores that it gave."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fl.report.figures.figure_grid import Arrays, FigureGrid, arrays_of, single_cells
from fl.report.load import cell_files
from fl.report.load.rows import Row
from fl.report.palette import COLOURS, HONEST
from fl.report.spec import Figure
from fl.store.folder import RECORDED

_LOG_RANGE = 100
"""Scores that span more than this factor get a logarithmic axis."""
_NO_SCORES = "this defense gives no scores"


def ranks(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    from scipy.stats import rankdata

    cells = single_cells(figure, rows)
    grid = FigureGrid(figure, len(cells), size=(4, 2.7))
    for panel, (title, row) in zip(grid.panels, cells, strict=True):
        grid.set_title(panel, title, [row])
        clients, reason = arrays_of(row, cell_files.clients)
        if reason:
            grid.blank(panel, reason)
            continue
        scores = np.where(clients["sent"], clients["score"], np.nan)
        if np.isnan(scores).all():
            grid.blank(panel, _NO_SCORES)
            continue
        places = rankdata(-scores, axis=1, nan_policy="omit")
        _scatter(grid, panel, clients, np.where(clients["malicious"], places, np.nan))
        panel.set(ylabel="attacker's rank (1: highest score)", ylim=(places.shape[1] + 0.5, 0.5))
    return grid


def verdicts(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    """Draw for each cell who was rejected, the scores, and each value that its defense recorded."""
    cells = single_cells(figure, rows)
    read = [arrays_of(row, cell_files.clients) for _, row in cells]
    recorded = [[key for key in clients if key.startswith(RECORDED)] for clients, _ in read]
    counts = [2 + len(keys) + len(keys) % 2 for keys in recorded]  # Each cell fills whole lines.
    grid = FigureGrid(figure, sum(counts), 2, (4.6, 3))
    panels = iter(grid.panels)
    for (title, row), (clients, reason), keys in zip(cells, read, recorded, strict=True):
        who, why = next(panels), next(panels)
        grid.set_title(who, title, [row])
        if reason:
            grid.blank(who, reason)
            grid.blank(why, "")
            continue
        _scatter(grid, who, clients, _client_positions(clients))
        who.set_ylabel("clients, attackers on top")
        _values(grid, why, clients, "score")
        for key in keys:
            _values(grid, next(panels), clients, key)
        if len(keys) % 2:
            grid.blank(next(panels), "")
    return grid


def _values(grid: FigureGrid, panel: Any, clients: Arrays, key: str) -> None:
    """Draw the scores, or a recorded value, by round."""
    name = key.removeprefix(RECORDED)
    title, absent = ("scores", "scored") if key == "score" else (f"recorded: {name}", "recorded")
    finite = clients["sent"] & np.isfinite(clients[key])
    values = clients[key][finite]
    if not len(values):
        grid.blank(panel, _NO_SCORES if key == "score" else f"{name} is never finite")
        return
    _scatter(grid, panel, clients, np.where(finite, clients[key], np.nan))
    panel.set_ylabel(name)
    if values.min() > 0 and values.max() > _LOG_RANGE * float(values.min()):
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.minorticks_off()
    unseen = clients["sent"].sum() - len(values)
    grid.set_title(panel, f"{title} ({unseen} infinite or not {absent})" if unseen else title)


def _client_positions(clients: Arrays) -> np.ndarray:
    """Number the clients from 1: first the honest ones by id, then those that ever attacked."""
    ids = clients["client"]
    attacks = np.isin(ids, ids[clients["malicious"]])
    keys = ids + attacks * (ids.max() + 1)
    return np.searchsorted(np.unique(keys), keys) + 1


def _verdicts(clients: Arrays) -> dict[str, tuple[np.ndarray, str, str]]:
    """For each verdict, return a mask of who got it, a marker and a colour.

    A client that dropped out does not count as rejected.
    """
    attacker, kept, sent = clients["malicious"], clients["kept"], clients["sent"]
    return {
        "honest, kept": (sent & ~attacker & kept, "o", COLOURS[5]),
        "honest, rejected": (sent & ~attacker & ~kept, "x", HONEST),
        "attacker, rejected": (sent & attacker & ~kept, "x", COLOURS[4]),
        "attacker, kept": (sent & attacker & kept, "o", "black"),
        "dropped out": (~sent, "_", "#aaaaaa"),
    }


def _scatter(grid: FigureGrid, panel: Any, clients: Arrays, y: np.ndarray) -> None:
    """Draw a marker for each client in each round. The more markers, the smaller they are."""
    rounds = np.indices(y.shape)[0] + 1
    size = float(np.clip(100 / np.sqrt(max(1, np.isfinite(y).sum())), 0.8, 4))
    for label, (whom, marker, colour) in _verdicts(clients).items():
        if (chosen := whom & np.isfinite(y)).any():
            style = {"color": colour, "marker": marker, "linestyle": ""}
            panel.plot(
                rounds[chosen],
                y[chosen],
                **style,
                markersize=1.2 * size,
                markeredgewidth=0 if marker == "o" else size / 3,
                rasterized=True,
            )
            (grid.legend[label],) = panel.plot([], [], **style)
    panel.set_xlabel("round")
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
