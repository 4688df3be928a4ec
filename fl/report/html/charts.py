"""The page's curves, as points for SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fl.report.load.axes import grouped
from fl.report.load.by_round import curve
from fl.report.load.rows import Row
from fl.report.palette import series_styles
from fl.report.tables.entries import describe_marks
from fl.report.tables.subtables import Subtable

_POINTS = 100_000
"""The number of points that the page's entries share. It limits the size of the file."""
_POINTS_PER_CURVE = (12, 200)
_ENTRY_CURVES = {
    "accuracy": ("accuracy", "final_accuracy"),
    "attack success": ("attack_success", "attack_success"),
    "attackers rejected": ("tpr", "tpr"),
    "honest rejected": ("fpr", "fpr"),
}
"""The curves of an entry, by label: the curve's name, and the metric that shows that it exists."""


@dataclass(frozen=True)
class Polyline:
    series: int
    label: str
    points: str
    """The `points` attribute of an SVG polyline, in a box of 1000 by 1000."""


@dataclass(frozen=True)
class Chart:
    title: str
    rounds: int
    lines: list[Polyline]


class Charts:
    def __init__(self, entries: int) -> None:
        self._points = int(np.clip(_POINTS // entries, *_POINTS_PER_CURVE))
        self._curve = cache(curve)

    def by_attack(self, subtable: Subtable) -> list[Chart]:
        """Return a chart for each attack, with a line for each defense.

        The list is empty if no chart has a line.
        """
        metric = "accuracy" if subtable.entries[0].metric == "final_accuracy" else "attack_success"
        charts, styles, label = [], defense_styles(subtable), subtable.names.label
        for column in zip(*subtable.matrix(), strict=True):
            entries = list(filter(None, column))
            cells = [row for entry in entries for row in entry.cells]
            rounds = _length(cells)
            lines = [
                Polyline(
                    styles[entry.key["defense"]], label("defense", entry.key["defense"]), points
                )
                for entry in entries
                if entry.values and (points := self._polyline(entry.cells, metric, rounds))
            ]
            attack, marks = label("attack", entries[0].key["attack"]), describe_marks(cells)
            charts.append(Chart(f"{attack} [{marks}]" if marks else attack, rounds, lines))
        return charts if any(chart.lines for chart in charts) else []

    def of_entry(self, cells: tuple[Row, ...]) -> Chart:
        """Return an entry's chart, with a line for each metric that was measured by round."""
        rounds, results = _length(cells), [row.result for row in cells if row.result]
        lines = [
            Polyline(series, label, points)
            for series, (label, (metric, stored)) in enumerate(_ENTRY_CURVES.items())
            if any(result["metrics"][stored] is not None for result in results)
            and (points := self._polyline(cells, metric, rounds))
        ]
        return Chart("", rounds, lines)

    def _polyline(self, cells: tuple[Row, ...], metric: str, rounds: int) -> str:
        found = self._curve(cells, metric)
        if found is None:
            return ""
        count = len(found.rounds)
        shown = np.linspace(0, count - 1, np.clip(count, 2, self._points)).round().astype(int)
        pairs = zip(found.rounds[shown] * 1000 / rounds, 1000 - found.mean[shown] * 10, strict=True)
        return " ".join(f"{x:.0f},{y:.0f}" for x, y in pairs)


def defense_styles(subtable: Subtable) -> dict[str, int]:
    """Return the style of each defense's curves by its label. It is the same as in figures."""
    cells = {
        label: [row for entry in entries for row in entry.cells]
        for label, entries in grouped(subtable.entries, lambda entry: entry.key["defense"]).items()
    }
    return dict(zip(cells, series_styles(["defense"], list(cells.values())), strict=True))


def _length(cells: Sequence[Row]) -> int:
    return max(row.settings["rounds"] for row in cells)
