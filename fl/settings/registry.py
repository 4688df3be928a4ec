"""Attacks, defenses, models, data sets and metrics by name."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from fl.errors import InputError, unknown
from fl.settings import hub, plugins
from fl.settings.method import Context, Method
from fl.settings.plugins import Origin, by_code, is_current, load_installed, origin_of
from fl.settings.values import spelling

ROLES = ("attack", "defense", "model", "dataset")
_PACKAGES = ("fl.attacks", "fl.defenses")
_CATALOGS = ("fl.models.catalog", "fl.data.catalog")
_ZOO = "fl.models.zoo"


@dataclass(frozen=True)
class Entry:
    name: str
    value: Any
    version: str
    origin: Origin | None = None
    """Where it was registered, unless it is built in."""

    @property
    def plugin(self) -> str | None:
        """The name of the file that registered it, unless it is built in."""
        return self.origin.name if self.origin else None

    @property
    def doc(self) -> str:
        """Its own docstring, never an inherited one."""
        return inspect.cleandoc(self.value.__doc__ or "")


_entries: dict[str, dict[str, Entry]] = {role: {} for role in (*ROLES, "metric")}

M = TypeVar("M", bound=type[Method])
F = TypeVar("F", bound=Callable[..., Any])


def register(method: M) -> M:
    """Class decorator: make an attack or a defense available by its `name`."""
    if not (isinstance(method, type) and issubclass(method, Method) and hasattr(method, "role")):
        raise InputError("fl.register takes a subclass of fl.Defense or fl.Attack.")
    own = vars(method)
    if "name" not in own:
        raise InputError(f'{method.__name__} needs a line such as `name = "mine"`, with no type.')
    names = (method.name, *own.get("aliases", ()))
    return _adder(method.role, names, method.version, _caller())(method)


def register_model(name: str, version: int = 1) -> Callable[[F], F]:
    """Decorate `build(shape, classes) -> nn.Module`; `shape` is one input's, channels first."""
    return _adder("model", (name,), version, _caller())


def register_dataset(name: str, version: int = 1) -> Callable[[F], F]:
    """Decorate `load(data_dir)`, which returns the arrays that an .npz would hold, by key."""
    return _adder("dataset", (name,), version, _caller())


def add_metric(name: str, metric: Any, module: dict[str, Any]) -> None:
    """For `fl.register_metric`, which the module with these globals has called."""
    _adder("metric", (name,), 1, module)(metric)


def _caller() -> dict[str, Any]:
    """The globals of the module that is registering something."""
    return sys._getframe(2).f_globals


def _adder(
    role: str, names: tuple[str, ...], version: int, module: dict[str, Any]
) -> Callable[[F], F]:
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise InputError(f"A {role} needs a name of letters, digits and _, not {name!r}.")

    def add(value: F) -> F:
        entry = Entry(names[0], value, str(version))
        if not module.get("__name__", "").startswith("fl."):
            _load_built_in()
            origin = origin_of(value, module)
            entry = Entry(names[0], value, by_code(f"{version}+{origin.digest}"), origin)
        for name in names:
            if holder := _held(role, name):
                _check_free(role, name, holder.origin, entry.origin)
        _entries[role] |= dict.fromkeys(map(spelling, names), entry)
        return value

    return add


def _check_free(role: str, name: str, holder: Origin | None, new: Origin | None) -> None:
    if holder and (holder.yields_to(new) or plugins.give_way(holder)):
        return
    ours, theirs = new and new.name, holder and holder.name
    if holder and new and ours == theirs and holder.file != new.file:
        ours, theirs = str(new.file), str(holder.file)
    owner = f"plugin {theirs}" if holder else f"a built-in {role}"
    raise InputError(f"The {role} name '{name}' of plugin {ours} is already taken by {owner}.")


@contextmanager
def apart() -> Iterator[None]:
    """Plugins loaded inside meet no others, and are gone afterwards."""
    _load_built_in()
    load_installed()
    before = {role: dict(named) for role, named in _entries.items()}
    with plugins.unloaded():
        try:
            yield
        finally:
            for role, named in _entries.items():
                imported = {
                    name: entry
                    for name, entry in named.items()
                    if entry.origin and not plugins.is_named(entry.origin)
                }
                _entries[role] = imported | before[role]


def _held(role: str, name: str) -> Entry | None:
    entry = _entries[role].get(spelling(name))
    return entry if entry and (not entry.origin or is_current(entry.origin)) else None


@cache
def _load_built_in() -> None:
    for package in _PACKAGES:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    for catalog in _CATALOGS:
        import_module(catalog)


def entries(role: str) -> list[Entry]:
    """Everything registered, by name. torchvision's models are not listed."""
    _load_built_in()
    load_installed()
    named = {entry.name: entry for name in _entries[role] if (entry := _held(role, name))}
    return [named[name] for name in sorted(named)]


def find(role: str, name: str) -> Entry | None:
    _load_built_in()
    load_installed()
    if role == "model" and hub.is_prefixed(name):
        return Entry(hub.canonical(name), None, hub.model_version(name))
    entry = _held(role, name)
    if entry is None and role == "model":
        return import_module(_ZOO).find(name)
    return entry


def lookup(role: str, name: str) -> Entry:
    entry = find(role, name)
    if entry is None:
        known = [entry.name for entry in entries(role)]
        raise unknown(role, name, known + (import_module(_ZOO).names() if role == "model" else []))
    return entry


def unverified_remarks(role: str, name: str) -> list[str]:
    """Return a remark if this method is unverified, or one for each such stage of a chain `a+b`.

    Parameters in parentheses are ignored. A plugin that is not loaded gets none.
    """
    stages = dict.fromkeys(re.sub(r"\(.*?\)", "", name).split("+"))
    found = filter(None, (find(role, stage) for stage in stages))
    return [f"{e.name} is unverified. {e.value.unverified}" for e in found if e.value.unverified]


def as_mapping(role: str, spec: Any) -> dict[str, Any]:
    """A method as users write it (`krum`, `{name: krum, f: 2}`, `[a, b]`, `a+b`), as a mapping."""
    if role == "defense" and isinstance(spec, str) and "+" in spec:
        spec = [stage.strip() for stage in spec.split("+")]
    if role == "defense" and isinstance(spec, list | tuple):
        return {"name": "chain", "stages": list(spec)}
    if isinstance(spec, str):
        return {"name": spec}
    if isinstance(spec, Mapping) and isinstance(spec.get("name"), str):
        return dict(spec)
    problem = "has no value" if spec is None else f"cannot be {spec!r}"
    raise InputError(f"The {role} {problem}: give a name, or a mapping with 'name' and parameters.")


def build(role: str, spec: Any, context: Context) -> Any:
    """The attack or defense that `spec` names, with its defaults filled and conditions checked."""
    given = as_mapping(role, spec)
    return lookup(role, given.pop("name")).value.build(given, context)
