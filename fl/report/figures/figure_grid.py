"""A figure's panels, with the legend and caption that they share."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, LogFormatter

from fl.report.formats.latex import COLUMN_INCHES, PAGE_INCHES
from fl.report.load.axes import Arrangement, comparable
from fl.report.load.cell_files import UnreadableFile
from fl.report.load.rows import Row
from fl.report.spec import Figure
from fl.report.tables.circumstances import circumstances
from fl.report.tables.entries import describe_marks
from fl.report.tables.names import Names
from fl.report.tables.remark_lines import REMARK_SIGN, remarks_on
from fl.store.folder import CellFolder

Arrays = dict[str, np.ndarray]

_CHARACTERS_PER_INCH = 16
_LINE_INCHES = 0.14
_MAX_NARROWED_INCHES = 4
"""A single panel up to this wide is narrowed to one column, unless the figure sets `width`."""


class FigureGrid:
    """A figure's panels in rows and columns, with one legend and one caption."""

    def __init__(
        self,
        figure: Figure,
        count: int,
        columns: int | None = None,
        size: tuple[float, float] = (3.4, 2.4),
        polar: bool = False,
        same_scale: bool = False,
    ) -> None:
        """Create the empty panels.

        Args:
            figure: The figure's declaration.
            count: The number of panels.
            columns: How many panels stand side by side if the figure is as wide as a page.
            size: The preferred width and height of a panel, in inches.
            polar: Whether the panels have polar axes.
            same_scale: Whether all panels share their y axis.
        """
        self.figure, self.names = figure, Names(figure.names)
        fits = count == 1 and size[0] <= _MAX_NARROWED_INCHES
        if figure.width == "column" or (figure.width is None and fits):
            self._inches, columns = COLUMN_INCHES, 1
        else:
            most = 2 if size[0] > _MAX_NARROWED_INCHES - 0.2 else 4 if count % 4 == 0 else 3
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

    def set_title(self, panel: Any, title: str, cells: Sequence[Row] = ()) -> None:
        """Set a panel's title, and add a count of its cells that are not simply done.

        The remarks of these cells will be shown under the figure.
        """
        self._cells += cells
        marks = describe_marks(cells)
        lines = (title, marks and f"[{marks}]")
        panel.set_title("\n".join(_wrapped(line, self._width - 0.3) for line in lines if line))

    def blank(self, panel: Any, reason: str) -> None:
        """Leave a panel empty but for the reason why nothing is drawn."""
        panel.set_axis_off()
        text = _wrapped(reason, self._width - 0.3)
        panel.text(0.5, 0.5, text, ha="center", va="center", transform=panel.transAxes)

    def scale(self, panel: Any, lowest: float) -> None:
        """Apply the declared axis scales. `lowest` is the lowest value drawn in the panel."""
        for name, axis in (("xscale", panel.xaxis), ("yscale", panel.yaxis)):
            if getattr(self.figure, name) == "log":
                panel.set(**{name: "log"})
                axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                axis.set_minor_formatter(LogFormatter())
        if self.figure.yscale == "log" and lowest <= 0:
            self.notes.append("Values of 0 lie below the logarithmic axis.")

    def is_highlighted(self, cells: Sequence[Row]) -> bool:
        """Whether the series of these cells is drawn in bold. By default, a plugin's defense is."""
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
        about_cells = circumstances(self._cells, self.figure.axes, self.names)
        return " ".join(filter(None, dict.fromkeys([title, *self.notes, *about_cells])))

    @property
    def remarks(self) -> list[str]:
        return remarks_on(self._cells, self.figure.axes, self.names)

    def finish(self, captioned: bool) -> Canvas:
        """Add the legend and the caption, and return the matplotlib figure.

        A figure without its caption still says that it has remarks, so a reader cannot miss them.
        """
        pointer = f"{REMARK_SIGN} See the remarks." if self.remarks else ""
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
        """Add the legend above the panels, and return its height in lines."""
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


def arrays_of(row: Row, read: Callable[[CellFolder], Arrays]) -> tuple[Arrays, str]:
    """Return the arrays that `read` finds in the cell's folder, and an empty string.

    If the cell cannot be drawn, return no arrays and the reason.
    """
    if not row.result:
        return {}, row.status
    try:
        return read(row.folder), ""
    except UnreadableFile as error:
        return {}, str(error)


def single_cells(figure: Figure, rows: Sequence[Row]) -> list[tuple[str, Row]]:
    """The figure's cells, each with a title that tells it from the others."""
    arrangement = Arrangement(figure.of(rows), figure.panels)
    axes = list(dict.fromkeys((*figure.panels, *arrangement.extra, "attack", "defense", "seed")))
    caption = Names(figure.names).caption
    return [(caption(axes, labels), cells[0]) for labels, cells in arrangement.groups(axes).items()]
