"""Packing a study with its results, its code and the packages' versions into one archive."""

import math
import os
import platform
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

from fl import __version__
from fl.errors import InputError
from fl.publishing.archive import (
    FORMAT,
    INDEX,
    REQUIREMENTS,
    SUMS,
    Archive,
    StoredMetric,
    installed_fl,
    read_archive,
    sha256,
)
from fl.publishing.contents import Compute, Contents, code_used, opened
from fl.report.build import drawn_arrays
from fl.report.load.metrics import METRICS
from fl.report.load.plugin_metrics import FinishedCell
from fl.settings import registry
from fl.settings.imports import own_modules
from fl.settings.reading import read_yaml
from fl.store import bundle
from fl.store.fingerprint import lineage
from fl.store.locations import absolute, is_outside, location
from fl.store.status import FINISHED
from fl.studies.bundles import finished_cells
from fl.studies.cost import counted
from fl.studies.manifest import manifest_text
from fl.studies.recorded import FILE, RecordedStudy, entries_of
from fl.studies.status import entry_statuses, is_current


def pack(results: Path, manifest: dict[str, Any], out: Path) -> Iterator[str]:
    """Write the archive `out`, and yield lines for the user. Nothing under `results` changes.

    Its tables are built from the packed cells alone, so they are the ones that `verify` rebuilds.
    """
    name = manifest["name"]
    _check_replaceable(out)
    if manifest.get("outdated"):
        raise InputError(f"The file of {name} has changed since it ran. Run it again first.")
    with registry.apart():
        cells = finished_cells(results, manifest, drawn_arrays(results, manifest))
        metrics, computed = _plugin_metrics()
    statuses = entry_statuses(results, entries_of(manifest))
    lacking = Counter(one.state for one in statuses.values() if one.state not in FINISHED)
    cells = {
        id: files
        for id, files in cells.items()
        if (statuses[id].state in FINISHED if id in statuses else is_current(results, id))
    }
    counts = ", ".join(f"{count:,} {state}" for state, count in lacking.items())
    if not cells:
        raise InputError(f"{name} has no current result ({counts}). Run it first.")

    record = RecordedStudy(results, name, manifest)
    sources = _sources(record)
    members = _members_for(sources)
    files = {members[place]: path.read_bytes() for place, path in sources.items()}
    files[REQUIREMENTS] = _requirements().encode()
    files[f"results/{name}/{FILE}"] = manifest_text(manifest).encode()
    files[f"results/{name}/{bundle.FILE}"] = bundle.content_of(cells)
    if (runs := results / name / "runs.csv").exists():
        files[f"results/{name}/{runs.name}"] = runs.read_bytes()
    index = {"format": FORMAT, "study": name, "fl": installed_fl()}
    index |= {"python": platform.python_version(), "sources": members, "metrics": metrics}
    with opened(Archive(index, files)) as contents:
        contents.build(figures=True, computed=computed)
        files |= contents.built()
        warnings = [*_other_versions(contents), *_data_left_out(manifest)]
    Archive(index, files).write(out)

    yield f"Wrote {out}: {counted(len(cells))}, {out.stat().st_size / 2**20:.2f} MB."
    yield f"Your files in it: {', '.join(members.values()) or 'none'}"
    yield f"SHA-256: {sha256(out.read_bytes())}"
    if lacking:
        yield f"Warning: cells without a current result are left out ({counts})."
    yield from (f"Warning: {warning}" for warning in warnings)


def _check_replaceable(out: Path) -> None:
    try:
        if out.exists():
            read_archive(out)
    except (InputError, IsADirectoryError):
        raise InputError(f"{out} exists, and is no earlier bundle. Choose another name.") from None


def _plugin_metrics() -> tuple[dict[str, StoredMetric], dict[str, Compute]]:
    """Describe the loaded plugins' metrics. Their functions fill in the values as they are used."""
    stored: dict[str, StoredMetric] = {}
    computed = {}
    for entry in registry.entries("metric"):
        metric = METRICS[entry.name]
        stored[entry.name] = {
            "higher_is_better": metric.better > 0,
            "unit": metric.unit,
            "values": {},
        }
        computed[entry.name] = _noting(entry.value.function, stored[entry.name]["values"])
    return stored, computed


def _noting(function: Compute, values: dict[str, float | None]) -> Compute:
    def noted(cell: FinishedCell) -> float | None:
        value = function(cell)
        values[cell.id] = None if value is None or not math.isfinite(value) else float(value)
        return value

    return noted


def _sources(record: RecordedStudy) -> dict[str, Path]:
    """Find the study's file, its published figures and its code, by their locations."""
    entries = entries_of(record.manifest)
    places = {at for entry in entries for *_, at in code_used(entry["fingerprint"]) if at}
    found = {place: record.find(place) for place in places}
    for place, path in found.items():
        if not path.is_file():
            raise InputError(f"The study ran the code in {place}, which is absent. Put it back.")
    code = [path for path in record.paths.values() if path.suffix == ".py" and path.is_file()]
    more = [*code, *(module for path in code for module in own_modules(path).values())]
    if record.file:
        more.append(record.file)
        if published := read_yaml(record.file).get("published"):
            more.append(record.file.parent / Path(published).expanduser())
    found = {location(path, record.project): path for path in more} | found
    return {place: absolute(found[place]) for place in sorted(found)}


def _members_for(sources: Mapping[str, Path]) -> dict[str, str]:
    """A file keeps its place in the project. The others go to outside/, arranged as they were."""
    taken = (INDEX, SUMS, REQUIREMENTS)
    far = {place: path for place, path in sources.items() if is_outside(place) or place in taken}
    root = os.path.commonpath([path.parent for path in far.values()]) if far else ""
    moved = {place: f"outside/{path.relative_to(root).as_posix()}" for place, path in far.items()}
    return {place: moved.get(place, place) for place in sources}


def _requirements() -> str:
    """Pin every installed package, since a plugin may import any of them."""
    versions: dict[str, str] = {}
    for package in distributions():  # Of two with one name, Python imports the first.
        if package.name:
            versions.setdefault(package.name.lower().replace("_", "-"), package.version)
    versions.pop("fl-gauntlet", None)  # It is installed from its repository, not from an index.
    own = f"# For Python {platform.python_version()} and fl-gauntlet {installed_fl()}\n"
    return own + "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))


def _other_versions(contents: Contents) -> Iterator[str]:
    used = [contents.result(id).get("environment", {}) for id in contents.cells]
    for name, now in (("fl", __version__), ("torch", version("torch"))):
        versions = {one[name].partition("+")[0] for one in used if name in one}
        if others := sorted(versions - {now.partition("+")[0]}):
            yield (
                f"{REQUIREMENTS} has {name} {now}, as installed here, but some cells were trained "
                f"with {', '.join(others)}. Each result.json names its own."
            )


def _data_left_out(manifest: Mapping[str, Any]) -> Iterator[str]:
    parts = (part for entry in entries_of(manifest) for part in lineage(entry["fingerprint"]))
    places = {at for part in parts for k, at in part.get("files", {}).items() if k in part["data"]}
    if places:
        yield f"data and weights are not packed. Retraining needs {', '.join(sorted(places))}."
