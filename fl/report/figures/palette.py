"""Colours that readers with any colour vision can tell apart, with dashes and markers to match."""

from typing import Any

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
"""The palette of Okabe and Ito, without its yellow and with grey in place of black."""
DASHES = ((), (5, 2), (1, 1.5), (6, 2, 1, 2))
_MARKERS = "osD^vPX"
HONEST, ATTACKER = COLOURS[:2]
HEAT = "cividis"
HARM = (
    *((shade, "#1b1b1b") for shade in ("#f2f7fb", "#fee8c8", "#fdc38c", "#fc8d59")),
    *((shade, "#ffffff") for shade in ("#c9301c", "#7f0000")),
)
"""Pairs of a background and a text colour, from no harm (light) to the most harm (dark)."""


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> tuple[float, ...]:
    """Return the dash pattern of a series.

    Neighbouring series differ in both colour and dashes, and no two of the first 28 look the same.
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
