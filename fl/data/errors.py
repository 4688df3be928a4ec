"""Errors about data, and helpers that word their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from fl.errors import InputError

MAX_BYTES = 4 * 2**30
"""The most memory that a data set's arrays may take."""

_MOST_SHOWN = 25


class DataAbsent(InputError):
    """The data is not on this machine."""

    @classmethod
    def named(cls, name: str, data_dir: Path) -> Self:
        return cls(
            f"The data set {name} is missing: there is no {data_dir / name}.npz. Check data_dir, "
            "or let the workflow or `fl run` download it on a machine that is online."
        )


class Problems:
    """Collects the problems of a file, so that one error reports them all with their cures."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, cause: str) -> None:
        self._found.append(cause)

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record an InputError that the block raises, and continue after the block."""
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def raise_if_any(self) -> None:
        if len(self._found) == 1:
            raise InputError(self._found[0])
        if self._found:
            lines = [f"It has {len(self._found)} faults:", *self._found[:_MOST_SHOWN]]
            if len(self._found) > _MOST_SHOWN:
                lines.append(f"and {len(self._found) - _MOST_SHOWN} more.")
            raise InputError("\n- ".join(lines))


def check_size(size: int, source: object, remedy: str = "Use a subset.") -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} needs {size / 2**30:.1f} GiB of memory; the limit is "
            f"{MAX_BYTES / 2**30:g} GiB. {remedy}"
        )


def quoted(text: str) -> str:
    """Quote a user's text for a message, on one line and at most 60 characters long."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(items: Iterable[str], most: int = 5) -> str:
    """Join items as `a, b and c`. Of a long list, give the first few and count the others."""
    shown = list(items)
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def names(items: Iterable[str]) -> str:
    return listed(map(quoted, items))
