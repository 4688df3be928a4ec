"""An archive's study in a scratch results folder, where it is checked and its report is built.

None of the archive's code runs here, and no file that it names on this machine is opened.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fl.errors import InputError
from fl.publishing.archive import Archive, listed
from fl.report.build import write_study
from fl.report.load.cell_files import UnreadableFile
from fl.report.load.metrics import METRICS
from fl.report.load.plugin_metrics import FinishedCell, register_metric
from fl.settings import plugins, registry
from fl.settings.schema import affecting
from fl.store import bundle
from fl.store.fingerprint import differences, lineage
from fl.store.folder import CellFolder, cell_folder
from fl.store.identity import plain_id
from fl.store.status import result_status
from fl.studies.recorded import FILE, entries_of, read_recorded
from fl.studies.tuned import choose, hold_back

Compute = Callable[[FinishedCell], float | None]
_FREE = (*affecting("runtime", "defaults"), "precision")
"""Settings in which a study may differ from a result that it shares. Older ones say `auto`."""


@dataclass(frozen=True)
class Contents:
    archive: Archive
    results: Path
    manifest: dict[str, Any]
    cells: bundle.Cells

    @cached_property
    def digests(self) -> dict[str, str]:
        """The digest of the code in each of the user's files, by its path in the archive."""
        members = self.archive.index["sources"].values()
        return {member: plugins.digest_of_code(self.archive.files[member]) for member in members}

    @cached_property
    def code(self) -> dict[str, str]:
        """The paths of those files, by their digests."""
        return {digest: member for member, digest in self.digests.items()}

    def folder(self, id: str) -> CellFolder:
        return cell_folder(self.results, id)

    def result(self, id: str) -> dict[str, Any]:
        result = self.folder(id).read_result()
        assert result is not None
        return result

    def build(self, figures: bool, computed: Mapping[str, Compute] | None = None) -> str:
        """Write the study's report into the scratch folder, and return its tables as Markdown.

        A plugin's metric has the values that the archive stores, unless it is among `computed`.
        """
        with registry.apart(), plugins.refusing():
            for name, metric in self.archive.index["metrics"].items():
                if name not in METRICS:  # Otherwise an installed package computes it.
                    add = register_metric(
                        name, higher_is_better=metric["higher_is_better"], unit=metric["unit"]
                    )
                    add((computed or {}).get(name) or _replaying(metric["values"]))
            return write_study(self.results, self.manifest, figures=figures)

    def built(self) -> dict[str, bytes]:
        """Return the files that `build` has written, by their paths in an archive."""
        folder = self.results / self.manifest["name"]
        paths = (p for p in folder.rglob("*") if p.is_file() and not p.name.startswith("."))
        return {
            path.relative_to(self.results.parent).as_posix(): path.read_bytes()
            for path in paths
            if path not in (folder / FILE, folder / bundle.FILE)
        }


@contextmanager
def opened(archive: Archive) -> Iterator[Contents]:
    """Yield the archive's contents. Raise unless its cells, study and plugins belong together."""
    with TemporaryDirectory() as scratch:
        root, name = Path(scratch), archive.index["study"]
        archive.extract(root, [f"{archive.folder}/{file}" for file in (FILE, bundle.FILE)])
        results = root / "results"
        try:
            manifest = without_origin(read_recorded(results, name))
            contents = Contents(
                archive, results, manifest, bundle.read(results / name / bundle.FILE)
            )
            if faults := list(_faults(contents)):
                raise InputError(listed("The bundle's files do not agree with each other:", faults))
            if "searches" in manifest:
                choose(results, manifest)
                hold_back(manifest)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"The bundle's study or a result is malformed: {error!r}") from None
        yield contents


def without_origin(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest that names no study file, and so no plugin that a report would load."""
    origin = {"paths": {}, "overrides": {}, "named": manifest.get("origin", {}).get("named", {})}
    return {**manifest, "source": None, "origin": {"file": None, "definition": None, **origin}}


def code_used(fingerprint: Any) -> Iterator[tuple[str, str, str | None]]:
    """Yield the key, digest and location of each plugin and own module that a cell ran.

    An installed plugin has no location.
    """
    for part in lineage(fingerprint):
        versions = {key: plugins.by_code(version) for key, version in part["methods"].items()}
        digests = {key: version.partition("+")[2] for key, version in versions.items()}
        digests |= {
            k: v or "" for k, v in part.get("inputs", {}).items() if k.startswith("module ")
        }
        for key, digest in digests.items():
            if digest:
                yield key, digest, part.get("files", {}).get(key)


def _replaying(values: Mapping[str, float | None]) -> Compute:
    def stored(cell: FinishedCell) -> float | None:
        if cell.id not in values:
            raise UnreadableFile
        return values[cell.id]

    return stored


def _faults(contents: Contents) -> Iterator[str]:
    entries = {entry["id"]: entry for entry in entries_of(contents.manifest)}
    if odd := [id for id in (*entries, *contents.cells) if not re.fullmatch(r"\w[\w -]*", id)]:
        yield f"{odd[0]!r} is not a cell's id"
        return
    yield from _plugin_faults(contents)
    for id in contents.cells:
        yield from (f"{id}: {fault}" for fault in _cell_faults(contents.folder(id)))
    for entry in entries_of(contents.manifest):
        if entry["id"] in contents.cells and contents.folder(entry["id"]).readable_result():
            result = contents.result(entry["id"])
            if reasons := differences(result["fingerprint"], entry["fingerprint"]):
                yield f"{entry['id']}: it is not the study's cell ({'; '.join(reasons)})"
            for key, value in entry["settings"].items():
                if key not in _FREE and not _agree(value, result["settings"].get(key, value)):
                    yield f"{entry['id']}: the study shows it with another {key} than it had"


def _agree(listed: Any, stored: Any) -> bool:
    """Compare settings. One of them may lack newer parameters, or name a file with its folder."""
    if isinstance(listed, dict) and isinstance(stored, dict):
        return all(_agree(listed[key], stored[key]) for key in listed.keys() & stored.keys())
    if isinstance(listed, list) and isinstance(stored, list):
        return len(listed) == len(stored) and all(map(_agree, listed, stored))
    if isinstance(listed, str) and isinstance(stored, str):
        return re.split("[/:]", listed)[-1] == re.split("[/:]", stored)[-1]
    return listed == stored


def _plugin_faults(contents: Contents) -> Iterator[str]:
    """Compare the packed code with the digests in the study. The code is parsed, and not run."""
    archive, digests = contents.archive, contents.digests
    entries = entries_of(contents.manifest)
    used = {(at, digest) for e in entries for _, digest, at in code_used(e["fingerprint"]) if at}
    for place, digest in sorted(used):
        if (member := archive.index["sources"].get(place)) is None:
            yield f"the plugin {place} is absent"
        elif digests[member] != digest:
            yield f"{member} is not the code that made the results"


def _cell_faults(folder: CellFolder) -> Iterator[str]:
    status = result_status(folder)
    if status is None or (result := status.result) is None:
        yield "its result.json or rounds.csv is absent or damaged"
        return
    if not plain_id(folder.path.name).endswith(result["fingerprint"]["settings"][:12]):
        yield "it holds the result of another cell"
    if status.state == "done" and folder.has(folder.rounds):
        accuracy = folder.read_rounds()["accuracy"]
        for name, value in (
            ("final_accuracy", accuracy.iloc[-1]),
            ("best_accuracy", accuracy.max()),
        ):
            if not math.isclose(result["metrics"][name], value):
                yield f"its {name} is not the one in its rounds.csv"
