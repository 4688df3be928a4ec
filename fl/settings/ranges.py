"""The values that tuning may give a parameter. They stand beside it, in its `Annotated` type."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, get_args

from pydantic import BaseModel

from fl.errors import InputError


@dataclass(frozen=True)
class Range:
    """The interval from which tuning draws a number, as in `Annotated[float, fl.Range(0, 1)]`.

    A parameter of type `int` gets whole numbers. Other numbers have three significant digits.

    Args:
        low: The smallest value.
        high: The largest value.
        log: Draw the logarithm uniformly. This suits a range that spans powers of ten.
        relative: `low` and `high` are factors on the value that the parameter has in the cell.
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    relative: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"A Range needs low < high, not {self.low} and {self.high}.")
        if self.log and self.low <= 0:
            raise InputError(f"A Range with log=True must start above 0, not at {self.low}.")

    def around(self, value: Any) -> "Range":
        """Return the range itself or, if it is relative, what it means for this value."""
        if not self.relative:
            return self
        if not isinstance(value, int | float) or value <= 0:
            raise InputError(f"A relative Range needs a default above 0, not {value!r}.")
        return replace(self, low=self.low * value, high=self.high * value, relative=False)

    def at(self, position: float, whole: bool) -> float:
        """Return the value at a position between 0 and 1."""
        low, high = self.low, self.high
        if whole:  # Each whole number k stands for the interval from k to k + 1.
            low, high = math.ceil(low), math.floor(high) + 1
        value = low * (high / low) ** position if self.log else low + (high - low) * position
        return math.floor(value) if whole else min(max(float(f"{value:.3g}"), low), high)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}{', log' if self.log else ''}"


class Choice:
    """The values among which tuning draws, as in `Annotated[str, fl.Choice("head", "all")]`.

    Args:
        *values: Two or more numbers, words or truth values. All are equally likely.
    """

    def __init__(self, *values: float | str | bool | None) -> None:
        if len(values) < 2:
            raise InputError("A Choice needs two or more values, as in fl.Choice(1, 2).")
        self.values = values

    def around(self, value: Any) -> "Choice":
        return self

    def at(self, position: float, whole: bool) -> Any:
        return self.values[int(position * len(self.values))]

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))


def ranges_of(method: type[BaseModel]) -> dict[str, Range | Choice]:
    """Return the range of each of the method's parameters that has one."""
    return {
        name: part
        for name, field in method.model_fields.items()
        for part in (*_parts(field.annotation), *field.metadata)
        if isinstance(part, Range | Choice)
    }


def is_whole(annotation: Any) -> bool:
    """Whether the numbers that a type allows are all whole."""
    parts = list(_parts(annotation))
    return int in parts and float not in parts


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield a type and all that is nested in it, such as the members of a union."""
    yield annotation
    for part in get_args(annotation):
        yield from _parts(part)
