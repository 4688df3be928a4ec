"""The part of a study and of its manifest that `tune` adds.

A manifest lists the cells of the draws under `draws`, and what they are for under `searches`. The
choice always follows from the present results of those cells. While one of them has no current
result, its defense has no choice, and that defense's reported cells count as missing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.store.folder import cell_folder
from fl.store.identity import Cell
from fl.studies.status import entry_statuses
from fl.tuning.choice import outcome_of, scored, winner
from fl.tuning.protocol import Protocol, label_of
from fl.tuning.searches import Search

_WAITING = "-untuned"
"""The end of the id of a cell that waits for a choice. No folder has such an id."""


@dataclass(frozen=True)
class Tuning:
    protocol: Protocol
    searches: list[Search]
    sources: list[tuple[int, Mapping[str, Any]]]
    """For each of the study's cells, the position of its search and its settings as written."""

    def draw_settings(self) -> Iterator[dict[str, Any]]:
        """Yield the settings of the cells of all draws, in the order of `Study.draws`."""
        for search in self.searches:
            for draw in search.draws:
                yield from (given for by_seed in draw.given.values() for given in by_seed)

    def records(self, draws: list[Cell]) -> list[dict[str, Any]]:
        """Return the manifest's `searches`, without scores. `draws` are the study's."""
        ids = (cell.id for cell in draws)
        return [
            {
                "defense": label_of(search.space.defense),
                "malicious": search.share,
                "ranges": {one.name: str(one.range) for one in search.space.parameters},
                "trials": [
                    {
                        "draw": number,
                        "values": draw.values,
                        "cells": {key: [next(ids) for _ in own] for key, own in draw.given.items()},
                    }
                    for number, draw in enumerate(search.draws)
                ],
            }
            for search in self.searches
        ]


def choose(results: Path, manifest: Mapping[str, Any]) -> None:
    """Give each of the manifest's searches the scores of its draws, and the `winner` or None."""
    statuses = entry_statuses(results, manifest["draws"])
    outcomes = {id: outcome_of(cell_folder(results, id), one) for id, one in statuses.items()}
    for search in manifest["searches"]:
        for trial in search["trials"]:
            trial |= scored(trial["cells"], outcomes)
        search["winner"] = winner(search["trials"])


def hold_back(manifest: Mapping[str, Any]) -> None:
    """Give each reported cell that does not have its search's winning draw the id of no cell.

    An untuned cell may well have a result from another study, which must not pass as tuned.
    """
    for entry in manifest["cells"]:
        best = manifest["searches"][entry["search"]]["winner"]
        if best is None or best != entry["draw"]:
            entry["id"] = entry["id"].removesuffix(_WAITING) + _WAITING


def is_waiting(entry: Mapping[str, Any]) -> bool:
    return entry["id"].endswith(_WAITING)


def draw_ids(search: Mapping[str, Any]) -> set[str]:
    """Return the ids of the cells of one of a manifest's `searches`."""
    return {id for trial in search["trials"] for ids in trial["cells"].values() for id in ids}
