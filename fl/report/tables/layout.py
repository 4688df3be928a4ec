"""A subtable as plain text in rows and columns, which each format then escapes and writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from string import ascii_lowercase

from fl.report.load.axes import ABSENT
from fl.report.load.metrics import METRICS
from fl.report.tables.entries import TableEntry, describe_marks, precisions
from fl.report.tables.names import IDS, Names
from fl.report.tables.remark_lines import REMARK_SIGN, remarks_on
from fl.report.tables.subtables import Subtable

EMPTY = "No cell of the study matches this selection."
_RANKS = {"tie": "≈", "unclear": "?", "miss": "miss"}


@dataclass(frozen=True)
class TableCell:
    """The text at one position of a table."""

    number: str
    after: str = ""
    """The marks and remarks that follow the number."""
    entry: TableEntry | None = None
    attack: str = ""
    """In a leaderboard or a searched grid, the attack that `after` names in parentheses."""

    @property
    def bold(self) -> bool:
        return self.entry is not None and self.entry.rank == "best"


@dataclass(frozen=True)
class TableLayout:
    """A subtable as text, ready to be written in any format."""

    caption: str
    row_axes: tuple[str, ...]
    """The names of the row axes."""
    headers: list[tuple[str, ...]]
    """For each column, its label at each level."""
    body: list[tuple[tuple[str, ...], list[TableCell]]]
    """For each row, its labels and its table cells."""
    note: str
    remarks: Sequence[str] = ()
    """Lines that follow the note."""
    wraps: bool = False
    """Whether headers and the words after a number may take further lines, as on a printed page."""

    def spans(self) -> list[list[tuple[str, int]]]:
        """For each level of the header, its labels with the number of columns under each."""
        return [
            [
                (prefix[-1], len(list(columns)))
                for prefix, columns in groupby(header[:depth] for header in self.headers)
            ]
            for depth in range(1, len(self.headers[0]) + 1)
        ]

    @property
    def characters(self) -> int:
        """The approximate width of the table, in characters."""
        return self._side + sum(self._widths)

    @property
    def _side(self) -> int:
        return max(len("  ".join(labels)) for labels, _ in self.body)

    @property
    def _widths(self) -> list[int]:
        widths = []
        for at, header in enumerate(self.headers):
            column = [table_cells[at] for _, table_cells in self.body]
            if self.wraps:
                texts = [f"{table_cell.number} ?" for table_cell in column]
                texts += " ".join([*header, *(table_cell.after for table_cell in column)]).split()
            else:
                texts = [
                    header[-1],
                    *(table_cell.number + table_cell.after for table_cell in column),
                ]
            widths.append(2 + max(map(len, texts)))
        return widths

    def with_letters(self) -> "TableLayout":
        """Make the table narrower by replacing attack names with letters that the note explains."""
        columns = zip(*(table_cells for _, table_cells in self.body), strict=True)
        attacks = dict.fromkeys(
            table_cell.attack for column in columns for table_cell in column if table_cell.attack
        )
        letters = {
            attack: f"({ascii_lowercase[place % 26] * (1 + place // 26)})"
            for place, attack in enumerate(attacks)
        }
        if not letters:
            return self

        def shortened(table_cell: TableCell) -> TableCell:
            letter = letters.get(table_cell.attack, "")
            return replace(
                table_cell, after=table_cell.after.replace(f"({table_cell.attack})", letter)
            )

        body = [(labels, list(map(shortened, table_cells))) for labels, table_cells in self.body]
        key = "; ".join(f"{letter} {attack}" for attack, letter in letters.items())
        return replace(self, body=body, note=f"{self.note} {key}.")

    def pieces(self, rows: int) -> list["TableLayout"]:
        """Split the table evenly into pieces of at most this many rows.

        Rows with the same first label stay together where possible.
        """
        size = math.ceil(len(self.body) / math.ceil(len(self.body) / rows))
        bodies: list[list] = [[]]
        for _, lines in groupby(self.body, lambda line: line[0][0]):
            group = list(lines)
            for first in range(0, len(group), rows):
                more = group[first : first + rows]
                if len(bodies[-1]) >= size or len(bodies[-1]) + len(more) > rows:
                    bodies.append([])
                bodies[-1] += more
        return [replace(self, body=body) for body in bodies]

    def blocks(self, characters: int, together: bool = True) -> list["TableLayout"]:
        """Split the table into blocks of columns that are about this many characters wide.

        With `together`, the columns under one upper header stay in one block, however wide.
        """
        widths, room = self._widths, characters - self._side
        levels = self.spans()
        cuts, end = [0], 0
        for _, count in levels[max(0, len(levels) - 2) if together else -1]:
            if end > cuts[-1] and sum(widths[cuts[-1] : end + count]) > room:
                cuts.append(end)
            end += count
        return [
            replace(
                self,
                headers=self.headers[first:last],
                body=[(labels, table_cells[first:last]) for labels, table_cells in self.body],
            )
            for first, last in pairwise([*cuts, end])
        ]


def lay_out(subtable: Subtable, decimals: int | None = None) -> TableLayout:
    """Turn a subtable into text."""
    names = subtable.names
    seeds = max(len(entry.values) for entry in subtable.entries)
    table_cells = [
        [table_cell_of(entry, seeds, names, decimals) for entry in row] for row in subtable.matrix()
    ]
    accuracies = all(entry.metric.endswith("_accuracy") for entry in subtable.entries)
    headers = [
        tuple(map(partial(_header_label, names, accuracies), subtable.columns, key))
        or (METRICS[subtable.entries[0].metric].title,)
        for key in subtable.keys(subtable.columns)
    ]
    labels = (tuple(map(names.label, subtable.rows, key)) for key in subtable.keys(subtable.rows))
    body, row_axes = (
        list(zip(labels, table_cells, strict=True)),
        tuple(map(names.axis, subtable.rows)),
    )
    remarks = remarks_on(subtable.cells, (*subtable.rows, *subtable.columns), names)
    return TableLayout(subtable.caption, row_axes, headers, body, " ".join(subtable.notes), remarks)


def _header_label(names: Names, accuracies: bool, axis: str, label: str) -> str:
    """Return a column's label. If all metrics are `accuracies`, the word accuracy is left out."""
    if axis == "metric":
        metric = next(metric for metric in METRICS.values() if metric.label == label)
        if metric.unit != "%":
            return metric.title
        return label.removesuffix(" accuracy") if accuracies else label
    if label == ABSENT:
        return "dp=off" if axis.startswith("dp.") else ""
    return names.alone(axis, label)


def table_cell_of(
    entry: TableEntry | None, seeds: int, names: Names = IDS, decimals: int | None = None
) -> TableCell:
    """Format an entry. If it has fewer than `seeds` seeds, their number is shown."""
    if entry is None:
        return TableCell(ABSENT)
    marks = describe_marks(entry.cells)
    sign_of_remarks = REMARK_SIGN if entry.remarks else ""
    if entry.mean is None:
        statuses = {row.status for row in entry.cells}
        if statuses <= {"done", "diverged"} and not entry.mixed:
            return TableCell(
                "n/a", f"{sign_of_remarks} [{marks}]".lstrip() if marks else sign_of_remarks, entry
            )
        alone = len(statuses) == 1 and not entry.mixed
        return TableCell(statuses.pop() if alone else marks, sign_of_remarks, entry)
    number = number_of(entry, decimals)
    scale, digits = _scale_and_digits(entry, decimals)
    if entry.spread is not None and not _is_count(entry):
        number += f" ± {entry.spread * scale:.{digits}f}"
    if len(precisions(entry.cells)) > 1:
        marks += ", mixed precision" if marks else "mixed precision"
    remark = names.label("attack", entry.remark)
    after = [
        _RANKS.get(entry.rank, ""),
        sign_of_remarks,
        f"(n={len(entry.values)})" if entry.cells and len(entry.values) < seeds else "",
        "" if entry.unpoisoned is None else f"(unpoisoned {100 * entry.unpoisoned:.{digits}f})",
        f"({remark})" if remark else "",
        _tested(entry),
        f"[{marks}]" if marks else "",
    ]
    searched = any(row.searched_attack for row in entry.cells)
    attack = remark if searched or "measure" in entry.key else ""
    return TableCell(number, " ".join(filter(None, after)), entry, attack)


def _is_count(entry: TableEntry) -> bool:
    return entry.metric == "server_examples" and not entry.spread


def _scale_and_digits(entry: TableEntry, decimals: int | None) -> tuple[int, int]:
    if entry.source == "agreement":
        return 1, 2
    usual = 3 if METRICS[entry.metric].unit == "s" else 2
    digits = 0 if _is_count(entry) else usual if decimals is None else decimals
    return METRICS[entry.metric].scale, digits


def number_of(entry: TableEntry, decimals: int | None) -> str:
    """Format the mean of an entry that has one."""
    assert entry.mean is not None
    scale, digits = _scale_and_digits(entry, decimals)
    sign = "+" if entry.versus or entry.source == "difference" else ""
    return f"{'≥' if entry.is_lower_bound else ''}{entry.mean * scale:{sign}z.{digits}f}"


def _tested(entry: TableEntry) -> str:
    """Give the outcome of the entry's test, as in `(better, p=0.012)`."""
    if (test := entry.comparison) is None:
        return ""
    p = "p<0.001" if test.p < 0.001 else f"p={test.p:.3f}"
    pairs = f"{test.pairs} pairs" if test.pairs < len(entry.values) else ""
    return f"({', '.join(filter(None, (test.finding, p, pairs)))})"
