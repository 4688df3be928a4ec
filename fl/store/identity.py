"""A cell's id, which names it, and its fingerprint, which tells whether a result is current."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fl import data
from fl.attacks.base import Attack
from fl.data.loading import data_settings
from fl.errors import InputError
from fl.models.catalog import check_shape
from fl.models.loaded import loaded_digest
from fl.models.pretrained import files as pretrained
from fl.settings import hub, plugins, registry
from fl.settings.baseline import BASELINE, differing
from fl.settings.method import Method, with_parts
from fl.settings.reading import plain
from fl.settings.resolve import is_path, resolve
from fl.settings.schema import Settings, affecting
from fl.store.fingerprint import Fingerprint
from fl.store.folder import CellFolder
from fl.store.locations import absolute, location

ENGINE_VERSION = 1
"""Raise it when the round loop, the partition or local training change every cell's numbers."""

_NESTED = ("attack", "watch", "defense", "init_from")
_implied: dict[tuple[str | None, ...], dict[str, Any]] = {}
"""The defaults that follow from data, by its name, digest and `reading_of`."""


@dataclass(frozen=True)
class Cell:
    """One training run: its settings, its id, and the files and code that it depends on."""

    settings: Settings
    project: Path | None = None
    """The folder to which the paths of the user's files are relative. `Store.place` sets it."""
    variants: tuple[str, ...] = ()
    """The suffixes that `Store.place` adds to its id, to that of its pretraining, and so on."""
    digests: tuple[str, ...] = ()
    """The digests of its `lineage`, if `Store.place` has found it under one of its `aliases`."""

    @classmethod
    def of(cls, given: Mapping[str, Any], recalled: Mapping[str, Any] | None = None) -> Cell:
        """The cell that a user's settings describe.

        `recalled` are the defaults that followed from its data, if that is absent now.
        """
        given = plain(given)
        if isinstance(given.get("init_from"), str | Path):
            given["init_from"] = _cell_folder(given["init_from"])
        implied = data.implied_settings(given) if recalled is None else _applied(recalled, given)
        settings = resolve({**implied, **given})
        if settings.text_column is not None:
            check_shape(settings.model, ())
        return cls(settings)

    @cached_property
    def digest(self) -> str:
        """A hash of the settings that decide the numbers and differ from the baseline."""
        return self.digests[0] if self.digests else self.digest_after(self.parent)

    def digest_after(self, parent: Cell | None, precision: str | None = None) -> str:
        """Compute its digest for this pretraining and, if one is given, for that precision."""
        s = self.settings
        values = s.model_dump(mode="json", exclude={*affecting("runtime", "defaults"), *_NESTED})
        values |= {"precision": precision or s.precision}
        for key in _NESTED:
            value = getattr(s, key)
            if isinstance(value, Method):
                values[key] = value.describe(defaults=False)
            elif key == "init_from":
                values[key] = parent.digest if parent else value and hub.portable(value)
            else:
                values[key] = None
        deciding = differing(values, BASELINE["settings"])
        for key in deciding.keys() & {"dataset", "model"}:
            deciding[key] = hub.portable(deciding[key])
        for key in deciding.keys() & {"server_optimizer", "dp"}:
            deciding[key] = deciding[key] and differing(deciding[key], BASELINE[key])
        return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()

    def aliases(self) -> Iterator[tuple[Cell, bool]]:
        """Yield the cell under each id that it may have, and whether that id has a precision.

        Release 0.1.0 let the machine choose the precision, which its ids therefore left out.
        """
        parents = [one for one, _ in self.parent.aliases()] if self.parent else [None]
        for precision in (None, BASELINE["settings"]["precision"]):
            for parent in parents:
                digests = (
                    self.digest_after(parent, precision),
                    *(parent.digests if parent else ()),
                )
                yield replace(self, digests=digests), precision is None

    @cached_property
    def id(self) -> str:
        s = self.settings
        words = (data_word(s.dataset), s.attack.name, s.defense.name, f"s{s.seed}")
        return f"{'-'.join(map(slug, words))}-{self.digest[:12]}{''.join(self.variants[:1])}"

    @cached_property
    def parent(self) -> Cell | None:
        """The pretraining cell, where `init_from` gives settings."""
        start = self.settings.init_from
        return (
            Cell(start, self.project, self.variants[1:], self.digests[1:])
            if isinstance(start, Settings)
            else None
        )

    def lineage(self) -> Iterator[Cell]:
        """The cell, its pretraining, and so on."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    @cached_property
    def data_sets(self) -> dict[str, str]:
        """The names or paths of the data sets that it reads, by their keys in a fingerprint."""
        methods = with_parts(self.settings.methods)
        found: dict[str, str] = {}
        for name in (self.settings.dataset, *(name for one in methods for name in one.files())):
            key = hub.portable(name)
            while key in found and absolute(found[key]) != absolute(name):
                key += "'"
            found[key] = name
        return found

    @cached_property
    def model_folder(self) -> Path | None:
        """Where its pretrained model lies, or will once it is downloaded."""
        s = self.settings
        return hub.folder_of("model", s.model, s.data_dir) if hub.is_prefixed(s.model) else None

    @cached_property
    def downloads(self) -> dict[str, Path]:
        """The paths of the named data sets and model that it reads, by their fingerprint keys."""
        s, found = self.settings, {}
        for key, name in self.data_sets.items():
            if hub.is_prefixed(name):
                found[key] = hub.folder_of("dataset", name, s.data_dir)
            else:
                found[key] = s.data_dir / f"{name}.npz"
        if self.model_folder:
            found[hub.portable(s.model)] = self.model_folder
        return {key: path for key, path in found.items() if key not in self.files}

    def fetch(self) -> None:
        """Download the data sets and the model, where they are named and absent."""
        s = self.settings
        for name in self.data_sets.values():
            data.prepare(name, s.data_dir)
        pretrained.prepare(s.model, s.data_dir)

    @cached_property
    def files(self) -> dict[str, Path]:
        """The user's own files that decide its numbers, by their keys in a fingerprint."""
        s = self.settings
        found = {key: absolute(name) for key, name in self.data_sets.items() if is_path(name)}
        for name in (s.dataset, s.model):
            if folder := hub.own_folder(name):
                found[hub.portable(name)] = absolute(folder)
        if isinstance(s.init_from, str):
            found["init_from"] = absolute(s.init_from)
        named = {path.resolve(): absolute(path) for path in s.plugins}
        for key, entry in self._entries().items():
            if entry.origin and (file := entry.origin.file) and "site-packages" not in file.parts:
                found[key] = named.get(file, file)
        return found

    @property
    def has_own_data(self) -> bool:
        source = registry.find("dataset", self.settings.dataset)
        return source is None or source.plugin is not None

    def stored_settings(self) -> dict[str, Any]:
        """The resolved settings as results hold them, with no path of this machine."""
        s = self.settings
        values = {key: value for key, value in s.describe().items() if key != "data_dir"}
        values["dataset"], values["model"] = hub.portable(s.dataset), hub.portable(s.model)
        values["plugins"] = [plugin.name for plugin in s.plugins]
        for key, attack in (("attack", s.attack), ("watch", s.watch)):
            if isinstance(attack, Attack):
                values[key] = attack.describe_portable()
        if self.parent:
            values["init_from"] = self.parent.id
        elif isinstance(s.init_from, str):
            values["init_from"] = Path(s.init_from).name
        return values

    def frozen_settings(self) -> dict[str, Any]:
        """The resolved settings with absolute paths, for a process in any working folder."""
        s = self.settings
        values = s.describe()
        values["data_dir"] = str(s.data_dir.absolute())
        values["plugins"] = [str(plugin.absolute()) for plugin in s.plugins]
        values["dataset"], values["model"] = _anchored(s.dataset), hub.absolute(s.model)
        for role in ("attack", "watch"):
            if values[role] and values[role]["name"] == "edge_case":
                values[role]["images"] = _anchored(values[role]["images"])
        if self.parent:
            values["init_from"] = self.parent.frozen_settings()
        elif isinstance(s.init_from, str):
            values["init_from"] = str(Path(s.init_from).absolute())
        return values

    def fingerprint(self) -> Fingerprint:
        s = self.settings
        entries = self._entries()
        versions = {key: entry.version for key, entry in entries.items()}
        digests = {key: data.digest(name, s) for key, name in self.data_sets.items()}
        if isinstance(s.init_from, str):
            digests["init_from"] = weights_digest(Path(s.init_from))
        if self.model_folder:
            digests[hub.portable(s.model)] = pretrained.digest(self.model_folder)
        fingerprint: Fingerprint = {
            "settings": self.digest,
            "methods": {"engine": str(ENGINE_VERSION), **versions},
            "data": digests,
            "parent": self.parent.fingerprint() if self.parent else None,
        }
        if any(entry.origin for entry in entries.values()):
            fingerprint["inputs"] = self._inputs(digests[hub.portable(s.dataset)])
        if self.project and self.files:
            files = self.files | {key: module.file for key, module in self.modules.items()}
            fingerprint["files"] = {key: location(at, self.project) for key, at in files.items()}
        if self.project and self.has_own_data and (digest := digests[hub.portable(s.dataset)]):
            key = s.dataset, digest, reading_of(s)
            if key not in _implied:
                # Naming the plugins again could load an edit that this cell does not run.
                _implied[key] = data.implied_settings(data_settings(vars(s)) | {"plugins": ()})
            fingerprint["implied"] = _implied[key]
        return fingerprint

    @cached_property
    def modules(self) -> dict[str, plugins.Module]:
        """The user's own modules that its plugins import, by their keys in a fingerprint."""
        origins = (entry.origin for entry in self._entries().values() if entry.origin)
        return {f"module {one.name}": one for origin in origins for one in origin.modules}

    def _inputs(self, data_digest: str | None) -> dict[str, str | None]:
        s, model = self.settings, registry.lookup("model", self.settings.model)
        inputs: dict[str, str | None] = {key: one.digest for key, one in self.modules.items()}
        if model.origin:
            as_of = model.origin, model.value, plugins.call
            sizes = data.sizes(s.dataset, s) if data_digest else None
            inputs["the initial weights"] = sizes and loaded_digest(s.model, *sizes, as_of)
        return inputs

    def _entries(self) -> dict[str, registry.Entry]:
        """The registered things that it runs, by `role:name`."""
        s = self.settings
        entries = {f"model:{hub.portable(s.model)}": registry.lookup("model", s.model)}
        if source := registry.find("dataset", s.dataset):
            entries[f"dataset:{source.name}"] = source
        for method in with_parts(s.methods):
            entries[f"{method.role}:{method.name}"] = registry.lookup(method.role, method.name)
        return entries


def _anchored(dataset: str) -> str:
    return str(Path(dataset).absolute()) if is_path(dataset) else hub.absolute(dataset)


def data_word(dataset: str) -> str:
    """Return the word for a data set in an id."""
    return Path(hub.parts(dataset)[1] if hub.is_prefixed(dataset) else dataset).stem


def slug(word: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", word.lower())[:24]


def plain_id(id: str) -> str:
    """An id without the variant that keeps it apart from another file's cell."""
    return "-".join(id.split("-")[:5])


def reading_of(settings: Settings | Mapping[str, Any]) -> str:
    """The settings on which a file's digest depends, as JSON. Stored ones may lack defaults."""
    values = vars(settings) if isinstance(settings, Settings) else settings
    return json.dumps(
        {key: values.get(key, BASELINE["settings"][key]) for key in affecting("reading")}
    )


def weights_digest(folder: Path) -> str | None:
    result = CellFolder(folder).read_result()
    return result.get("weights_sha256") if result else None


def _cell_folder(given: str | Path) -> str | Path:
    """Return the cell folder that a path in `init_from` names. Its weights.pt may stand for it."""
    path = Path(given).expanduser()
    if path == CellFolder(path.parent).weights:
        return str(path.parent)
    if path.is_file():
        raise InputError(
            f"init_from takes a finished cell's folder or its weights.pt, not the file {given}. "
            "To start from other weights, load them in a model plugin."
        )
    return given


def _applied(recalled: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Reconstruct what `data.implied_settings(given)` returned while the data was present."""
    implied = dict(recalled)
    if "model" in implied and "preset" in given:
        implied["watch"] = None
    partition = given.get("partition", "dirichlet" if "beta" in given else "natural")
    if str(partition).strip().lower() != "natural" or str(given.get("beta")).lower() == "iid":
        return {key: implied[key] for key in implied.keys() - {"partition", "clients"}}
    return implied
