"""Planning without the user's data, as in a clone. The results made from it stand in for it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fl import data
from fl.settings import hub
from fl.settings.resolve import resolve
from fl.store import migrate
from fl.store.fingerprint import Fingerprint, lineage
from fl.store.folder import CellFolder
from fl.store.identity import Cell, reading_of
from fl.store.locations import location

Seen = Mapping[tuple[str, str], str]
"""The digests that data files had when they were last seen, by location and `reading_of`."""


def recall(
    asked: Mapping[str, Any], folders: Iterable[CellFolder], project: Path, seen: Seen
) -> dict[str, Any] | None:
    """Return the defaults that followed from the user's data, if that data is absent now.

    They come from the result among `folders` that best matches the file's last digest and location.
    """
    s = resolve(asked)
    if not Cell(s).has_own_data or data.digest(s.dataset, s) is not None:
        return None
    name, here, reading = (
        hub.portable(s.dataset),
        location(hub.own_folder(s.dataset) or s.dataset, project),
        reading_of(s),
    )
    results = [
        result
        for result in map(
            CellFolder.readable_result, sorted(folders, key=lambda folder: folder.path)
        )
        if result
        and result.get("settings", {}).get("dataset") == name
        and reading_of(result["settings"]) == reading
    ]
    if not results:
        return None

    def nearness(result: Mapping[str, Any]) -> tuple[bool, ...]:
        stored = result["fingerprint"]
        return (
            stored["data"].get(name) == seen.get((here, reading)),
            stored.get("files", {}).get(name) == here,
            "implied" in stored,
        )

    nearest = max(results, key=nearness)
    if "implied" in nearest["fingerprint"]:
        return nearest["fingerprint"]["implied"]
    return migrate.implied_by(results)


def as_last_seen(cell: Cell, seen: Seen) -> Fingerprint:
    """Return the cell's fingerprint, with each absent file as it was when it was last `seen`."""
    fingerprint = cell.fingerprint()
    for part, found in zip(cell.lineage(), lineage(fingerprint), strict=True):
        for key, place in found.get("files", {}).items():
            if found["data"].get(key, "") is None:
                found["data"][key] = seen.get((place, reading_of(part.settings)))
    return fingerprint
