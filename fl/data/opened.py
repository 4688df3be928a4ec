"""Record which files a plugin's data loader opens.

`fl status` can then notice that one of them has changed without running the loader.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

READ_BY: dict[str, set[Path]] = {}
"""The files that each data set has opened in this process. Those opened by C code are missed."""
_watching: list[set[Path]] = []


@contextmanager
def noting_reads(name: str) -> Iterator[None]:
    _listen()
    _watching.append(READ_BY.setdefault(name, set()))
    try:
        yield
    finally:
        _watching.pop()


@cache
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if _watching and event == "open" and not isinstance(arguments[0], int):
        path = Path(os.fsdecode(arguments[0])).absolute()
        reads = arguments[2] & os.O_ACCMODE == os.O_RDONLY
        if reads and path.suffix not in (".py", ".pyc") and not path.is_relative_to(sys.prefix):
            _watching[-1].add(path)
