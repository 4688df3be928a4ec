"""Tuning defenses without a study file, for `fl tune` and `fl audit --tune`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.store.placement import Store
from fl.store.status import FINISHED
from fl.studies.grids import Grid
from fl.studies.manifest import placed
from fl.studies.recorded import RecordedStudy
from fl.studies.status import entry_statuses
from fl.studies.study import Study, cell_maker, expand_tuned
from fl.studies.tuned import draw_ids
from fl.tuning.protocol import Protocol

_UNNAMED = "(tuning)"
"""No study can have this name."""


def tune(
    defenses: Mapping[str, Any],
    given: Mapping[str, Any],
    protocol: Protocol,
    results: Path,
    train: Callable[[list[dict[str, Any]]], object],
) -> dict[str, dict[str, Any]]:
    """Train the draws that are not finished, and return each defense's choice and trials.

    The draws and the choice are those of a study with the same settings and `tune`.

    Args:
        defenses: The setting `defense` of each defense, by its label.
        given: The settings that all of them share.
        protocol: The budget, the attacks and so on.
        results: The results folder.
        train: A function like `fl.sweep`, which trains cells into that folder.
    """
    record = RecordedStudy(results, _UNNAMED)
    grids = {label: Grid({**given, "defense": spec}, {}) for label, spec in defenses.items()}
    cells, labels, tuning, draws = expand_tuned(grids, {}, protocol, cell_maker(record))
    train(list(tuning.draw_settings()))
    study = Study(_UNNAMED, "", cells, labels, {}, {}, tuning=tuning, draws=draws)
    manifest = placed(study, Store(results), record)[1]
    found: dict[str, dict[str, Any]] = {}
    for entry in manifest["cells"]:
        search, own = manifest["searches"][entry["search"]], tuning.searches[entry["search"]]
        if search["winner"] is None:
            raise _no_choice(results, manifest, search)
        chosen = {"chosen": own.draws[search["winner"]].changes}
        found |= dict.fromkeys(entry["grids"], chosen | search)
    return found


def _no_choice(results: Path, manifest: Mapping[str, Any], search: Mapping[str, Any]) -> InputError:
    ids = draw_ids(search)
    statuses = entry_statuses(results, (one for one in manifest["draws"] if one["id"] in ids))
    lacking = [id for id, status in statuses.items() if status.state not in FINISHED]
    first = statuses[lacking[0]]
    return InputError(
        f"Nothing was chosen for {search['defense']}, since {len(lacking)} of its cells have no "
        f"current result. {lacking[0]} is {first.state}{f': {first.cause}' if first.cause else ''}"
        "\nFinished cells are kept. Mend the cause and run it again, with --rerun-stale for stale "
        "cells."
    )
