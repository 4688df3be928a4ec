"""Reading results/<study>/study.json as it was written, and finding the files that it names."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.store import migrate
from fl.store.absent_data import Seen
from fl.store.fingerprint import DISPUTED
from fl.store.identity import reading_of
from fl.store.locations import absolute, is_outside, location, project_of
from fl.store.records import MANIFEST_FORMAT, Damaged, StoredManifest, parse_versioned, read_record
from fl.studies.paths import with_paths

FILE = "study.json"


class Unlocated(InputError):
    """The record holds only the name of a file that was given as an override."""


def study_names(results: Path) -> list[str]:
    return sorted(path.parent.name for path in results.glob(f"*/{FILE}"))


def read_recorded(results: Path, name: str) -> dict[str, Any]:
    """Return a study's manifest as its last run wrote it."""
    path = results / name / FILE
    try:
        manifest = parse_versioned(path.read_bytes(), StoredManifest, MANIFEST_FORMAT, path)
    except Damaged as damage:
        raise Damaged(f"{damage} Run its study again.") from None
    return {"parents": [], "overrides": {}} | manifest | {"name": name}


def entries_of(manifest: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the pretrainings, the draws of tuning and the reported cells of a manifest."""
    yield from manifest.get("parents", ())
    yield from manifest.get("draws", ())
    yield from manifest.get("cells", ())


def hints_path(results: Path, name: str) -> Path:
    return results / "shared" / "origins" / f"{name}.json"


class RecordedStudy:
    """What the last run of a study left under `results`. It is empty if there was none."""

    def __init__(self, results: Path, name: str, manifest: dict[str, Any] | None = None) -> None:
        self.results, self.name, self.project = results, name, project_of(results)
        try:
            self.manifest = manifest or read_recorded(results, name)
        except (FileNotFoundError, Damaged):
            self.manifest = {}
        self.origin: dict[str, Any] = self.manifest.get("origin", {})
        """Which files the study was planned from. It is empty for an earlier release."""

    @cached_property
    def hints(self) -> dict[str, Any]:
        """A cache of this machine: the digests of data files, and where distant files lie."""
        return read_record(hints_path(self.results, self.name), dict) or {}

    def find(self, place: str) -> Path:
        """The file at a location, which may not exist."""
        path = self.project / place
        hint = self.hints.get("outside", {}).get(place) if is_outside(place) else None
        return Path(hint) if hint and not path.exists() and Path(hint).exists() else path

    @cached_property
    def file(self) -> Path | None:
        """The study's file, if it is at hand."""
        if place := self.origin.get("file"):
            name = Path(place).name
            usual = (absolute(name), absolute(Path("config", "studies", name)))
            paths = [self.find(place), *(p for p in usual if location(p, self.project) == place)]
        else:
            old = migrate.study_files(self.manifest, self.hints, self.results)
            paths = [] if self.origin else old
        return next(filter(Path.is_file, paths), None)

    @property
    def paths(self) -> dict[str, Path]:
        """Where the paths in the study's file led. See `Anchor`."""
        return {key: self.find(place) for key, place in self.origin.get("paths", {}).items()}

    @cached_property
    def listed(self) -> dict[str, str]:
        """The locations of files that only the cache of an earlier release knows."""
        return migrate.listed_files(self.hints, self.results, self.project)

    @property
    def overrides(self) -> dict[str, Any]:
        """The overrides of the last run, with their files' paths of today."""

        def find(given: str) -> str:
            if "/" in given:
                return str(self.find(given))
            if self.origin or not Path(given).suffix and given not in self.listed:
                return given
            if given not in self.listed:
                raise Unlocated(f"The folder of {given} was not recorded.")
            return str(self.find(self.listed[given]))

        return with_paths(self.origin.get("overrides", self.manifest["overrides"]), find)

    @cached_property
    def seen(self) -> Seen:
        """The digests that the user's data files had in the last run."""
        found = {}
        for entry in entries_of(self.manifest):
            fingerprint = entry["fingerprint"]
            for key, place in fingerprint.get("files", {}).items():
                if (digest := fingerprint["data"].get(key)) not in (None, DISPUTED):
                    found[place, reading_of(entry["settings"])] = digest
        return found
