"""A table as the page needs it: rows that sort in whole groups, and blocks that fit on paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from fl.report.formats.written import WrittenTable
from fl.report.html.verdict import verdict
from fl.report.spec import Table
from fl.report.tables.derived import WORST
from fl.report.tables.layout import TableCell, TableLayout
from fl.report.tables.subtables import BESIDE_PAPER, Subtable

_SHEET_CHARACTERS = 105
"""The width of an A4 or Letter sheet, in characters of a printed table."""
_SUMMARIES = {"agreement", "mean_absolute_difference"}

Line = tuple[tuple[str, ...], list[TableCell]]


@dataclass(frozen=True)
class RowGroup:
    """Rows that sort as one, by the first of them: one row, or ours, the paper's and their gap."""

    lines: Sequence[Line]
    is_summary: bool
    """Whether it sums up the other rows, and so stays below them."""


@dataclass(frozen=True)
class PagePart:
    """One subtable on the page."""

    layout: TableLayout
    by_source: bool = False
    """Whether its last row label tells our number from the paper's."""
    verdict: Sequence[str] = ()

    @classmethod
    def of(cls, subtable: Subtable, layout: TableLayout, verdict: Sequence[str] = ()) -> "PagePart":
        """Move the worst case to the first column, since a wide table's last are off screen."""
        keys = subtable.keys(subtable.columns)
        order = sorted(range(len(keys)), key=lambda at: keys[at][:1] != (WORST,))
        moved = replace(
            layout,
            headers=[layout.headers[at] for at in order],
            body=[(labels, [cells[at] for at in order]) for labels, cells in layout.body],
        )
        return cls(moved, subtable.rows[-1] == "source", verdict)

    def groups(self, layout: TableLayout) -> list[RowGroup]:
        """Group the rows of the layout, or of one of its `sheets`."""
        end = -1 if self.by_source else None
        groups = (list(lines) for _, lines in groupby(layout.body, lambda line: line[0][:end]))
        return [
            RowGroup(lines, any(c.entry and c.entry.source in _SUMMARIES for c in lines[0][1]))
            for lines in groups
        ]

    @property
    def label_widths(self) -> list[int]:
        """The length of the longest label along each row axis."""
        labels = [self.layout.row_axes, *(labels for labels, _ in self.layout.body)]
        return [max(map(len, column)) for column in zip(*labels, strict=True)]

    @property
    def sheets(self) -> list[TableLayout]:
        """The blocks of columns that are printed in the table's place, if it is too wide."""
        blocks = [
            narrow
            for block in replace(self.layout, wraps=True).blocks(_SHEET_CHARACTERS)
            for narrow in block.blocks(_SHEET_CHARACTERS, together=False)
        ]
        return blocks if len(blocks) > 1 else []


def page_parts(written: WrittenTable, table: Table | None, is_first: bool) -> list[PagePart]:
    """Return a table's parts, starting with the comparisons with a paper that have misses.

    Those comparisons always get a verdict, and the other parts only in the study's first table.
    """
    if table is None:
        return list(map(PagePart, written.printed))
    pairs = sorted(
        zip(written.subtables, written.printed, strict=True),
        key=lambda pair: (pair[0].variant != BESIDE_PAPER, not misses([pair[0]])),
    )
    return [
        PagePart.of(one, layout, verdict(one, table) if is_first or one.variant else ())
        for one, layout in pairs
    ]


def misses(subtables: Sequence[Subtable]) -> int:
    return sum(entry.rank == "miss" for subtable in subtables for entry in subtable.entries)
