"""Changed copies of frozen dataclasses. A round with a searching attack makes hundreds."""

from typing import Any, TypeVar

Record = TypeVar("Record")


def changed(record: Record, **changes: Any) -> Record:
    """Like `dataclasses.replace`, but several times faster, since it does not call `__init__`."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **changes)
    if len(vars(copy)) != len(vars(record)):
        raise TypeError(f"{type(record).__name__} lacks one of the fields {', '.join(changes)}")
    return copy
