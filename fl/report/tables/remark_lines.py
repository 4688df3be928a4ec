"""The remarks of many cells as a short list, each line saying which cells it concerns."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fl.report.load.axes import Arrangement, grouped
from fl.report.load.rows import Row
from fl.report.tables.names import IDS, Names

REMARK_SIGN = "†"
_LINES = 8
"""If there are more remarks than this, those that differ only in their numbers share a line."""
_MAX_NAMED = 6
"""The most values or cells that a line names."""
_NUMBER = re.compile(r"(?<![A-Za-z_\d])\d+([.,]\d+)*(e[+-]?\d+)?")

Labels = Mapping[str, str]


class RemarkedCell(NamedTuple):
    """A finished cell with its remarks, which may be none."""

    labels: Labels
    """Its labels along axes that together identify it, the most informative axis first."""
    remarks: Sequence[str]


def remarks_on(cells: Sequence[Row], axes: Sequence[str], names: Names = IDS) -> list[str]:
    """Return the lines of remarks for a table or figure that shows these cells along these axes."""
    finished = [row for row in cells if row.result]
    if not any(row.remarks for row in finished):
        return []
    remarked = [
        RemarkedCell(labels, [_with_name(remark, row, names) for remark in row.remarks])
        for row, labels in _labels(finished, axes).items()
    ]
    return summarize_remarks(remarked, names)


def _with_name(remark: str, row: Row, names: Names) -> str:
    """Print the name of the cell's method in a remark that starts with the method's id."""
    first, space, rest = remark.partition(" ")
    roles = (role for role in ("attack", "defense") if first in row.axes[role].split("+"))
    return next((names.label(role, first) for role in roles), first) + space + rest


def _labels(cells: Sequence[Row], axes: Sequence[str]) -> dict[Row, Labels]:
    """Label each cell along these axes, and along as many more as tell the cells apart."""
    cells = list(dict.fromkeys(cells))
    declared = [axis for axis in axes if any(axis in row.axes for row in cells)]
    arrangement = Arrangement(cells, declared)
    telling = (*declared, *arrangement.extra, "seed")
    return {row: {axis: arrangement.label(row, axis) for axis in telling} for row in cells}


def describer(
    cells: Sequence[Row], axes: Sequence[str], names: Names
) -> Callable[[Sequence[Row]], str]:
    """Return a function that describes some of these cells in a few words."""
    labels = _labels(cells, axes)
    return lambda some: _which(
        [labels[row] for row in dict.fromkeys(some)], [*labels.values()], names
    )


def summarize_remarks(cells: Sequence[RemarkedCell], names: Names = IDS) -> list[str]:
    """Return a line for each remark, or for each kind of remark if there are many."""
    remarks = list(dict.fromkeys(remark for cell in cells for remark in cell.remarks))
    few = len(remarks) <= _LINES
    lines, every = [], [cell.labels for cell in cells]
    for alike in grouped(remarks, lambda text: text if few else _NUMBER.sub("0", text)).values():
        concerned = [cell.labels for cell in cells if not set(cell.remarks).isdisjoint(alike)]
        line = f"{REMARK_SIGN} Remark on {_which(concerned, every, names)}: {alike[0]}"
        if len(alike) > 1:
            line += f" (And {len(alike) - 1} more like it, with other numbers.)"
        lines.append("".join(char if char.isprintable() else " " for char in line))
    return lines


def _which(concerned: Sequence[Labels], cells: Sequence[Labels], names: Names) -> str:
    """Describe the concerned cells by as few axes as tell them from the other cells."""
    if len(concerned) == len(cells):
        return "all cells"
    axes = list(cells[0])
    for axis in axes[::-1]:
        fewer = [other for other in axes if other != axis]
        keys = set(_keys(concerned, fewer))
        if sum(key in keys for key in _keys(cells, fewer)) == len(concerned):
            axes = fewer
    chosen = {axis: dict.fromkeys(cell[axis] for cell in concerned) for axis in axes}
    crossed = [cell for cell in cells if all(cell[a] in chosen[a] for a in axes)]
    if len(crossed) == len(concerned):
        return ", ".join(_along(axis, list(chosen[axis]), cells, names) for axis in axes)
    captions = (names.caption(axes, key) for key in _keys(concerned, axes))
    return "; ".join(_first(list(dict.fromkeys(captions))))


def _along(axis: str, chosen: Sequence[str], cells: Sequence[Labels], names: Names) -> str:
    """Name the chosen labels of an axis, or the labels not chosen if that is much shorter."""
    every = dict.fromkeys(cell[axis] for cell in cells)
    others = [
        label if label == "none" else names.label(axis, label)
        for label in every
        if label not in chosen
    ]
    if 0 < 2 * len(others) < len(chosen):
        return f"any {names.axis(axis).lower()} but {' or '.join(_first(others))}"
    return " or ".join(_first([names.alone(axis, label) for label in chosen]))


def _first(names: list[str]) -> list[str]:
    return (
        names
        if len(names) <= _MAX_NAMED
        else [*names[:_MAX_NAMED], f"{len(names) - _MAX_NAMED} more"]
    )


def _keys(cells: Sequence[Labels], axes: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(cell[axis] for axis in axes) for cell in cells]
