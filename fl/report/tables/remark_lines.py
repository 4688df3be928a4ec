"""The remarks of many cells as a short list, each line saying which cells it concerns."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fl.report.load.axes import Arrangement, grouped, named
from fl.report.load.rows import Row

REMARK_SIGN = "†"
_LINES = 8
"""If there are more remarks than this, those that differ only in their numbers share a line."""
_MAX_NAMED = 6
"""The most values or cells that a line names."""
_NUMBER = re.compile(r"(?<![A-Za-z_\d])\d+([.,]\d+)*(e[+-]?\d+)?")


class RemarkedCell(NamedTuple):
    """A finished cell with its remarks, which may be none."""

    labels: Mapping[str, str]
    """Its labels along axes that together identify it, the most informative axis first."""
    remarks: Sequence[str]


def remarks_on(cells: Sequence[Row], axes: Sequence[str]) -> list[str]:
    """Return the lines of remarks for a table or figure that shows these cells along these axes."""
    finished = [row for row in dict.fromkeys(cells) if row.result]
    if not any(row.remarks for row in finished):
        return []
    declared = [axis for axis in axes if any(axis in row.axes for row in finished)]
    arrangement = Arrangement(finished, declared)
    telling = (*declared, *arrangement.extra, "seed")
    return summarize_remarks(
        [
            RemarkedCell({axis: arrangement.label(row, axis) for axis in telling}, row.remarks)
            for row in finished
        ]
    )


def summarize_remarks(cells: Sequence[RemarkedCell]) -> list[str]:
    """Return a line for each remark, or for each kind of remark if there are many."""
    remarks = list(dict.fromkeys(remark for cell in cells for remark in cell.remarks))
    few = len(remarks) <= _LINES
    lines = []
    for alike in grouped(remarks, lambda text: text if few else _NUMBER.sub("0", text)).values():
        concerned = [cell for cell in cells if not set(cell.remarks).isdisjoint(alike)]
        line = f"{REMARK_SIGN} Remark on {_which(concerned, cells)}: {alike[0]}"
        if len(alike) > 1:
            line += f" (And {len(alike) - 1} more like it, with other numbers.)"
        lines.append("".join(char if char.isprintable() else " " for char in line))
    return lines


def _which(concerned: Sequence[RemarkedCell], cells: Sequence[RemarkedCell]) -> str:
    """Describe the concerned cells by as few axes as tell them from the other cells."""
    if len(concerned) == len(cells):
        return "all cells"
    axes = list(cells[0].labels)
    for axis in axes[::-1]:
        fewer = [other for other in axes if other != axis]
        keys = set(_keys(concerned, fewer))
        if sum(key in keys for key in _keys(cells, fewer)) == len(concerned):
            axes = fewer
    chosen = {axis: dict.fromkeys(cell.labels[axis] for cell in concerned) for axis in axes}
    crossed = [cell for cell in cells if all(cell.labels[a] in chosen[a] for a in axes)]
    if len(crossed) == len(concerned):
        return ", ".join(_along(axis, list(chosen[axis]), cells) for axis in axes)
    names = (", ".join(map(named, axes, key)) for key in _keys(concerned, axes))
    return "; ".join(_first(list(dict.fromkeys(names))))


def _along(axis: str, chosen: Sequence[str], cells: Sequence[RemarkedCell]) -> str:
    """Name the chosen labels of an axis, or the labels not chosen if that is much shorter."""
    every = dict.fromkeys(cell.labels[axis] for cell in cells)
    others = [label for label in every if label not in chosen]
    if 0 < 2 * len(others) < len(chosen):
        return f"any {axis} but {' or '.join(_first(others))}"
    return " or ".join(_first([named(axis, label) for label in chosen]))


def _first(names: list[str]) -> list[str]:
    return (
        names
        if len(names) <= _MAX_NAMED
        else [*names[:_MAX_NAMED], f"{len(names) - _MAX_NAMED} more"]
    )


def _keys(cells: Sequence[RemarkedCell], axes: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(cell.labels[axis] for axis in axes) for cell in cells]
