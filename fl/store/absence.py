"""What stands in for a user's data that is absent, as in a clone: the records made from it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fl import data
from fl.settings import hub
from fl.settings.resolve import resolve
from fl.store.fingerprint import Fingerprint, lineage
from fl.store.folder import CellFolder
from fl.store.identity import Cell, reading_of
from fl.store.locations import location

Seen = Mapping[tuple[str, str], str]
"""The digests that data files had when they were last seen, by location and `reading_of`."""


def recall(
    asked: Mapping[str, Any], folders: Iterable[CellFolder], project: Path, seen: Seen
) -> dict[str, Any] | None:
    """If the user's data is absent, the defaults that followed from it in the nearest result."""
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
    # Release 0.1.0 stored only the settings that came of it.
    used = [result["settings"] for result in results]
    models = {settings["model"] for settings in used}
    clients = [settings["clients"] for settings in used if settings["partition"] == "natural"]
    implied = {"partition": "natural", "clients": max(clients)} if clients else {}
    features = "mlp" in models and "resnet8" not in models
    return implied | {"model": "mlp"} if features else implied


def as_last_seen(cell: Cell, seen: Seen) -> Fingerprint:
    """The cell's fingerprint, in which absent files count as unchanged since they were `seen`."""
    fingerprint = cell.fingerprint()
    for part, found in zip(cell.lineage(), lineage(fingerprint), strict=True):
        for key, place in found.get("files", {}).items():
            if found["data"].get(key, "") is None:
                found["data"][key] = seen.get((place, reading_of(part.settings)))
    return fingerprint
