"""Tables as Markdown, padded so that they read well in a terminal too."""

import re
from collections.abc import Sequence

from fl.report.tables.layout import EMPTY, TableCell, TableLayout

_ACTIVE = re.compile(r"[\\`*|<>&~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")
"""Matches what Markdown would read as markup.

An underscore inside a word needs no escaping, and neither does a bracket that is not part of a
link.
"""


def escape(text: str) -> str:
    """Escape text so that Markdown shows it as it is, on one line."""
    return _ACTIVE.sub(lambda match: "\\" + match[0], " ".join(text.split()))


def to_markdown(title: str, layouts: Sequence[TableLayout]) -> str:
    """Write a table: its title, then each subtable with its caption, note and remarks."""
    blocks = [f"## {escape(title)}"]
    for layout in layouts:
        blocks += [f"### {escape(layout.caption)}"] if layout.caption else []
        blocks += [_table(layout), escape(layout.note)]
        if layout.remarks:
            blocks.append("\n".join(f"- {escape(line)}" for line in layout.remarks))
    return "\n\n".join(blocks if layouts else [*blocks, EMPTY]) + "\n"


def _table(layout: TableLayout) -> str:
    headers = [" / ".join(filter(None, header)) for header in layout.headers]
    lines = [[escape(label) for label in (*layout.row_axes, *headers)]]
    lines += [
        [*map(escape, labels), *map(_table_cell, table_cells)]
        for labels, table_cells in layout.body
    ]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    left = len(layout.row_axes)
    lines.insert(1, ["-" * (w - 1) + ("-" if i < left else ":") for i, w in enumerate(widths)])
    padded = [
        [
            text.ljust(widths[i]) if i < left else text.rjust(widths[i])
            for i, text in enumerate(line)
        ]
        for line in lines
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def _table_cell(table_cell: TableCell) -> str:
    number = f"**{table_cell.number}**" if table_cell.bold else table_cell.number
    return f"{number} {escape(table_cell.after)}".rstrip()
