"""A figure's panels, with the legend and caption that they share."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, LogFormatter

from fl.report import palette
from fl.report.axes import Arrangement, comparable
from fl.report.cells import Row
from fl.report.entries import describe_marks
from fl.report.latex import COLUMN_INCHES, PAGE_INCHES
from fl.report.names import Names
from fl.report.notes import on_states
from fl.report.remarks import SIGN, remarks_on
from fl.report.spec import Figure
from fl.report.stored import Unreadable
from fl.store.folder import CellFolder

Arrays = dict[str, np.ndarray]

_CHARACTERS_PER_INCH = 16
_LINE_INCHES = 0.14
_ROOM_IN_A_COLUMN = 4
"""The widest panel, in inches, that is narrowed to a column unasked."""
_MARKERS = "osD^vPX"


class Sheet:
    def __init__(
        self,
        figure: Figure,
        count: int,
        columns: int | None = None,
        size: tuple[float, float] = (3.4, 2.4),
        polar: bool = False,
        same_scale: bool = False,
    ) -> None:
        """`size` is what a panel would like, and `columns` is for the width of a page."""
        self.figure, self.names = figure, Names(figure.names)
        fits = count == 1 and size[0] <= _ROOM_IN_A_COLUMN
        if figure.width == "column" or (figure.width is None and fits):
            self._inches, columns = COLUMN_INCHES, 1
        else:
            most = 2 if size[0] > _ROOM_IN_A_COLUMN - 0.2 else 4 if count % 4 == 0 else 3
            self._inches, columns = PAGE_INCHES, columns or min(count, most)
        lines, self._width = math.ceil(count / columns), self._inches / columns
        self._height = lines * size[1] * min(1, self._width / size[0]) ** 0.5
        self.canvas = Canvas(layout="constrained")
        self.panels: list[Any] = [
            self.canvas.add_subplot(lines, columns, place + 1, polar=polar)
            for place in range(count)
        ]
        for panel in self.panels[1:] if same_scale else ():
            panel.sharey(self.panels[0])
        self._same_scale = same_scale
        self.legend: dict[str, Artist] = {}
        self.notes: list[str] = []
        self._cells: list[Row] = []

    def head(self, panel: Any, title: str, cells: Sequence[Row] = ()) -> None:
        """The panel's title, with a count of the cells that are not simply done.

        Their remarks will stand under the figure.
        """
        self._cells += cells
        marks = describe_marks(cells)
        lines = (title, marks and f"[{marks}]")
        panel.set_title("\n".join(_wrapped(line, self._width - 0.3) for line in lines if line))

    def blank(self, panel: Any, reason: str) -> None:
        panel.set_axis_off()
        text = _wrapped(reason, self._width - 0.3)
        panel.text(0.5, 0.5, text, ha="center", va="center", transform=panel.transAxes)

    def scale(self, panel: Any, lowest: float) -> None:
        """Give the panel the axes that were asked for. `lowest` is the least value drawn in it."""
        for name, axis in (("xscale", panel.xaxis), ("yscale", panel.yaxis)):
            if getattr(self.figure, name) == "log":
                panel.set(**{name: "log"})
                axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                axis.set_minor_formatter(LogFormatter())
        if self.figure.yscale == "log" and lowest <= 0:
            self.notes.append("Values of 0 lie below the logarithmic axis.")

    def stands_out(self, cells: Sequence[Row]) -> bool:
        """Whether a series of these cells is the user's own method."""
        if not any(axis.startswith("defense") for axis in self.figure.series):
            return False
        if self.figure.highlight is not None:
            return comparable(cells[0].axes["defense"]) in map(comparable, self.figure.highlight)
        methods = (row.result["fingerprint"]["methods"] for row in cells if row.result)
        return any(k.startswith("defense:") and "+" in v for one in methods for k, v in one.items())

    @property
    def caption(self) -> str:
        title = (self.figure.title or "").strip()
        title += "." if title and not title.endswith((".", "?", "!")) else ""
        return " ".join(filter(None, dict.fromkeys([title, *self.notes, *on_states(self._cells)])))

    @property
    def remarks(self) -> list[str]:
        return remarks_on(self._cells, self.figure.axes)

    def finish(self, captioned: bool) -> Canvas:
        """With no caption it still points to its remarks, so no copy of it hides them."""
        pointer = f"{SIGN} See the remarks." if self.remarks else ""
        paragraphs = [self.caption, *self.remarks] if captioned else [pointer]
        note = "\n".join(_wrapped(text, self._inches) for text in paragraphs if text)
        if note:
            self.canvas.supxlabel(note, fontsize=7, color="#444444")
        for panel in self.panels if self._same_scale else ():
            if not panel.get_subplotspec().is_first_col() and self.panels[0].axison:
                panel.set_ylabel("")
        self.canvas.legends.clear()
        lines = len(note.splitlines()) + (self._add_legend() if self.legend else 0)
        self.canvas.set_size_inches(self._inches, self._height + _LINE_INCHES * lines)
        return self.canvas

    def _add_legend(self) -> float:
        """Above the panels. Returns its height in lines."""
        labels = [_wrapped(label, self._inches - 0.6) for label in self.legend]
        longest = max(len(line) for label in labels for line in label.splitlines())
        most = max(1, int(self._inches / (0.45 + longest / _CHARACTERS_PER_INCH)))
        rows = math.ceil(len(labels) / most)
        self.canvas.legend(
            list(self.legend.values()),
            labels,
            loc="outside upper center",
            ncols=math.ceil(len(labels) / rows),
            handlelength=2.2,
            handletextpad=0.5,
            columnspacing=1,
            labelspacing=0.3,
        )
        return 1.15 * rows * max(len(label.splitlines()) for label in labels)


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * _CHARACTERS_PER_INCH))


def stroke(index: int, standing_out: bool = False) -> dict[str, Any]:
    """How the series with this number is drawn."""
    dashes = palette.dashes(index)
    style = {
        "color": palette.colour(index),
        "linestyle": (0, dashes) if dashes else "-",
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3,
    }
    bold = {"linestyle": "-", "linewidth": 2.4, "markersize": 5, "zorder": 3}
    return style | bold if standing_out else style


def arrays_of(row: Row, read: Callable[[CellFolder], Arrays]) -> tuple[Arrays, str]:
    """What `read` finds in the cell's folder, or else why the cell cannot be drawn."""
    if not row.result:
        return {}, row.status
    try:
        return read(row.folder), ""
    except Unreadable as error:
        return {}, str(error)


def single_cells(figure: Figure, study: Sequence[Row]) -> list[tuple[str, Row]]:
    """The figure's cells, each with a title that tells it from the others."""
    arrangement = Arrangement(figure.of(study), figure.panels)
    axes = list(dict.fromkeys((*figure.panels, *arrangement.extra, "attack", "defense", "seed")))
    caption = Names(figure.names).caption
    return [(caption(axes, labels), cells[0]) for labels, cells in arrangement.groups(axes).items()]
