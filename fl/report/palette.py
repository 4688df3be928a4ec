"""Colours that readers with any colour vision can tell apart, with dashes and markers to match."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fl.report.load.axes import Arrangement
from fl.report.load.rows import Row

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
"""The palette of Okabe and Ito, without its yellow and with grey in place of black."""
DASHES = ((), (5, 2), (1, 1.5), (6, 2, 1, 2), (2.5, 2.5), (10, 2), (1, 4), (5, 1.5, 1, 1.5, 1, 1.5))
_MARKERS = "osD^vPX"
HONEST, ATTACKER = COLOURS[:2]
HEAT = "cividis"
HARM = (
    *((shade, "#1b1b1b") for shade in ("#f2f7fb", "#fee8c8", "#fdc38c", "#fc8d59")),
    *((shade, "#ffffff") for shade in ("#c9301c", "#7f0000")),
)
"""Pairs of a background and a text colour, from no harm (light) to the most harm (dark)."""
HARM_IN_THE_DARK = ("#1f2730", "#43351f", "#6b4416", "#8f4312", "#b32d18", "#de1010")
"""The same steps as backgrounds for white text, on a dark page."""


def with_styles(rows: Sequence[Row], drawn: Sequence[Sequence[Row]]) -> list[Row]:
    """Give each defense of a study one style for all its figures.

    `drawn` holds the cells of each figure. The defenses of the figures with the fewest come first,
    so that they differ in colour, and not only in their dashes.
    """
    arrangement = Arrangement(rows, ["defense"])
    labels = {row: arrangement.label(row, "defense") for row in rows}
    groups = sorted((dict.fromkeys(map(labels.get, cells)) for cells in (*drawn, rows)), key=len)
    order = list(dict.fromkeys(label for group in groups for label in group))
    return [replace(row, style=order.index(labels[row])) for row in rows]


def series_styles(axes: Sequence[str], series: Sequence[Sequence[Row]]) -> list[int]:
    """Return the style of each series of a figure, given the axes and cells of the series.

    Series of one defense share its colour and differ in their dashes. If the series do not compare
    defenses, they take the styles in turn.
    """
    own = [cells[0].style for cells in series]
    if "defense" not in axes or (len(series) > 1 and len(set(own)) == 1):
        return list(range(len(series)))
    styles: list[int] = []
    for place, style in enumerate(own):
        style = place if style is None else style
        while style in styles:
            style += len(COLOURS)
        styles.append(style)
    return styles


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> tuple[float, ...]:
    """Return the dash pattern of a series.

    Neighbouring series differ in both colour and dashes, and no two of the first 56 look the same.
    """
    return DASHES[index % len(DASHES)]


def stroke(index: int, highlighted: bool = False) -> dict[str, Any]:
    """Return the line style of the series with this index."""
    pattern = dashes(index)
    style = {
        "color": colour(index),
        "linestyle": (0, pattern) if pattern else "-",
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3,
    }
    bold = {"linestyle": "-", "linewidth": 2.4, "markersize": 5, "zorder": 3}
    return style | bold if highlighted else style


def heat(share: float) -> tuple[str, str]:
    """The background for a value in 0..1, and the text colour that is legible on it."""
    from matplotlib import colormaps, colors

    return colors.to_hex(colormaps[HEAT](float(share))), "#000000" if share > 0.5 else "#ffffff"
