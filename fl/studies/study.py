"""A study's YAML file, read into checked cells."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fl.errors import InputError, unknown
from fl.settings import hub
from fl.settings.plugins import load_plugins, read_afresh
from fl.settings.reading import plain, read_yaml
from fl.settings.resolve import is_path
from fl.settings.schema import Settings, affecting
from fl.store.identity import Cell
from fl.store.locations import location
from fl.store.placement import Store
from fl.studies.grids import Grid, check_size
from fl.studies.paths import Anchor, with_paths
from fl.studies.recorded import RecordedStudy
from fl.studies.tuned import Tuning
from fl.tuning.protocol import Protocol
from fl.tuning.searches import Make, Point, searches_for

RESERVED = ("all", "cells", "shared", "tables")
"""Folders of results/ and targets of the workflow."""
REPORT_KEYS = ("tables", "figures", "inspect", "names", "searched")
_GRID_KEYS = ("settings", "grid", "cells")
_DEFINING = ("plugins", "settings", "grid", "grids")
_KEYS = ("description", *_DEFINING, "tune", "published", *REPORT_KEYS)


@dataclass(frozen=True)
class Study:
    name: str
    """The file's stem, and after a `+` any overrides: such a run is not the study itself."""
    description: str
    cells: list[Cell]
    """An id recurs only where two presets or protocols come out equal."""
    grids: list[list[str]]
    """For each cell, the grids that hold it."""
    report: dict[str, Any]
    overrides: dict[str, Any]
    """Those that change the numbers."""
    path: Path | None = None
    definition: str | None = None
    """A digest of the keys of its file that decide its cells."""
    paths: Mapping[str, Path] = field(default_factory=dict)
    """Where the paths in its file led. See `Anchor`."""
    given: Mapping[str, Any] = field(default_factory=dict)
    """The overrides with which to read its file again."""
    tuning: Tuning | None = None
    """If the study has `tune`, its `cells` get their chosen values when it is `placed`."""
    draws: list[Cell] = field(default_factory=list)
    """The cells from which those values are chosen."""


def read_study(
    path: Path | str, overrides: Mapping[str, Any] | None = None, results: Path | None = None
) -> Study:
    """Read and check a whole study. `overrides` replace its settings and axes.

    Where its files are absent, what `results` holds of them stands in.
    """
    read_afresh()
    path, overrides = Path(path), plain(overrides or {})
    name = _name(path.stem, _deciding(overrides))
    record = RecordedStudy(results, name) if results else None
    if record and (other := _other_files(record, overrides)):
        name = f"{name}-{other}"
        record = RecordedStudy(record.results, name)
    return study_of(
        path, name, overrides, record, Anchor(path.parent, record.paths if record else {})
    )


def study_of(
    path: Path,
    name: str,
    overrides: Mapping[str, Any],
    record: RecordedStudy | None,
    anchor: Anchor,
) -> Study:
    content = read_yaml(path)
    with about(f"Study {path}"):
        check_name(path.stem)
        check_keys(content)
        load_plugins(plugins_of(content, anchor))
        written, make = grids_of(content, anchor), cell_maker(record)
        tuning: Tuning | None = None
        draws: list[Cell] = []
        if "tune" in content:
            protocol = Protocol.of(content["tune"])
            cells, grids, tuning, draws = expand_tuned(written, overrides, protocol, make)
        else:
            cells, grids = expand(written, overrides, make)
        report = report_of(content, path.parent)
    deciding = _deciding(overrides)
    return Study(
        name=name,
        description=description_of(content, deciding),
        cells=cells,
        grids=grids,
        report=report,
        overrides=deciding,
        path=path,
        definition=definition_of(content),
        paths=anchor.found,
        given={
            key: overrides[key] for key in (*deciding, "data_dir", "plugins") if key in overrides
        },
        tuning=tuning,
        draws=draws,
    )


def cell_maker(record: RecordedStudy | None) -> Make:
    if record is None:
        return Cell.of
    store = Store(record.results)
    return lambda given: store.cell(given, record.seen)


def definition_of(content: Mapping[str, Any]) -> str:
    keys = (*_DEFINING, "tune") if "tune" in content else _DEFINING
    defining = json.dumps([content.get(key) for key in keys], default=str)
    return hashlib.sha256(defining.encode()).hexdigest()[:12]


def located(overrides: Mapping[str, Any], project: Path) -> dict[str, Any]:
    """Overrides as JSON, with their files by location."""
    values = json.loads(json.dumps(overrides, default=_as_json))

    def locate(path: str) -> str:
        if not is_path(path):  # The name of a plugin's data set, before that is loaded.
            return path
        place = location(Path(path).expanduser(), project)
        return place if "/" in place else f"./{place}"

    return with_paths(values, locate)


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, range) else str(value)


def _deciding(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _shown(value) for key, value in overrides.items() if key not in affecting("runtime")
    }


def _other_files(record: RecordedStudy, overrides: Mapping[str, Any]) -> str | None:
    """A hash of the overrides, if the recorded run had other files of the same names in them."""
    ours, theirs = (
        {key: value for key, value in values.items() if key not in affecting("runtime")}
        for values in (located(overrides, record.project), record.origin.get("overrides", {}))
    )
    if not theirs or ours == theirs:
        return None
    return hashlib.sha256(json.dumps(ours, sort_keys=True).encode()).hexdigest()[:6]


def check_keys(content: Mapping[str, Any]) -> None:
    for key in content:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)


def check_name(name: str) -> None:
    if name.lower() in RESERVED or not re.fullmatch(r"\w[^/\\{}]*", name):
        raise InputError(
            f"A study cannot be named '{name}'. A name starts with a letter or digit, holds no "
            f"slash or brace, and is none of {', '.join(RESERVED)}."
        )


def report_of(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """What the study in `folder` declares for its report."""
    report = {key: content[key] for key in REPORT_KEYS if content.get(key) is not None}
    if content.get("published") is not None:
        report["published"] = _published(content["published"], folder)
    return report


def _published(given: Any, folder: Path) -> dict[str, Any]:
    if not isinstance(given, str):
        raise InputError(f"'published' must be the path of a CSV file, not {given!r}.")
    from fl.data.tables.published import read_published  # It loads pandas.

    path = folder / Path(given).expanduser()
    return {"file": path.name, "rows": read_published(path)}


def description_of(content: Mapping[str, Any], overrides: Mapping[str, Any]) -> str:
    text = str(content.get("description") or "").strip()
    if not overrides:
        return text
    return f"Not the study as written: run with {_assignments(overrides)}. {text}".strip()


def expand(
    grids: Mapping[str, Grid], overrides: Mapping[str, Any], make: Make
) -> tuple[list[Cell], list[list[str]]]:
    """The distinct cells of the grids, and for each the grids that hold it."""
    points = list(_points(grids, overrides, make))
    holders = _distinct(points, [0] * len(points))
    return [points[at][1].cell for at in holders], list(holders.values())


def expand_tuned(
    grids: Mapping[str, Grid], overrides: Mapping[str, Any], protocol: Protocol, make: Make
) -> tuple[list[Cell], list[list[str]], Tuning, list[Cell]]:
    """Return what `expand` does, then how those cells are tuned, and the cells of the draws."""
    points = list(_points(grids, overrides, make))
    with about("Tuning"):
        searches, positions = searches_for([point for _, point in points], protocol, make)
        holders = _distinct(points, positions)
        tuning = Tuning(
            protocol, searches, [(positions[at], points[at][1].given) for at in holders]
        )
        given = list(tuning.draw_settings())
        check_size(len(holders) + len(given))
        draws = list(map(make, given))
    return [points[at][1].cell for at in holders], list(holders.values()), tuning, draws


def _points(
    grids: Mapping[str, Grid], overrides: Mapping[str, Any], make: Make
) -> Iterator[tuple[str, Point]]:
    """Yield every cell of every grid, after the name of that grid."""
    grids = {name: _overridden(grid, overrides) for name, grid in grids.items()}
    check_size(sum(grid.size for grid in grids.values()))
    for_parents = {key: value for key, value in overrides.items() if key.startswith("init_from.")}
    for name, grid in grids.items():
        for point in grid.points():
            given = {**grid.settings, **point}
            if _is_pretrained(given):
                given |= for_parents
            try:
                cell = make(given)
            except InputError as error:
                place = [f"grid '{name}'"] if len(grids) > 1 else []
                place += [f"cell {_assignments(point)}"] if point else []
                raise InputError(f"{', '.join(place)}: {error}" if place else error) from None
            yield name, Point(given, cell, tuple(point))


def _distinct(points: list[tuple[str, Point]], searches: list[int]) -> dict[int, list[str]]:
    """Return the grids that hold each distinct cell, by the position of its first point.

    Cells that different `searches` will tune are distinct, even if they are equal so far.
    """
    firsts: dict[tuple[Any, ...], int] = {}
    holders: dict[int, list[str]] = {}
    for at, (name, (_, cell, _)) in enumerate(points):
        files = (file for part in cell.lineage() for file in part.files.values())
        key = (searches[at], cell.id, cell.settings.preset, cell.settings.protocol, *files)
        if (first := firsts.setdefault(key, at)) != at:
            _check_same_runtime(points[first][1].cell, cell)
        if name not in holders.setdefault(first, []):
            holders[first].append(name)
    return holders


def with_parents(cells: Iterable[Cell]) -> dict[str, Cell]:
    """The cells and their pretrainings by id, each parent before its children."""
    found: dict[str, Cell] = {}
    for cell in cells:
        if (parent := cell.parent) and parent.id not in found:
            found |= with_parents([parent])
        found.setdefault(cell.id, cell)
    return found


def cell_files(settings: Settings) -> list[str]:
    """The data sets that a cell reads, by name or path."""
    return [settings.dataset, *(name for method in settings.methods for name in method.files())]


def _check_same_runtime(one: Cell, other: Cell) -> None:
    for key in sorted(affecting("runtime")):
        if getattr(one.settings, key) != getattr(other.settings, key):
            raise InputError(
                f"Two cells differ only in '{key}', which is no part of an id, so both would be "
                f"{one.id}. To compare them, run the study twice with two results folders."
            )


def plugins_of(content: Mapping[str, Any], anchor: Anchor) -> list[Any]:
    named = _as_list(content.get("plugins"))
    named = named + _as_list(_mapping(content, "settings").get("plugins"))
    if not all(isinstance(path, str) for path in named):
        raise InputError(f"'plugins' cannot be {named!r}: give paths of Python files.")
    return with_paths(named, anchor, "plugins")


def grids_of(content: Mapping[str, Any], anchor: Anchor) -> dict[str, Grid]:
    if "grid" in content and "grids" in content:
        raise InputError("Give either 'grid' or 'grids', not both.")
    if not any(content.get(key) for key in ("settings", "grid", "grids")):
        raise InputError("It has no 'settings', 'grid' or 'grids'.")
    common = with_paths(_mapping(content, "settings"), anchor)
    common.pop("plugins", None)
    if plugins := plugins_of(content, anchor):
        common["plugins"] = plugins
    parts = _mapping(content, "grids") or {"main": {"grid": content.get("grid")}}
    grids = {}
    for name in parts:
        part = _mapping(parts, name)
        for key in part:
            if key not in _GRID_KEYS:
                raise unknown(f"key of grid '{name}':", key, _GRID_KEYS)
        cells = part.get("cells", [{}])
        if not cells or not isinstance(cells, list) or not all(isinstance(c, dict) for c in cells):
            raise InputError(f"The 'cells' of grid '{name}' must be a list of settings.")
        settings, axes = (with_paths(_mapping(part, key), anchor) for key in ("settings", "grid"))
        grids[str(name)] = Grid.of({**common, **settings}, axes, with_paths(cells, anchor))
    return grids


def _overridden(grid: Grid, overrides: Mapping[str, Any]) -> Grid:
    return grid.overridden(
        {key: value for key, value in overrides.items() if not key.startswith("init_from.")}
    )


def _is_pretrained(given: Mapping[str, Any]) -> bool:
    dotted = any(str(key).startswith("init_from.") for key in given)
    return dotted or isinstance(given.get("init_from"), Mapping)


def _mapping(content: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = content.get(key)
    if not isinstance(value, Mapping | None):
        raise InputError(f"'{key}' must be a mapping of names to values, not {value!r}.")
    return value or {}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _shown(value: Any) -> Any:
    """An override as a manifest holds it: JSON, with files by name alone."""
    if isinstance(value, Mapping):
        return {key: _shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_shown(item) for item in value]
    return hub.portable(str(value)) if isinstance(value, str | Path) else value


def _assignments(values: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"
        for key, value in values.items()
    )


def _name(stem: str, overrides: Mapping[str, Any]) -> str:
    if not overrides:
        return stem
    text = _assignments(dict(sorted(overrides.items())))
    slug = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:40]
    return f"{stem}+{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


@contextmanager
def about(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
