"""Grids of settings, and what overrides do to them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from fl.errors import InputError
from fl.settings.reading import plain

LIMIT = 100_000
"""The most cells that a study or a sweep may have."""

_LISTS = ("record", "plugins")
"""Settings whose one value is a list."""
_RIVALS = {"local_steps": "local_epochs", "local_epochs": "local_steps"}


@dataclass(frozen=True)
class Grid:
    settings: Mapping[str, Any]
    axes: Mapping[str, list[Any]]
    cells: Sequence[Mapping[str, Any]] = ({},)
    """Settings that belong together. Each is crossed with the axes."""

    @classmethod
    def of(
        cls,
        settings: Mapping[str, Any],
        axes: Mapping[str, Any],
        cells: Sequence[Mapping[str, Any]] = ({},),
    ) -> Self:
        """A lone value is an axis of one."""
        if both := [key for cell in cells for key in cell if key in axes]:
            raise InputError(f"'{both[0]}' is set both in 'cells' and in 'grid'. Keep one.")
        lists = {}
        for key, values in plain(axes).items():
            lists[key] = values if isinstance(values, list | tuple | range) else [values]
            if values is None or not lists[key]:
                raise InputError(f"The axis '{key}' has no values.")
        check_size(math.prod(len(values) for values in lists.values()))
        return cls(settings, {key: list(values) for key, values in lists.items()}, cells)

    @property
    def size(self) -> int:
        return len(self.cells) * math.prod(len(values) for values in self.axes.values())

    def overridden(self, overrides: Mapping[str, Any]) -> "Grid":
        """Each override replaces the setting or axis of its name. A list becomes an axis."""

        def stays(key: str) -> bool:
            replaced = (key, str(key).split(".")[0], _RIVALS.get(key))
            return not any(name in overrides for name in replaced)

        settings = {key: value for key, value in self.settings.items() if stays(key)}
        axes = {key: values for key, values in self.axes.items() if stays(key)}
        for key, value in overrides.items():
            is_axis = isinstance(value, list | tuple | range) and key not in _LISTS
            (axes if is_axis else settings)[key] = value
        cells = []
        for cell in self.cells:
            # A precision that stands beside a defense is that defense's, and leaves with it.
            gone = {"precision"} if "defense" in cell and "defense" in overrides else set()
            cells.append({key: v for key, v in cell.items() if stays(key) and key not in gone})
        return Grid.of(settings, axes, cells)

    def points(self) -> Iterator[dict[str, Any]]:
        """Each combination of the axes' values; the last axis varies fastest."""
        for cell, *values in product(self.cells, *self.axes.values()):
            yield {**cell, **dict(zip(self.axes, values, strict=True))}


def check_size(cells: int) -> None:
    if cells > LIMIT:
        raise InputError(f"The grid has {cells:,} cells, above the limit of {LIMIT:,}. Split it.")
