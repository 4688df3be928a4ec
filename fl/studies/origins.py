"""The files that a study was planned from, and the digests that they have now.

Status and reports notice an edited plugin or data file this way, without planning again. A file
that is absent, as in a fresh clone, counts as unchanged since the study last ran.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fl import data
from fl.data.opened import READ_BY
from fl.errors import InputError
from fl.files import json_text
from fl.models.pretrained import files as pretrained
from fl.settings import hub
from fl.settings.plugins import code_digest
from fl.settings.schema import Settings
from fl.store import migrate
from fl.store.fingerprint import DISPUTED, Fingerprint, lineage
from fl.store.folder import cell_folder
from fl.store.identity import reading_of, weights_digest
from fl.store.locations import absolute, is_outside, location, project_of
from fl.studies.recorded import RecordedStudy, entries_of, hints_path
from fl.studies.study import Study, located, with_parents

_UNREADABLE, _CHANGED = "unreadable", "changed"


def origin_of(study: Study, project: Path) -> dict[str, Any]:
    """Return a manifest's `origin`, by which an edit of the study's files is noticed."""
    named = defaultdict(set)
    for name, path in _downloads(study):
        named[name].add(location(path, project))
    return {
        "file": study.path and location(study.path, project),
        "definition": study.definition,
        "paths": {key: location(path, project) for key, path in study.paths.items()},
        "overrides": located(study.given, project),
        "named": {name: places.pop() for name, places in sorted(named.items()) if len(places) == 1},
    }


def hints_file(results: Path, study: Study, manifest: Mapping[str, Any]) -> dict[Path, str]:
    """Return the cache that `RecordedStudy.hints` reads."""
    project = project_of(results)
    cells = with_parents([*study.cells, *study.draws]).values()
    files = {file for cell in cells for file in cell.files.values()}
    files |= {module.file for cell in cells for module in cell.modules.values()}
    files |= {path for _, path in _downloads(study)}
    files |= {*study.paths.values(), *([study.path] if study.path else [])}
    paths = {location(file, project): absolute(file) for file in files}
    stamp = cache(_stamp)
    stamps = {
        f"{place} {reading}": [stamp(paths[place]), digests[key]]
        for digests, key, place, reading in _data_uses(manifest, {})
        if place in paths and key != "init_from" and digests[key] not in (None, DISPUTED)
    }
    outside = {place: str(path) for place, path in paths.items() if is_outside(place)}
    loaded = {
        name: {str(file): stamp(file) for file in READ_BY[name] if file.is_file()}
        for name in READ_BY.keys() & {cell.settings.dataset for cell in cells}
    }
    hints = {"outside": outside, "stamps": stamps, "loaded": loaded}
    return {hints_path(results, study.name): json_text(hints)}


def refresh_digests(record: RecordedStudy, found: Mapping[str, Path]) -> None:
    """Update the fingerprints in the record's manifest with the present digests of their files.

    `found` maps locations to the paths at which the study's file has just found them.
    """
    manifest, listed = record.manifest, record.listed
    if not record.origin:  # Such a manifest knows files by their names alone.
        listed = {Path(place).name: place for place in found} | listed
    versions = (key for _, _, part, _ in _parts(manifest) for key in part["methods"])
    models = {key.removeprefix("model:") for key in versions if key.startswith("model:")}
    models = set(filter(hub.is_prefixed, models))

    @cache
    def path_at(place: str) -> Path:
        return found.get(place) or record.find(place)

    @cache
    def data_digest(place: str, reading: str, key: str) -> str | None:
        path = path_at(place)
        if not path.exists():
            return None
        try:
            if key == "init_from":
                return weights_digest(path)
            stamp, digest = record.hints.get("stamps", {}).get(f"{place} {reading}", (None, None))
            if stamp and stamp == _stamp(path):
                return digest
            if key in models:
                return pretrained.digest(path)
            options = json.loads(reading)
            options = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
            name = hub.in_folder(key, path) if hub.is_prefixed(key) else str(path)
            return data.digest(name, Settings.model_construct(**options))
        except InputError:
            return _UNREADABLE

    @cache
    def loader_reads_others(name: str) -> bool:
        stamps = record.hints.get("loaded", {}).get(name, {})
        return any(_stamp(Path(file)) not in (None, was) for file, was in stamps.items())

    @cache
    def plugin_digest(place: str) -> str | None:
        return code_digest(path_at(place)) if path_at(place).is_file() else None

    for digests, key, place, reading in _data_uses(manifest, listed):
        if place and (digest := data_digest(place, reading, key)):
            digests[key] = digest
        elif loader_reads_others(key):
            digests[key] = _CHANGED
    plugins = {plugin_digest(place) for place in found if place.endswith(".py")} - {None}
    for entry in entries_of(manifest):
        for part in lineage(entry["fingerprint"]):
            for key, version in part["methods"].items():
                number, _, old = version.partition("+")
                place = part.get("files", {}).get(key) or listed.get(old)
                if place and (digest := plugin_digest(place)):
                    part["methods"][key] = f"{number}+{digest}"
                elif old and not record.origin and plugins:
                    part["methods"][key] = migrate.plugin_version(version, plugins)
            for key in part.get("inputs", {}).keys() & part.get("files", {}).keys():
                part["inputs"][key] = plugin_digest(part["files"][key]) or part["inputs"][key]


def settle_absent(results: Path, manifest: Mapping[str, Any]) -> None:
    """Mark absent data as DISPUTED if nothing names its version and its results disagree."""
    uses = defaultdict(list)
    versions: dict[tuple, set[str | None]] = defaultdict(set)
    for entry, depth, part, reading in _parts(manifest):
        unknown = [key for key, digest in part["data"].items() if digest in (None, DISPUTED)]
        result = cell_folder(results, entry["id"]).readable_result() if unknown else None
        stored = list(lineage(result["fingerprint"] if result else None))[depth : depth + 1]
        for key in unknown:
            source = key, part.get("files", {}).get(key), reading
            uses[source].append(part["data"])
            versions[source].update(one["data"].get(key) for one in stored)
    for source, holders in uses.items():
        for digests in holders:
            digests[source[0]] = DISPUTED if len(versions[source]) > 1 else None


def _downloads(study: Study) -> set[tuple[str, Path]]:
    cells = with_parents([*study.cells, *study.draws]).values()
    return {pair for cell in cells for pair in cell.downloads.items()}


def _data_uses(
    manifest: Mapping[str, Any], listed: Mapping[str, str]
) -> Iterator[tuple[dict[str, str | None], str, str | None, str]]:
    """Yield for each data digest its dict, its key there, the file's location and `reading_of`."""
    named = {**listed, **manifest.get("origin", {}).get("named", {})}
    for _, _, part, reading in _parts(manifest):
        for key in part["data"]:
            yield part["data"], key, part.get("files", {}).get(key, named.get(key)), reading


def _parts(manifest: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], int, Fingerprint, str]]:
    """Yield for each fingerprint, nested ones too, its cell, its depth, itself and `reading_of`."""
    settings = {entry["id"]: entry["settings"] for entry in entries_of(manifest)}
    for entry in entries_of(manifest):
        own = entry["settings"]
        for depth, part in enumerate(lineage(entry["fingerprint"])):
            yield entry, depth, part, reading_of(own)
            own = settings.get(own.get("init_from"), own)


def _stamp(path: Path) -> list[int] | None:
    """Return numbers that change with a file or with anything in a folder, without reading it."""
    if not path.exists():
        return None
    stats = [file.stat() for file in (path, *path.rglob("*")) if file.exists()]
    return [len(stats), sum(s.st_size for s in stats), max(s.st_ctime_ns for s in stats)]
