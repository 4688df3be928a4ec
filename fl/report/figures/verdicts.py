"""Figures of which clients a defense rejected in each round, and of the scores that it gave."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fl.report.figures.figure_grid import Arrays, FigureGrid, arrays_of, single_cells
from fl.report.figures.palette import COLOURS, HONEST
from fl.report.load import cell_files
from fl.report.load.rows import Row
from fl.report.spec import Figure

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
    cells = single_cells(figure, rows)
    grid = FigureGrid(figure, 2 * len(cells), 2, (4.6, 3))
    for who, why, (title, row) in zip(grid.panels[::2], grid.panels[1::2], cells, strict=True):
        grid.set_title(who, title, [row])
        clients, reason = arrays_of(row, cell_files.clients)
        if reason:
            grid.blank(who, reason)
            grid.blank(why, "")
            continue
        _scatter(grid, who, clients, _client_positions(clients))
        who.set_ylabel("clients, attackers on top")
        scored = clients["sent"] & np.isfinite(clients["score"])
        scores = clients["score"][scored]
        if not len(scores):
            grid.blank(why, _NO_SCORES)
            continue
        _scatter(grid, why, clients, np.where(scored, clients["score"], np.nan))
        why.set_ylabel("score")
        if scores.min() > 0 and scores.max() > _LOG_RANGE * float(scores.min()):
            why.set_yscale("log")
            why.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            why.minorticks_off()
        unseen = clients["sent"].sum() - len(scores)
        grid.set_title(why, f"scores ({unseen} infinite or not scored)" if unseen else "scores")
    return grid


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
