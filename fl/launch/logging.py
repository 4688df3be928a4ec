"""Messages for the user, from any thread."""

import sys
from contextlib import suppress


def log(text: str) -> None:
    with suppress(OSError):  # A closed terminal or a full disk must not stop the training.
        print(text + "\n", end="", file=sys.stderr, flush=True)
