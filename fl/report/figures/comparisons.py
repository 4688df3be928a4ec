"""Bars, lines, radar charts and heatmaps. Each draws a table, with one series for each row."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from fl.report import palette
from fl.report.figures.figure_grid import FigureGrid
from fl.report.load.metrics import METRICS
from fl.report.load.rows import Row
from fl.report.palette import stroke
from fl.report.spec import Figure, Table
from fl.report.tables.entries import TableEntry, describe_marks
from fl.report.tables.layout import lay_out
from fl.report.tables.names import Names, capitalised
from fl.report.tables.notes import caveats, explanation
from fl.report.tables.remark_lines import REMARK_SIGN
from fl.report.tables.subtables import Subtable, subtables_of

_HATCHES = ("", "///", "...", "xxx", "\\\\\\", "---", "ooo", "|||")
_DODGE_INCHES = 0.035, 0.2
"""How far apart the error bars at one x stand, and the most that they take together."""


def _subtables(figure: Figure, rows: Sequence[Row]) -> list[Subtable]:
    table = Table(rows=figure.series, columns=figure.x, split=figure.panels, metric=(figure.shown,))
    return subtables_of(table, figure.of(rows), names=Names(figure.names), plain=True)


def _notes(subtables: list[Subtable]) -> list[str]:
    entries = [
        replace(entry, unpoisoned=None) for subtable in subtables for entry in subtable.entries
    ]
    axes, names = list(entries[0].key), subtables[0].names
    warnings = [
        note
        for subtable in subtables
        for note in caveats(subtable.arrangement, subtable.cells, axes, names)
    ]
    if bounded := [entry for entry in entries if entry.is_lower_bound]:
        named = (
            " ".join(names.label(axis, entry.key[axis]) for axis in axes if axis != "metric")
            for entry in bounded
        )
        warnings.append(f"Only lower bounds: {'; '.join(named)}.")
    return explanation(entries, names) + warnings


def _numbers(subtable: Subtable, statistic: str) -> np.ndarray:
    """Return a statistic as an array of shape (series, x), with NaN where it is not known."""
    found = [[entry and getattr(entry, statistic) for entry in row] for row in subtable.matrix()]
    return np.array(found, float) * METRICS[subtable.entries[0].metric].scale


def _ticks(subtable: Subtable, names: Names) -> list[str]:
    return [
        " ".join(map(names.label, subtable.columns, key)) for key in subtable.keys(subtable.columns)
    ]


def _each_series(grid: FigureGrid, subtables: list[Subtable], draw: Callable[..., Any]) -> None:
    """Draw every series in every panel, and fill in the titles, legend and notes.

    `draw(panel, subtable, place, number, highlighted)` draws one series and returns its legend
    handle. `place` is the series' index in this panel, and `number` that of its style.
    """
    cells = subtables[0].arrangement.groups(subtables[0].rows)
    styles = palette.series_styles(subtables[0].rows, list(cells.values()))
    series = dict(zip(cells, styles, strict=True))
    handles = {}
    for panel, subtable in zip(grid.panels, subtables, strict=True):
        for place, key in enumerate(subtable.keys(subtable.rows)):
            handles[key] = draw(
                panel, subtable, place, series[key], grid.is_highlighted(cells[key])
            )
        grid.set_title(panel, subtable.caption, subtable.cells)
    grid.legend = {grid.names.caption(subtables[0].rows, key): handles[key] for key in series}
    grid.notes = _notes(subtables)


def _cartesian(figure: Figure, rows: Sequence[Row], draw: Callable[..., Any]) -> FigureGrid:
    """Draw a figure that has an x axis and a y axis: bars or lines."""
    subtables = _subtables(figure, rows)
    grid = FigureGrid(figure, len(subtables), same_scale=True)
    _each_series(grid, subtables, draw)
    for panel, subtable in zip(grid.panels, subtables, strict=True):
        panel.set_xlabel(", ".join(map(grid.names.axis, figure.x)))
        panel.set_ylabel(capitalised(METRICS[figure.shown].title))
        if np.isfinite(means := _numbers(subtable, "mean")).any():
            grid.scale(panel, np.nanmin(means))
        panel.grid(axis="y")
        if _positions(subtable, grid.names) is None or figure.kind == "bars":
            ticks = _ticks(subtable, grid.names)
            slant = {"rotation": 30, "ha": "right"} if len("".join(ticks)) > 24 else {}
            panel.set_xticks(range(len(ticks)), ticks, **slant)
            panel.set_xlim(-0.5, len(ticks) - 0.5)
    return grid


def _positions(subtable: Subtable, names: Names) -> list[float] | None:
    """Return the columns' labels as numbers, or None if some label is not a number."""
    try:
        return [float(tick) for tick in _ticks(subtable, names)]
    except ValueError:
        return None


def bars(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(panel: Any, subtable: Subtable, place: int, number: int, highlighted: bool) -> Any:
        means = _numbers(subtable, "mean")
        width = 0.8 / len(means)
        places = np.arange(means.shape[1]) - 0.4 + (place + 0.5) * width
        for x, entry in zip(places, subtable.matrix()[place], strict=True):
            _label_bar(panel, x, entry, palette.colour(number))
        return panel.bar(
            places,
            means[place],
            width,
            yerr=np.nan_to_num(_numbers(subtable, "spread")[place]),
            color=palette.colour(number),
            hatch=_HATCHES[number % len(_HATCHES)],
            edgecolor="black" if highlighted else "white",
            linewidth=1 if highlighted else 0.4,
            zorder=1.5 if highlighted else 1,
            error_kw={"linewidth": 0.8},
        )[0]

    return _cartesian(figure, rows, draw)


def _label_bar(panel: Any, x: float, entry: TableEntry | None, colour: str) -> None:
    """Say in a bar's place why it has no number, or on the bar which of its seeds went wrong."""
    words = describe_marks(entry.cells) if entry else "not in the study"
    if entry and entry.values and not words:
        return
    panel.text(
        x,
        0.25 if entry and entry.values else 0.03,  # A bar at chance stays visible.
        words or "n/a",
        transform=panel.get_xaxis_transform(),
        rotation=90,
        ha="center",
        va="bottom",
        fontsize=6,
        bbox={"facecolor": "white", "edgecolor": colour, "alpha": 0.85, "pad": 1, "linewidth": 0.6},
    )


def lines(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(panel: Any, subtable: Subtable, place: int, number: int, highlighted: bool) -> Any:
        means, spreads = _numbers(subtable, "mean")[place], _numbers(subtable, "spread")[place]
        x = _positions(subtable, Names(figure.names)) or range(len(means))
        style = stroke(number, highlighted)
        drawn = panel.errorbar(x, means, np.nan_to_num(spreads), elinewidth=0.8, **style)
        if np.nan_to_num(every := _numbers(subtable, "spread")).any():
            step = min(_DODGE_INCHES[0], _DODGE_INCHES[1] / len(every))
            aside = step * (place - (len(every) - 1) / 2)
            shift = ScaledTranslation(aside, 0, panel.figure.dpi_scale_trans)
            for artist in drawn.get_children():
                artist.set_transform(panel.transData + shift)
            panel.margins(x=0.08)
        return drawn[0]

    return _cartesian(figure, rows, draw)


def radar(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    def draw(panel: Any, subtable: Subtable, place: int, number: int, highlighted: bool) -> Any:
        means = _numbers(subtable, "mean")[place]
        angles = np.linspace(0, 2 * np.pi, len(means) + 1)
        return panel.plot(angles, [*means, means[0]], **stroke(number, highlighted))[0]

    subtables = _subtables(figure, rows)
    grid = FigureGrid(figure, len(subtables), size=(3.9, 2.8), polar=True)
    _each_series(grid, subtables, draw)
    for panel, subtable in zip(grid.panels, subtables, strict=True):
        ticks = [
            textwrap.fill(tick, 11, break_long_words=False) for tick in _ticks(subtable, grid.names)
        ]
        panel.set_xticks(np.linspace(0, 2 * np.pi, len(ticks), endpoint=False), ticks)
        panel.set(theta_zero_location="N", theta_direction=-1, ylim=(0, None))
        panel.set_rlabel_position(180 / len(ticks))
        top = panel.get_ylim()[1]
        panel.set_yticks([y for y in MaxNLocator(5).tick_values(0, top) if 0 < y <= top])
        panel.spines["polar"].set_color("#cccccc")
        panel.tick_params(axis="y", labelsize=7)
        panel.tick_params(axis="x", pad=11)
    return grid


def heatmap(figure: Figure, rows: Sequence[Row]) -> FigureGrid:
    subtables, metric = _subtables(figure, rows), METRICS[figure.shown]
    every = [_numbers(subtable, "mean") for subtable in subtables]
    height, width = np.max([means.shape for means in every], 0)
    top = 100 if metric.unit == "%" else max(np.nan_to_num(means).max() for means in every) or 1
    size = 1.2 + 0.42 * width, 1 + 0.2 * height
    grid = FigureGrid(
        figure, len(subtables), 2 if len(subtables) > 1 and size[0] < 3.6 else 1, size
    )
    digits = 1 if figure.decimals is None else figure.decimals
    for panel, subtable, means in zip(grid.panels, subtables, every, strict=True):
        panel.imshow(means, cmap=palette.HEAT, vmin=0, vmax=top, aspect="auto")
        body = lay_out(subtable).body
        for (row, column), mean in np.ndenumerate(means):
            table_cell = body[row][1][column]
            text, ink = table_cell.number, "black"
            if table_cell.entry and table_cell.entry.values:
                text, ink = f"{mean:.{digits}f}", palette.heat(mean / top)[1]
                if table_cell.entry.is_lower_bound:
                    text = f"≥{text}"
                if table_cell.entry.marks:
                    text += "*"
                    grid.notes.append("*: a seed diverged or has no current result.")
                if table_cell.entry.remarks:
                    text += REMARK_SIGN
            elif table_cell.entry and table_cell.entry.mixed:
                text = "mixed"
            panel.text(column, row, text, color=ink, ha="center", va="center", fontsize=7)
        panel.set_xticks(
            range(means.shape[1]), _ticks(subtable, grid.names), rotation=30, ha="right"
        )
        panel.set_yticks(range(len(body)), [" ".join(labels) for labels, _ in body])
        grid.set_title(panel, subtable.caption, subtable.cells)
    grid.notes[:0] = [note.replace(" ± standard deviation", "") for note in _notes(subtables)]
    return grid
