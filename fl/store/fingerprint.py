"""A fingerprint says what a result was made from, and so whether it is still current."""

from collections.abc import Iterator
from typing import Any, NotRequired

from typing_extensions import TypedDict

from fl.settings.plugins import by_code

DISPUTED = "disputed"
"""Stands for the digest of an absent file if stored results came from several versions of it."""


class Fingerprint(TypedDict):
    settings: str
    methods: dict[str, str]
    """Versions by `role:name`. A plugin's version includes a digest of its code."""
    data: dict[str, str | None]
    """Digests of content by data set; None where the data is absent."""
    parent: "Fingerprint | None"
    inputs: NotRequired[dict[str, str | None]]
    """Digests of the modules that its plugins import, and of the weights that its model loads."""
    faults: NotRequired[list[str]]
    """Why what an earlier release stored is wrong. It is added on reading."""
    files: NotRequired[dict[str, str]]
    """The locations of the user's own files, by their keys in `methods`, `data` or `inputs`."""
    implied: NotRequired[dict[str, Any]]
    """The defaults that followed from the user's data, for when that is absent."""
    code: NotRequired[dict[str, str]]
    """For versions in `methods` that have the digest of a plugin's text, that of its code."""


def lineage(fingerprint: Fingerprint | None) -> Iterator[Fingerprint]:
    """Yield the fingerprint, then that of its pretraining, and so on."""
    while fingerprint:
        yield fingerprint
        fingerprint = fingerprint["parent"]


def same_version(stored: Fingerprint, current: Fingerprint, key: str) -> bool:
    old, new = stored["methods"].get(key, ""), current["methods"].get(key, "")
    return old == new or by_code(stored.get("code", {}).get(old, old)) == by_code(new)


def differences(stored: Fingerprint, current: Fingerprint) -> list[str]:
    """List the reasons why a result with the `stored` fingerprint is stale, if there are any."""
    if stored["settings"] != current["settings"]:
        return ["other settings"]
    reasons = [
        f"{name} changed"
        for name in sorted(stored["methods"].keys() | current["methods"].keys())
        if not same_version(stored, current, name)
    ]
    reasons += stored.get("faults", ())
    for name, digest in current.get("inputs", {}).items():
        if digest and stored.get("inputs", {}).get(name) not in (None, digest):
            reasons.append(f"{name} changed")
    for name, digest in current["data"].items():
        was, now = (one.get("files", {}).get(name) for one in (stored, current))
        if digest == DISPUTED:
            reasons.append(f"data {name} is absent, and cells were trained on several versions")
        elif digest is None and was and now and was != now:
            reasons.append(f"it was trained on {was}, and {now} does not exist")
        elif digest is not None and stored["data"].get(name) != digest:
            reasons.append(f"data {name} changed")
    if stored["parent"] and current["parent"]:
        reasons += [f"parent: {why}" for why in differences(stored["parent"], current["parent"])]
    return reasons
