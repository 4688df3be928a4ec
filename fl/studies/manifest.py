"""results/<study>/study.json: all that status and reports need to know about a study."""

import json
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.settings import hub, registry
from fl.settings.plugins import CannotPlan, refusing
from fl.settings.reading import read_yaml
from fl.store import migrate
from fl.store.absent_data import Seen, as_last_seen
from fl.store.identity import Cell
from fl.store.locations import is_outside, location
from fl.store.placement import Store
from fl.store.records import MANIFEST_FORMAT
from fl.studies.origins import hints_file, origin_of, refresh_digests, settle_absent
from fl.studies.paths import Anchor, with_paths
from fl.studies.recorded import (
    FILE,
    RecordedStudy,
    Unlocated,
    entries_of,
    read_recorded,
    study_names,
)
from fl.studies.study import (
    Study,
    about,
    check_keys,
    definition_of,
    description_of,
    grids_of,
    report_of,
    study_of,
    with_parents,
)
from fl.studies.tuned import choose, hold_back


def manifest_of(study: Study, seen: Seen | None = None) -> dict[str, Any]:
    cells = [*study.cells, *study.draws]
    # A tuned study's cell may be held back, so it cannot stand for a pretraining that equals it.
    own = {cell.id for cell in study.cells if not study.tuning}
    needed = with_parents(parent for cell in cells if (parent := cell.parent))
    parents = [cell for cell in needed.values() if cell.id not in own]
    namesakes = _namesakes([*cells, *parents])

    def entry(cell: Cell, grids: list[str]) -> dict[str, Any]:
        return {
            "id": cell.id,
            "grids": grids,
            "settings": _told_apart(cell, namesakes),
            "fingerprint": as_last_seen(cell, seen or {}),
        }

    manifest: dict[str, Any] = {
        "format": MANIFEST_FORMAT,
        "name": study.name,
        "description": study.description,
        "overrides": study.overrides,
        "report": study.report,
        "cells": [entry(*pair) for pair in zip(study.cells, study.grids, strict=True)],
        "parents": [entry(cell, []) for cell in parents],
    }
    if study.tuning:
        manifest["tune"] = study.tuning.protocol.model_dump(mode="json", exclude={"against"})
        manifest["searches"] = study.tuning.records(study.draws)
        manifest["draws"] = [entry(cell, []) for cell in {c.id: c for c in study.draws}.values()]
        for cell, (search, _) in zip(manifest["cells"], study.tuning.sources, strict=True):
            cell |= {"search": search, "draw": None}
    return manifest


def _namesakes(cells: list[Cell]) -> set[str]:
    """Find the file names that several data sets, models or `init_from` folders share."""
    named = defaultdict(set)
    for cell in cells:
        for key, name in cell.data_sets.items():
            named[Path(cell.files.get(key, name)).name].add(cell.files.get(key, name))
        if model := hub.own_folder(cell.settings.model):
            named[model.name].add(model)
        if start := cell.files.get("init_from"):
            named[start.name].add(start)
    return {name for name, files in named.items() if len(files) > 1}


def _told_apart(cell: Cell, namesakes: set[str]) -> dict[str, Any]:
    """Return the stored settings. Files of one name show their folders, for the tables."""
    stored, project = cell.stored_settings(), cell.project
    if not namesakes or not project:
        return stored

    def shown(path: str) -> str:
        name, place = Path(path).name, location(path, project)
        return name if name not in namesakes else place if place != name else f"./{name}"

    given = cell.settings.describe()
    keys = ("dataset", "model", "attack", "watch", *(() if cell.parent else ("init_from",)))
    return stored | with_paths({key: given[key] for key in keys}, shown)


def placed(study: Study, store: Store, record: RecordedStudy) -> tuple[Study, dict[str, Any]]:
    """Give the study's cells their ids in the store. Return that study and its manifest.

    In a tuned study, the cells of each defense whose draws are finished get the chosen values.
    """
    cells, draws = (
        [store.place(c, record.seen) for c in own] for own in (study.cells, study.draws)
    )
    study = replace(study, cells=cells, draws=draws)
    manifest = _manifest_in(study, store, record)
    if not (tuning := study.tuning):
        return study, manifest
    choose(record.results, manifest)
    searches, cells = manifest["searches"], list(study.cells)
    for at, (search, given) in enumerate(tuning.sources):
        if (best := searches[search]["winner"]) is not None:
            changes = tuning.searches[search].draws[best].changes
            cells[at] = store.cell({**given, **changes}, record.seen)
    if any(search["winner"] is not None for search in searches):
        study = replace(study, cells=[store.place(cell, record.seen) for cell in cells])
        manifest = _manifest_in(study, store, record) | {"searches": searches}
    for entry in manifest["cells"]:
        entry["draw"] = searches[entry["search"]]["winner"]
    hold_back(manifest)
    return study, manifest


def _manifest_in(study: Study, store: Store, record: RecordedStudy) -> dict[str, Any]:
    manifest = manifest_of(study, record.seen)
    if not record.origin:
        migrate.keep_absent_digests(entries_of(record.manifest), entries_of(manifest))
    settle_absent(record.results, manifest)
    origin = origin_of(study, store.project)
    source = None if not origin["file"] or is_outside(origin["file"]) else f"../{origin['file']}"
    return manifest | {"source": source, "origin": origin}


def check_replaces(record: RecordedStudy, study: Study, manifest: Mapping[str, Any]) -> None:
    """Refuse a study whose name another study has, unless it keeps that one's cells and tables."""
    if not record.file or (study.path and study.path.resolve() == record.file.resolve()):
        return
    ids = {entry["id"] for entry in manifest["cells"]}
    keeps_cells = all(entry["id"] in ids for entry in record.manifest.get("cells", ()))
    if not keeps_cells or record.manifest.get("report") not in ({}, manifest["report"]):
        folder = record.results / record.name
        raise InputError(
            f"{folder} holds the tables of the study {record.file}. Give this one another name or "
            f"another results folder, or delete {folder / FILE}, which holds no trained cell."
        )


def manifest_files(results: Path, study: Study, manifest: dict[str, Any]) -> dict[Path, str]:
    """Return study.json and its cache."""
    own = {results / manifest["name"] / FILE: manifest_text(manifest)}
    return hints_file(results, study, manifest) | own


def manifest_text(manifest: Mapping[str, Any]) -> str:
    """A cell takes one line, which keeps diffs readable."""
    fields = [
        f'"{key}": [\n' + ",\n".join(map(json.dumps, value)) + "\n]"
        if isinstance(value, list)
        else f'"{key}": {json.dumps(value, default=str)}'
        for key, value in manifest.items()
    ]
    return "{\n" + ",\n".join(fields) + "\n}\n"


def find_manifests(results: Path) -> list[dict[str, Any]]:
    """`current_manifest` of every study under `results`, in order of name."""
    return [current_manifest(results, name) for name in study_names(results)]


def current_manifest(results: Path, name: str) -> dict[str, Any]:
    """Return a recorded study's manifest, brought up to date with its files. No plugin runs."""
    record = RecordedStudy(results, name, read_recorded(results, name))
    manifest, found = record.manifest, {}
    if record.file:
        content = read_yaml(record.file)
        anchor = Anchor(record.file.parent, record.paths, record.project)
        with about(f"Study {record.file}"):
            check_keys(content)
            grids_of(content, anchor)
            manifest["report"] = report_of(content, record.file.parent)
        manifest["description"] = description_of(content, manifest["overrides"])
        paths = {key: location(path, record.project) for key, path in anchor.found.items()}
        found = {paths[key]: path for key, path in anchor.found.items()}
        edited = record.origin and record.origin["definition"] != definition_of(content)
        if edited or record.origin.get("paths") != paths:
            try:
                return _planned_again(record, record.file)
            except (CannotPlan, Unlocated) as error:
                _warn(f"{name} is shown with the cells of its last run. {error}")
                manifest["outdated"] = bool(edited)
    elif file := record.origin.get("file", manifest.get("source")):
        _warn(f"{name} is shown as it last ran, since its file {Path(file).name} was not found.")
    refresh_digests(record, found)
    settle_absent(results, manifest)
    if "searches" in manifest:
        choose(results, manifest)
        hold_back(manifest)
    return manifest


def _planned_again(record: RecordedStudy, file: Path) -> dict[str, Any]:
    anchor = Anchor(file.parent, record.paths, record.project)
    with registry.apart(), refusing():
        study = study_of(file, record.name, record.overrides, record, anchor)
        manifest = placed(study, store := Store(record.results), record)[1]
    if store.in_bf16:
        raise CannotPlan("They ran in bf16. To go on with them, add `precision: bf16` to it.")
    return manifest


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)
