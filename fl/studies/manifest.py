"""results/<study>/study.json: all that status and reports need to know about a study."""

import json
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.files import atomic
from fl.settings import hub, registry
from fl.settings.plugins import Refused, refusing
from fl.settings.reading import read_yaml
from fl.store.absence import Seen, as_last_seen
from fl.store.identity import Cell
from fl.store.locations import is_outside, location
from fl.store.placement import Store
from fl.studies.origins import origin_of, refresh_digests, settle_absent, write_hints
from fl.studies.paths import Anchor, with_paths
from fl.studies.records import (
    FILE,
    FORMAT,
    Record,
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


def manifest_of(study: Study, seen: Seen | None = None) -> dict[str, Any]:
    own = {cell.id for cell in study.cells}
    parents = [cell for cell in with_parents(study.cells).values() if cell.id not in own]
    namesakes = _namesakes([*study.cells, *parents])

    def entry(cell: Cell, grids: list[str]) -> dict[str, Any]:
        return {
            "id": cell.id,
            "grids": grids,
            "settings": _told_apart(cell, namesakes),
            "fingerprint": as_last_seen(cell, seen or {}),
        }

    return {
        "format": FORMAT,
        "name": study.name,
        "description": study.description,
        "overrides": study.overrides,
        "report": study.report,
        "cells": [entry(*pair) for pair in zip(study.cells, study.grids, strict=True)],
        "parents": [entry(cell, []) for cell in parents],
    }


def _namesakes(cells: list[Cell]) -> set[str]:
    """The names that several of the cells' data sets or starting points have."""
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
    """The cell's stored settings. Files of one name have their folders, so no table mixes them."""
    stored, project = cell.stored_settings(), cell.project
    if not namesakes or not project:
        return stored

    def shown(path: str) -> str:
        name, place = Path(path).name, location(path, project)
        return name if name not in namesakes else place if place != name else f"./{name}"

    given = cell.settings.describe()
    keys = ("dataset", "model", "attack", "watch", *(() if cell.parent else ("init_from",)))
    return stored | with_paths({key: given[key] for key in keys}, shown)


def placed(study: Study, store: Store, record: Record) -> tuple[Study, dict[str, Any]]:
    """The study with the ids that its cells have in the store, and its manifest."""
    study = replace(study, cells=[store.place(cell, record.seen) for cell in study.cells])
    manifest = manifest_of(study, record.seen)
    if not record.origin:  # Release 0.1.0 knew the digests of absent files by cell alone.
        old = {entry["id"]: entry["fingerprint"]["data"] for entry in entries_of(record.manifest)}
        for entry in entries_of(manifest):
            digests = entry["fingerprint"]["data"]
            for key in digests.keys() & entry["fingerprint"].get("files", ()):
                digests[key] = digests[key] or old.get(entry["id"], {}).get(key)
    settle_absent(record.results, manifest)
    origin = origin_of(study, store.project)
    source = None if not origin["file"] or is_outside(origin["file"]) else f"../{origin['file']}"
    return study, manifest | {"source": source, "origin": origin}


def check_replaces(record: Record, study: Study, manifest: Mapping[str, Any]) -> None:
    """A study's folder is not handed to another of its name, unless that one keeps all of it."""
    if not record.file or (study.path and study.path.resolve() == record.file.resolve()):
        return
    ids = {entry["id"] for entry in manifest["cells"]}
    keeps_cells = all(entry["id"] in ids for entry in record.manifest.get("cells", ()))
    if not keeps_cells or record.manifest.get("report") not in ({}, manifest["report"]):
        folder = record.results / record.name
        raise InputError(
            f"{folder} holds the tables of the study {record.file}. Give this one another name or "
            f"another results folder, or delete {folder}, which holds no trained cell."
        )


def write_manifest(results: Path, study: Study, manifest: dict[str, Any] | None = None) -> None:
    """One line for each cell, which keeps the file small and its diffs readable.

    A caller that has both from `placed` passes the manifest too.
    """
    if manifest is None:
        study, manifest = placed(study, Store(results), Record(results, study.name))
    write_hints(results, study, manifest)
    fields = [
        f'"{key}": [\n' + ",\n".join(map(json.dumps, value)) + "\n]"
        if isinstance(value, list)
        else f'"{key}": {json.dumps(value, default=str)}'
        for key, value in manifest.items()
    ]
    with atomic(results / manifest["name"] / FILE) as file:
        file.write(("{\n" + ",\n".join(fields) + "\n}\n").encode())


def find_manifests(results: Path) -> list[dict[str, Any]]:
    """`current_manifest` of every study under `results`, in order of name."""
    return [current_manifest(results, name) for name in study_names(results)]


def current_manifest(results: Path, name: str) -> dict[str, Any]:
    """The cells, digests and declarations that a recorded study's files ask for now."""
    record = Record(results, name, read_recorded(results, name))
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
            except (Refused, Unlocated) as error:
                _warn(f"{name} is shown with the cells of its last run. {error}")
                manifest["outdated"] = bool(edited)
    elif file := record.origin.get("file", manifest.get("source")):
        _warn(f"{name} is shown as it last ran, since its file {Path(file).name} was not found.")
    refresh_digests(record, found)
    settle_absent(results, manifest)
    return manifest


def _planned_again(record: Record, file: Path) -> dict[str, Any]:
    anchor = Anchor(file.parent, record.paths, record.project)
    with registry.apart(), refusing():
        study = study_of(file, record.name, record.overrides, record, anchor)
        manifest = placed(study, store := Store(record.results), record)[1]
    if store.in_bf16:
        raise Refused("They ran in bf16. To go on with them, add `precision: bf16` to it.")
    return manifest


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)
