"""Reading `extra`, the further sbatch options of the `slurm` section."""

import shlex
from collections.abc import Iterable

Options = dict[str, str | bool]
"""sbatch's long options without their dashes. True stands for one that takes no value."""

_LONG = {
    "A": "account",
    "a": "array",
    "b": "begin",
    "C": "constraint",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "G": "gpus",
    "J": "job-name",
    "L": "licenses",
    "M": "clusters",
    "N": "nodes",
    "n": "ntasks",
    "o": "output",
    "p": "partition",
    "q": "qos",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_RESERVED = {
    **dict.fromkeys(("output", "error", "open-mode"), "a failure's cause is read from its log"),
    **dict.fromkeys(("array", "wrap", "chdir"), "it would change what a job runs"),
    **dict.fromkeys(("wait", "test-only", "quiet"), "a job's id has to come back at once"),
    "signal": "a signal before the time limit makes the cell save",
}


def read_extra(entries: Iterable[str]) -> Options:
    """Each entry is split as a shell would, but nothing in it is run or expanded."""
    options: Options = {}
    awaiting = None
    for word in (word for entry in entries for word in _split(entry)):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
        elif word.startswith("-") and word[1:2] in _LONG:
            name, equals, value = _LONG[word[1]], word[2:], word[2:]
        elif awaiting and not word.startswith("-"):
            name, equals, value = awaiting, "=", word
        else:
            raise ValueError(f"extra: write '{word}' as a long option, such as --exclude=node1.")
        if name in _RESERVED:
            raise ValueError(f"extra cannot hold --{name}, since {_RESERVED[name]}.")
        options[name] = value if equals else True
        awaiting = None if equals else name
    return options


def _split(entry: str) -> list[str]:
    try:
        return shlex.split(entry)
    except ValueError as error:
        raise ValueError(f"extra: cannot read '{entry}': {error}.") from None
