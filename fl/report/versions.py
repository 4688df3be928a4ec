"""The last guard: results from different versions of one data set or method are never mixed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fl.settings.schema import affecting


class Source(NamedTuple):
    """Something that a result was made from, and that has versions."""

    name: str
    """As a note says it."""
    read_as: tuple = ()
    """The settings that choose the data and say how it is read. Its digest depends on them."""


def versions_of(fingerprint: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[Source, str]:
    """What a result was made from, given its fingerprint and its flat settings."""
    found = versions_of(fingerprint["parent"], settings) if fingerprint["parent"] else {}
    found = {Source(f"the pretraining's {s.name}", s.read_as): v for s, v in found.items()}
    for key, version in fingerprint["methods"].items():
        found[Source(key.replace(":", " "))] = version
    for name, digest in fingerprint["data"].items():
        chosen_by = ("init_from",) if name == "init_from" else ("dataset", *affecting("reading"))
        if digest is not None:
            found[Source(f"data {name}", tuple(map(settings.get, chosen_by)))] = digest
    return found


def disputed(cells: Iterable[Mapping[Source, str]]) -> list[Source]:
    """The sources of which these cells do not all have the same version."""
    seen = defaultdict(set)
    for versions in cells:
        for source, version in versions.items():
            seen[source].add(version)
    return [source for source, versions in seen.items() if len(versions) > 1]


def listed(sources: Iterable[Source]) -> str:
    return ", ".join(dict.fromkeys(source.name for source in sources))
