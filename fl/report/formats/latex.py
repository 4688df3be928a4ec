"""Tables and figures as LaTeX floats, for a document that loads booktabs and graphicx."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from fl.report.formats.latex_text import escape, font_advice
from fl.report.tables.layout import EMPTY, TableCell, TableLayout
from fl.report.tables.remark_lines import REMARK_SIGN

COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
"""The widths of a column and of the text in a paper of two columns."""
_FIGURE_HEADER = r"% Written by fl report. Needs \usepackage{graphicx}"
_FONT_WARNING = (
    r"\ifdefined\Umathchar\else\PackageWarning{gauntlet}{Some characters print as [?]. They need "
    r"xelatex or lualatex, and fontspec with a font that has them}\fi"
)
_TALL_INCHES = 7
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LINE = {"column": 60, "page": 120}
"""For each width, how many characters a table's row may have and stay legible when shrunk."""
_SHRUNK = 0.87
"""The font size of a table shrunk that far, and of notes, relative to the normal size."""
_SQUEEZE = 1.3
"""A table that is too wide by at most this factor is shrunk further instead of being split."""
_PAGE = 50
"""The number of lines that one float may have."""
_ROWS = 36
"""The number of rows that fit on a page together with a caption and notes."""
_FEW, _FLOATS = 3, 12
"""LaTeX fails when too many floats are waiting for a page.

So a file with more than `_FEW` floats starts a new page after every `_FLOATS`, and at its end.
"""


def to_latex(
    title: str, layouts: Sequence[TableLayout], label: str = "", width: str | None = None
) -> str:
    """Write a table as one or more floats, labelled `tab:LABEL`, `tab:LABEL-2` and so on."""
    if width is None:
        width = "column" if all(one.characters <= _LINE["column"] for one in layouts) else "page"
    floats: list[list[TableLayout]] = []
    postponed: dict[str, None] = {}
    for layout in layouts:
        for block in _cut(layout, _LINE[width]):
            if len(block.remarks) > 1 and _lines([block], _LINE[width]) > _PAGE:
                postponed |= dict.fromkeys(block.remarks)
                block = replace(block, remarks=[f"{REMARK_SIGN} The remarks follow this table."])
            if not floats or _lines([*floats[-1], block], _LINE[width]) > _PAGE:
                floats.append([])
            floats[-1].append(block)
    tables = [_table(title, label, blocks, width) for blocks in floats[:1]]
    for number, blocks in enumerate(floats[1:], 2):
        own = f"{label}-{number}" if label else ""
        tables.append(_table(f"{title}, continued", own, blocks, width))
    if postponed:
        tables.append(_float(f"{title}: remarks", "", [*map(_footnote, postponed)], width))
    if len(tables) > _FEW:
        for last in {*range(_FLOATS, len(tables), _FLOATS), len(tables)}:
            tables[last - 1] += "\n\\clearpage"
    tables = tables or [f"{escape(title)}: {EMPTY}"]
    return _file(r"% Needs \usepackage{booktabs,graphicx}", "\n" + "\n\n".join(tables))


def _file(header: str, body: str) -> str:
    return "\n".join([header, *([_FONT_WARNING] if font_advice(body) else []), body, ""])


def _cut(layout: TableLayout, characters: int) -> list[TableLayout]:
    """Split a table into blocks that each fit on a page that is this many characters wide."""
    if layout.characters > characters:
        layout = layout.with_letters()
    if 1 < (excess := layout.characters / characters) <= _SQUEEZE:
        return layout.pieces(int(_ROWS * excess))
    return [block for piece in layout.pieces(_ROWS) for block in _even_blocks(piece, characters)]


def _even_blocks(layout: TableLayout, characters: int) -> list[TableLayout]:
    """Split a table's columns into as few blocks as the width allows, of about equal width."""
    count = len(layout.blocks(characters))
    cuts = (layout.blocks(narrower) for narrower in range(characters // 2, characters + 1, 5))
    return next(blocks for blocks in cuts if len(blocks) == count)


def figure_float(
    file: str, caption: str, label: str, inches: tuple[float, float], remarks: Sequence[str]
) -> str:
    """Write a float that shows a figure at the size at which it was drawn, or smaller to fit."""
    kind = "figure" if inches[0] <= COLUMN_INCHES else "figure*"
    option = r"[height=0.75\textheight]" if inches[1] > _TALL_INCHES else ""
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\centering",
        rf"{_FITTED}{{\includegraphics{option}{beside(file)}}}",
        rf"\caption{{{escape(caption)}}}{_label('fig', label)}",
        *map(_footnote, remarks),
        rf"\end{{{kind}}}",
    ]
    return _file(_FIGURE_HEADER, "\n".join(lines))


def beside(file: str) -> str:
    """Return the argument that names a file in the folder of the .tex file that LaTeX is reading.

    With `\\graphicspath` alone, two studies' figures of one name would both get the first picture.
    """
    return rf"{{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi {file}}}"


def _footnote(line: str) -> str:
    return rf"{{\footnotesize\raggedright {escape(line)}\par}}"


def _label(kind: str, label: str) -> str:
    safe = re.sub("[^A-Za-z0-9_.:-]", "-", label)
    return rf"\label{{{kind}:{safe}}}" if label else ""


def _footers(blocks: Sequence[TableLayout]) -> list[list[str]]:
    """Return the lines under each block. A line that all blocks share comes once, at the end."""
    own = [[block.note, *block.remarks] for block in blocks]
    common = [line for line in own[0] if all(line in lines for lines in own)]
    footers = [[line for line in lines if line not in common] for lines in own]
    return [*footers[:-1], footers[-1] + common]


def _lines(blocks: Sequence[TableLayout], characters: int) -> int:
    """Estimate how many lines the blocks take together, with their notes."""
    notes = sum(1 + len(line) // characters for footer in _footers(blocks) for line in footer)
    sizes = (min(1, _SHRUNK * characters / block.characters) for block in blocks)
    rows = (
        3 + size * (len(block.headers[0]) + len(block.body))
        for size, block in zip(sizes, blocks, strict=True)
    )
    return math.ceil(_SHRUNK * notes + sum(rows))


def _table(title: str, label: str, blocks: Sequence[TableLayout], width: str) -> str:
    alike = len({block.caption for block in blocks}) == 1
    caption = f"{title}: {blocks[0].caption}" if alike and blocks[0].caption else title
    lines = []
    for block, footer in zip(blocks, _footers(blocks), strict=True):
        lines.append(r"\medskip")
        if block.caption and not alike:
            lines.append(rf"\emph{{{escape(block.caption)}}}\par\smallskip")
        lines += _tabular(block)
        lines += map(_footnote, footer)
    return _float(caption, label, lines, width)


def _float(caption: str, label: str, content: Sequence[str], width: str) -> str:
    kind, place = ("table", "htbp") if width == "column" else ("table*", "tp")
    lines = [
        rf"\begin{{{kind}}}[{place}]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(caption)}}}{_label('tab', label)}",
        *content,
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines)


def _tabular(layout: TableLayout) -> list[str]:
    return [
        _FITTED + "{%",
        rf"\begin{{tabular}}{{{'l' * len(layout.row_axes)}{'r' * len(layout.headers)}}}",
        r"\toprule",
        *_header(layout),
        r"\midrule",
        *(
            _line([*map(escape, labels), *map(_table_cell, table_cells)])
            for labels, table_cells in layout.body
        ),
        r"\bottomrule",
        r"\end{tabular}}\par\smallskip",
    ]


def _header(layout: TableLayout) -> list[str]:
    *upper, lowest = layout.spans()
    lines = []
    for level in upper:
        spans = [rf"\multicolumn{{{width}}}{{c}}{{{escape(label)}}}" for label, width in level]
        lines.append(_line([""] * len(layout.row_axes) + spans))
        start, rules = len(layout.row_axes) + 1, ""
        for _, width in level:
            rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}"
            start += width
        lines.append(rules)
    labels = [label for label, width in lowest for _ in range(width)]
    return [*lines, _line([escape(label) for label in (*layout.row_axes, *labels)])]


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _table_cell(table_cell: TableCell) -> str:
    number = (
        f"$-${escape(table_cell.number[1:])}"
        if table_cell.number.startswith("-")
        else escape(table_cell.number)
    )
    number = rf"\textbf{{{number}}}" if table_cell.bold else number
    return f"{number} {escape(table_cell.after)}".rstrip()
