"""A metric by round."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fl.report.figures.figure_grid import FigureGrid
from fl.report.load.axes import Arrangement, grouped, setting_of
from fl.report.load.by_round import curve, missing_rounds_notes
from fl.report.load.metrics import CURVES, METRICS, METRICS_OF_CURVE
from fl.report.load.rows import Row
from fl.report.palette import series_styles, stroke
from fl.report.published import Match, Paper, unmatched
from fl.report.spec import Figure
from fl.report.tables.names import Names, capitalised
from fl.report.tables.notes import caveats

_FEW_POINTS = 12
_LEVEL: dict[str, Any] = {"linewidth": 1, "dashes": (1, 1)}


def curves(figure: Figure, rows: Sequence[Row], paper: Paper) -> FigureGrid:
    arrangement = Arrangement(figure.of(rows), figure.axes)
    outer = (*figure.panels, *arrangement.extra)
    panels, series = arrangement.groups(outer), arrangement.groups(figure.series)
    styles = dict(zip(series, series_styles(figure.series, [*series.values()]), strict=True))
    grid = FigureGrid(figure, len(panels), same_scale=True)
    caption = grid.names.caption
    counts, every, matches = set(), [], []
    for panel, (labels, cells) in zip(grid.panels, panels.items(), strict=True):
        own = grouped(cells, lambda row: tuple(arrangement.label(row, a) for a in figure.series))
        references = _references(figure, rows, outer, cells[0])
        drawn = [
            (caption(figure.series, key), own[key], stroke(index, grid.is_highlighted(own[key])))
            for key, index in styles.items()
            if key in own
        ]
        for index, (name, group) in enumerate(references.items()):
            drawn.append((name, group, stroke(index) | {"color": "black", "zorder": 1.5}))
        counts |= {_plot(grid, panel, figure.shown, *line) for line in drawn}
        shown = [row for _, group, _ in drawn for row in group]
        every += shown
        grid.set_title(panel, caption(outer, labels), shown)
        panel.set(xlabel="Round", ylabel=capitalised(CURVES[figure.shown]))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))
        panel.grid()
        if panel.lines:
            grid.scale(panel, panel.dataLim.ymin)
        if not panel.lines:
            grid.blank(panel, "nothing to draw")
        elif figure.published:
            matches += _published(grid, panel, figure.shown, drawn[: len(own)], paper)
        grid.notes += caveats(arrangement, cells, (*figure.series, *outer), grid.names)
    grid.notes += missing_rounds_notes(list(dict.fromkeys(every)))
    if figure.published:
        compared = [match for match in matches if not match.departures]
        grid.notes += (paper.notes(compared, grid.names) if compared else []) + unmatched(matches)
    if seeds := " or ".join(map(str, sorted(counts - {0}))):
        grid.notes.insert(0, "One seed." if seeds == "1" else f"Mean and range of {seeds} seeds.")
    return grid


def _references(
    figure: Figure, rows: Sequence[Row], outer: Sequence[str], example: Row
) -> dict[str, list[Row]]:
    """Return the reference cells for the panel that holds `example`, by their legend label.

    They share the panel's settings, except for the attack and the share of attackers.
    """
    shared = [axis for axis in outer if setting_of(axis) not in ("attack", "malicious")]
    cells = figure.reference.of(rows) if figure.reference else []
    fitting = [row for row in cells if all(row.axes.get(a) == example.axes.get(a) for a in shared)]
    arrangement = Arrangement(fitting, ("defense", "attack"))
    axes = ("defense", "attack", *arrangement.extra)
    return {
        Names(figure.names).caption(axes, labels).replace(", No attack", ", no attack", 1): group
        for labels, group in arrangement.groups(axes).items()
    }


def _published(
    grid: FigureGrid,
    panel: Any,
    metric: str,
    series: Sequence[tuple[str, list[Row], dict[str, Any]]],
    paper: Paper,
) -> list[Match]:
    """Draw the paper's value as a horizontal line for each series that has the paper's setting.

    Returns the nearest match of each series, including those that were too different to draw.
    """
    matches = []
    for place, (name, cells, style) in enumerate(series):
        found = [match for end in METRICS_OF_CURVE[metric] if (match := paper.match(cells[0], end))]
        if not found:
            continue
        match = min(found, key=lambda match: len(match.departures))
        matches.append(match)
        if match.departures:
            continue
        percent, colour = match.figure.percent, style["color"]
        panel.axhline(percent, color=colour, **_LEVEL)
        key = Line2D([], [], color=colour if len(series) == 1 else "grey", **_LEVEL)
        grid.legend[f"the paper's {METRICS[match.figure.metric].label}"] = key
        panel.annotate(
            f"paper: {percent:.2f}" if len(series) < 4 else f"{percent:.2f}",
            (place / len(series), percent),  # Side by side, since the figures can be close.
            (4, 3),
            xycoords=panel.get_yaxis_transform(),
            textcoords="offset points",
            color=colour,
            fontsize=7,
        )
        panel.margins(y=0.1)
        if match.reading:
            grid.notes.append(f"{name} is another reading than our default: {match.reading}.")
    return matches


def _plot(
    grid: FigureGrid, panel: Any, metric: str, name: str, cells: list[Row], style: dict[str, Any]
) -> int:
    """Draw one curve and return its number of seeds."""
    found = curve(cells, metric)
    if found is None:
        return 0
    if np.isnan(found.mean).any():
        grid.notes.append("A curve has a gap where the test loss of a seed was not finite.")
    elif len(found.rounds) > _FEW_POINTS:
        style = style | {"marker": ""}
    (grid.legend[name],) = panel.plot(found.rounds, found.mean, **style)
    if found.seeds > 1:
        panel.fill_between(
            found.rounds, found.low, found.high, color=style["color"], alpha=0.15, linewidth=0
        )
    return found.seeds
