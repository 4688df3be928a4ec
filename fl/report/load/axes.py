"""Selecting rows and grouping them along axes, so that only seeds are ever averaged.

An axis is a setting, such as `beta`, or a method's parameter, such as `defense.drop`. A row's label
along an axis is its value there, as text.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from fl.report.load.rows import GROUPS, ROLES, Row
from fl.settings.values import spelling

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

ABSENT = "–"
_CONTEXT = ("per_round", "malicious", "preset", "protocol", "dataset", "model", "knowledge")
"""The settings on which the defaults of a method's parameters depend."""
_WITH_PARAMETERS = (*ROLES, *GROUPS)
_FIRST = ("dataset", "model", "beta", "malicious", "attack", "defense")
"""The settings that are tried first, in this order, to explain why two cells differ."""


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def text(value: Any) -> str:
    """Return a setting's value as a label."""
    if value is None:
        return ABSENT
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def named(axis: str, label: str) -> str:
    """Return a label that is clear without a heading: `lie` stays, but 0.2 becomes `beta=0.2`."""
    if axis in ("attack", "defense", "dataset", "backdoor", "metric", "measure", "source"):
        return label
    return f"{axis.partition('.')[2] or axis}={label}"


def setting_of(axis: str) -> str:
    """Return the setting that an axis belongs to: `defense` for `defense` and `defense.drop`."""
    return axis.partition(".")[0]


def comparable(value: Any) -> Any:
    """Normalise a value, so that `10%` equals 0.1 and `MinMax` equals `min_max`."""
    if not isinstance(value, str):
        return value
    try:
        return round(float(value[:-1]) / 100, 12) if value.endswith("%") else float(value)
    except ValueError:
        return spelling(value)


def select(rows: Sequence[Row], grids: Sequence[str], wanted: Mapping[str, Sequence]) -> list[Row]:
    """Return the rows that are in one of these grids and have a wanted value on every axis.

    If `grids` is empty, the rows of all grids are considered.
    """
    chosen = [row for row in rows if not grids or set(grids).intersection(row.grids)]
    for axis, values in wanted.items():
        accepted = {comparable(value) for value in values}
        seen = {row.axes.get(axis) for row in chosen}
        matching = {value for value in seen if comparable(value) in accepted}
        chosen = [row for row in chosen if row.axes.get(axis) in matching]
    return chosen


def varying(groups: Iterable[Sequence[Row]], axes: Iterable[str]) -> list[str]:
    """Return the axes that take more than one value within some group."""
    several = [group for group in groups if len(group) > 1]
    return [
        axis
        for axis in axes
        if any(len({row.axes.get(axis) for row in group}) > 1 for group in several)
    ]


class Arrangement:
    """The labels of some rows along the axes that a table or figure declares.

    The rows may also differ in settings that were not declared. `extra` lists the further axes that
    are needed to separate them. Rows with equal labels along the declared and the extra axes differ
    only in their seed.
    """

    def __init__(self, rows: Sequence[Row], declared: Sequence[str]) -> None:
        self.rows = rows
        present = dict.fromkeys(axis for row in rows for axis in row.axes)
        self._varying = varying([rows], present)
        self._methods = {role: self._method_labels(role, declared) for role in _WITH_PARAMETERS}
        self._ranks: dict[str, dict[str, int]] = {}
        self._plain = [
            axis
            for axis in dict.fromkeys((*_FIRST, *present))
            if axis not in ("seed", "backdoor") and "." not in axis
            if axis in self._varying or axis in _WITH_PARAMETERS
        ]
        self.extra: list[str] = []
        groups = list(self.groups(declared).values())
        for axis in self._plain:
            parted = [
                part
                for group in groups
                for part in grouped(group, lambda row: self.label(row, axis)).values()  # noqa: B023
            ]
            if len(parted) > len(groups):
                self.extra.append(axis)
                groups = parted

    def _method_labels(self, role: str, declared: Sequence[str]) -> dict[tuple, str]:
        """Label each row's method by its name and the parameters that tell its variants apart.

        A parameter is left out if it differs only because another setting does, as the default of
        `f` depends on `malicious`. The keys are `(row.id, row.grids)`.
        """
        parameters = [a for a in self._varying if a.startswith(f"{role}.") and a not in declared]
        fixed = [*_CONTEXT, *(axis for axis in declared if axis.startswith(f"{role}."))]
        labels = {}
        nameless = "off" if role == "dp" else ABSENT
        for name, rows in grouped(self.rows, lambda row: row.axes[role]).items():
            contexts = grouped(rows, lambda row: tuple(map(row.axes.get, fixed)))
            shown = varying(contexts.values(), parameters)
            for row in rows:
                given = [axis for axis in shown if row.axes.get(axis) is not None]
                values = ", ".join(f"{a[len(role) + 1 :]}={text(row.axes[a])}" for a in given)
                labels[row.id, row.grids] = f"{name}({values})" if given else name or nameless
        return labels

    def label(self, row: Row, axis: str) -> str:
        if axis in self._methods:
            return self._methods[axis][row.id, row.grids]
        return text(row.axes.get(axis))

    def groups(self, axes: Sequence[str]) -> dict[tuple[str, ...], list[Row]]:
        """Group the rows by their labels along these axes, in the order in which they are shown."""
        groups = grouped(self.rows, lambda row: tuple(self.label(row, axis) for axis in axes))
        return {key: groups[key] for key in self.ordered(axes, groups)}

    def ordered(self, axes: Sequence[str], keys: Iterable[tuple]) -> list[tuple[str, ...]]:
        """Sort tuples of labels: numbers in rising order, and names in the study's order.

        A label that no cell has, such as `worst case`, comes last.
        """
        ranks = [self._rank(axis) for axis in axes]
        return sorted(
            dict.fromkeys(keys),
            key=lambda key: [r.get(label, len(r)) for r, label in zip(ranks, key, strict=True)],
        )

    def _rank(self, axis: str) -> dict[str, int]:
        if axis not in self._ranks:
            values = {self.label(row, axis): row.axes.get(axis) for row in self.rows}
            first = list(dict.fromkeys(values.values()))

            def place(label: str) -> tuple[int, float]:
                value = values[label]
                return (0, value) if isinstance(value, int | float) else (1, first.index(value))

            self._ranks[axis] = {label: i for i, label in enumerate(sorted(values, key=place))}
        return self._ranks[axis]

    def hidden_differences(
        self, rows: Sequence[Row], stated: Sequence[str], printed: Callable[[str, str], str]
    ) -> dict[str, list[str]]:
        """Find the settings in which these rows differ, although no stated axis or label shows it.

        Returns the values of each such setting. `printed(role, label)` gives a method's name.
        """
        silent = [axis for axis in self._plain if axis not in (*stated, "watch", "record")]
        if any(row.searched_attack for row in rows):
            # Beside a searched grid, a cell with no attack is given `malicious: 0`.
            silent = [axis for axis in silent if axis not in ("attack", "malicious")]
        found = {axis: [self.label(row, axis) for row in rows] for axis in silent}
        for role in found.keys() & ROLES:
            found[role] = [printed(role, label) for label in found[role]]
        if "beta" in found and "partition" in stated:
            found["beta"] = [text(b) for row in rows if not isinstance(b := row.axes["beta"], str)]
        if "dp" in found and any(axis.startswith("dp.") for axis in stated):
            found["dp"] = [self.label(row, "dp") for row in rows if row.axes["dp"]]
        for role in ("attack", "defense", *GROUPS):
            parameters = [a for a in self._varying if a.startswith(f"{role}.") and a not in stated]
            for label, group in grouped(rows, partial(self.label, axis=role)).items():
                for axis in parameters:
                    name = f"{axis[len(role) + 1 :]} of {printed(role, label)}"
                    found[name] = [text(row.axes.get(axis)) for row in group]
        return {k: list(dict.fromkeys(v)) for k, v in found.items() if len(set(v)) > 1}
