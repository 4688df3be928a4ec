"""Figures of what single cells recorded in their last evaluated round."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fl.report.figures.figure_grid import Arrays, FigureGrid, arrays_of, single_cells
from fl.report.load import cell_files
from fl.report.load.rows import Row
from fl.report.palette import ATTACKER, HONEST
from fl.report.spec import Figure

_SIDES = (("honest", HONEST, "o"), ("attacker", ATTACKER, "^"))
_SPACES = {"updates": "update", "slous": "slou"}
_SHOWN_DECADES = (0, 2, 4, 7, 10)
_NEEDED = {
    "ranking": ("gram_scores", "client_accuracy"),
    "slous": ("slous",),
    "classes": ("classes",),
    "pca": ("update_pca", "slou_pca"),
    "lambda_path": ("lambdas", "lambda_update_pca", "lambda_slou_pca"),
}
"""The arrays that each kind of figure draws."""


def _each_cell(
    figure: Figure,
    rows: Sequence[Row],
    count: int,
    draw: Callable[[FigureGrid, list[Any], Arrays], None],
    **layout: Any,
) -> FigureGrid:
    """Draw each cell on `count` panels. The arrays passed to `draw` include `malicious`."""
    cells, needed = single_cells(figure, rows), _NEEDED[figure.kind]
    grid = FigureGrid(figure, count * len(cells), **layout)
    for index, (title, row) in enumerate(cells):
        panels = grid.panels[index * count : (index + 1) * count]
        arrays, reason = arrays_of(row, lambda folder: cell_files.last_record(folder, needed))
        if arrays:
            title += f", round {arrays['round']}"
            draw(grid, panels, arrays)
        else:
            for panel in panels:
                grid.blank(panel, reason or "nothing recorded")
        grid.set_title(panels[0], title, [row])
    return grid


def ranking(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(grid: FigureGrid, panels: list[Any], arrays: Arrays) -> None:
        sorted_by = {
            "Gram score": arrays["gram_scores"],
            "accuracy (%)": arrays["client_accuracy"] * 100,
        }
        for panel, (name, values) in zip(panels, sorted_by.items(), strict=True):
            order = np.argsort(values, kind="stable")
            points = np.stack([np.arange(1, len(order) + 1), values[order]], 1)
            _scatter(grid, panel, points, arrays["malicious"][order])
            panel.set(xlabel="clients, sorted", ylabel=name)

    return _each_cell(figure, rows, 2, draw, columns=2, size=(4, 2.6))


def slous(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(grid: FigureGrid, panels: list[Any], arrays: Arrays) -> None:
        count = arrays["slous"].shape[1]
        for slou, malicious in zip(arrays["slous"], arrays["malicious"], strict=True):
            who, colour, marker = _SIDES[int(malicious)]
            (grid.legend[who],) = panels[0].plot(
                slou - 1 / count, color=colour, marker=marker, markersize=4, linewidth=0.8
            )
        _class_axis(panels[0], count, figure.labels)
        panels[0].set_ylabel(f"SLOU − 1/{count}")

    return _each_cell(figure, rows, 1, draw, size=(4, 2.7))


def classes(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(grid: FigureGrid, panels: list[Any], arrays: Arrays) -> None:
        shares, digits = arrays["classes"] * 100, 1 if figure.decimals is None else figure.decimals
        bars = panels[0].bar(range(len(shares)), shares, color=HONEST)
        panels[0].bar_label(bars, [f"{s:.{digits}f}" if s >= 1 else "" for s in shares], fontsize=7)
        _class_axis(panels[0], len(shares), figure.labels)
        panels[0].set_ylabel("backdoor test inputs (%)")
        panels[0].margins(y=0.1)

    return _each_cell(figure, rows, 1, draw, size=(4, 2.7))


def _class_axis(panel: Any, count: int, labels: Sequence[str]) -> None:
    panel.set_xlabel("class")
    if len(labels) == count:
        panel.set_xticks(range(count), labels, rotation=35, ha="right")
    else:
        panel.set_xticks(range(0, count, -(-count // 12)))


def _spaces(figure: Figure) -> list[str]:
    return list(_SPACES) if figure.space == "both" else [figure.space]


def pca(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(grid: FigureGrid, panels: list[Any], arrays: Arrays) -> None:
        for panel, space in zip(panels, spaces, strict=True):
            _projection(grid, panel, arrays[f"{_SPACES[space]}_pca"], arrays, space)

    spaces = _spaces(figure)
    return _each_cell(figure, rows, len(spaces), draw, columns=len(spaces), size=(3.8, 2.7))


def lambda_path(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(grid: FigureGrid, panels: list[Any], arrays: Arrays) -> None:
        for panel, (space, decade) in zip(panels, shown, strict=True):
            points = arrays[f"lambda_{_SPACES[space]}_pca"][decade]
            _projection(grid, panel, points, arrays, space)
            panel.set_xlabel(f"PC 1, λ = {arrays['lambdas'][decade]:g}", labelpad=12)

    shown = [(space, decade) for space in _spaces(figure) for decade in _SHOWN_DECADES]
    return _each_cell(figure, rows, len(shown), draw, columns=len(_SHOWN_DECADES), size=(2.7, 2.6))


def _projection(
    grid: FigureGrid, panel: Any, points: np.ndarray, arrays: Arrays, space: str
) -> None:
    _scatter(grid, panel, points, arrays["malicious"])
    panel.set(xlabel="PC 1", ylabel=f"PC 2 of {'SLOUs' if space == 'slous' else space}")
    panel.ticklabel_format(scilimits=(-2, 3))
    panel.locator_params(nbins=4)


def _scatter(grid: FigureGrid, panel: Any, points: np.ndarray, malicious: np.ndarray) -> None:
    finite = np.isfinite(points).all(1)
    for side, (who, colour, marker) in enumerate(_SIDES):
        if (chosen := finite & (malicious == side)).any():
            (grid.legend[who],) = panel.plot(
                *points[chosen].T, marker, color=colour, markersize=4.5, alpha=0.8
            )
    if not finite.all():
        grid.notes.append(
            "Clients that dropped out, or whose values are not finite, are not drawn."
        )
