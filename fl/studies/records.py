"""Reading results/<study>/study.json as it was written, and finding the files that it names."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.store.absence import Seen
from fl.store.fingerprint import DISPUTED
from fl.store.folder import Damaged, has_fields, is_fingerprint
from fl.store.identity import reading_of
from fl.store.locations import absolute, is_outside, location, project_of
from fl.studies.paths import with_paths

FORMAT = 1
FILE = "study.json"

_ORIGIN = {
    "file": str | None,
    "definition": str | None,
    "paths": dict,
    "overrides": dict,
    "named": dict,
}


class Unlocated(InputError):
    """Release 0.1.0 kept only the name of a file that was given as an override."""


def study_names(results: Path) -> list[str]:
    return sorted(path.parent.name for path in results.glob(f"*/{FILE}"))


def read_recorded(results: Path, name: str) -> dict[str, Any]:
    path = results / name / FILE
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise Damaged(f"{path} is damaged ({error}). Run its study again.") from None
    if has_fields(manifest, {"format": int}) and manifest["format"] > FORMAT:
        raise InputError(f"{path} comes from a later release. Upgrade fl-gauntlet.")
    if not _is_manifest(manifest):
        raise Damaged(f"{path} is damaged (it lacks some fields). Run its study again.")
    return {"parents": [], "overrides": {}} | manifest | {"name": name}


def _is_manifest(content: Any) -> bool:
    return (
        has_fields(content, {"format": int, "cells": list, "report": dict})
        and ("origin" not in content or has_fields(content["origin"], _ORIGIN))
        and all(
            has_fields(cell, {"id": str, "grids": list, "settings": dict})
            and is_fingerprint(cell.get("fingerprint"))
            for cell in entries_of(content)
        )
    )


def entries_of(manifest: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A manifest's pretrainings and cells."""
    yield from manifest.get("parents", ())
    yield from manifest.get("cells", ())


def hints_path(results: Path, name: str) -> Path:
    return results / "shared" / "origins" / f"{name}.json"


class Record:
    """What the last run of a study left under `results`. It is empty if there was none."""

    def __init__(self, results: Path, name: str, manifest: dict[str, Any] | None = None) -> None:
        self.results, self.name, self.project = results, name, project_of(results)
        try:
            self.manifest = manifest or read_recorded(results, name)
        except (FileNotFoundError, Damaged):
            self.manifest = {}
        self.origin: dict[str, Any] = self.manifest.get("origin", {})
        """Release 0.1.0 wrote none."""

    @cached_property
    def hints(self) -> dict[str, Any]:
        """This machine's cache. It spares reading data, and knows the folders of files afar."""
        try:
            hints = json.loads(hints_path(self.results, self.name).read_bytes())
        except (OSError, ValueError):
            return {}
        return hints if isinstance(hints, dict) else {}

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
            written = [] if self.origin else [self.manifest.get("source"), self.hints.get("study")]
            paths = [absolute(self.results.resolve() / path) for path in written if path]
        return next(filter(Path.is_file, paths), None)

    @property
    def paths(self) -> dict[str, Path]:
        """Where the paths in the study's file led. See `Anchor`."""
        return {key: self.find(place) for key, place in self.origin.get("paths", {}).items()}

    @cached_property
    def listed(self) -> dict[str, str]:
        """What the cache of release 0.1.0 knows: data's locations by name, plugins' by digest."""
        paths = {file["name"]: file["path"] for file in self.hints.get("data", ())}
        paths |= {digest: path for path, digest in self.hints.get("plugins", {}).items()}
        root = self.results.resolve()
        return {key: location(root / path, self.project) for key, path in paths.items()}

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
        found = {}
        for entry in entries_of(self.manifest):
            fingerprint = entry["fingerprint"]
            for key, place in fingerprint.get("files", {}).items():
                if (digest := fingerprint["data"].get(key)) not in (None, DISPUTED):
                    found[place, reading_of(entry["settings"])] = digest
        return found
