"""A study's cells as flat rows of settings, each with its outcome.

In a *searched* grid, each defense faces the attack that a search chose for it. Tables see the
grid's name in place of that attack, so that all defenses stand in one column.

A row also records the versions of its data and methods, so that tables never mix two versions.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from fl.errors import InputError, unknown
from fl.report.load import cell_files
from fl.report.load.metrics import ADDED_LATER, BUILT_IN
from fl.settings import registry
from fl.settings.baseline import BASELINE
from fl.settings.schema import affecting
from fl.settings.server import PARAMETERS
from fl.store import migrate
from fl.store.folder import CellFolder, cell_folder
from fl.store.status import FINISHED
from fl.studies.status import entry_status

ROLES = ("attack", "watch", "defense")
"""The settings that hold a method."""
GROUPS = ("server_optimizer", "dp")
"""The other settings that have parameters. Tables treat them like methods."""


class Source(NamedTuple):
    """A data set or method that a result was made from, and that can have several versions."""

    name: str
    """Its name in a note, such as `defense krum`."""
    read_as: tuple = ()
    """For data, the settings that choose it and say how it is read. Its digest depends on them."""


@dataclass(frozen=True, eq=False)
class Row:
    """One cell of a study: its settings and, if it has finished, its result."""

    id: str
    grids: tuple[str, ...]
    settings: dict[str, Any]
    """The settings as `flatten` returns them."""
    axes: dict[str, Any]
    """The settings as tables and filters see them. For example, a chain is named `a+b` here."""
    status: str = "missing"
    result: dict[str, Any] | None = None
    """The content of result.json, with the metrics that follow from rounds.csv if that exists.

    It is None unless the cell is done or diverged, so a stale number is never shown.
    """
    folder: CellFolder = CellFolder(Path())
    remarks: tuple[str, ...] = ()
    versions: Mapping[Source, str] = field(default_factory=dict)
    """The cell's version of each source on which the study's cells disagree."""
    searched_attack: str = ""
    """In a `searched` grid, the label of the cell's attack, which `axes` leaves out."""
    tuned: bool = False
    """Whether tuning chose some of its settings. `axes` leaves out their values."""
    cause: str = ""
    """Why the cell has failed, or is stale or damaged."""
    round: int = 0
    """The number of rounds that it has trained."""
    style: int | None = None
    """The number of its defense's colour and dashes in all figures of the study."""

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    def lacks_metric(self, metric: str) -> bool:
        """Whether the result is older than the metric, or lacks a file that the metric reads."""
        later = metric in ADDED_LATER or metric not in BUILT_IN
        return later and self.result is not None and metric not in self.result["metrics"]

    def damaged(self) -> "Row":
        return replace(self, status="damaged", result=None, remarks=(), versions={})


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn settings into scalars: a method becomes its name, with keys such as `defense.drop`.

    A setting that did not yet exist when these were stored gets its baseline value.
    """
    flat = {}
    newer = {key: value for key, value in BASELINE["settings"].items() if key not in settings}
    for key, value in {**settings, **newer}.items():
        if key in (*ROLES, *GROUPS) and value:
            flat[key], parameters = _name_and_parameters(key, value)
            flat |= {f"{key}.{name}": _scalar(v) for name, v in parameters.items()}
        elif key not in affecting("runtime"):
            flat[key] = _scalar(value)
    return flat


def _name_and_parameters(key: str, value: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    if key == "dp":
        return "gaussian", value
    if key == "server_optimizer":
        return value["name"], {name: value[name] for name in PARAMETERS[value["name"]]}
    return value["name"], {name: v for name, v in value.items() if name != "name"}


def _scalar(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def planned_rows(manifest: Mapping[str, Any]) -> list[Row]:
    """Return a manifest's cells without their outcomes, which is enough to check declarations."""
    return _apply_searched_grids(manifest, cell_rows(manifest))


def cell_rows(manifest: Mapping[str, Any]) -> list[Row]:
    """Return exactly one row for each of a manifest's cells, without its outcome."""
    rows = _planned(manifest["cells"])
    if "searches" not in manifest:
        return rows
    searches = (manifest["searches"][cell["search"]] for cell in manifest["cells"])
    return list(map(_as_tuned, rows, searches))


def _as_tuned(row: Row, search: Mapping[str, Any]) -> Row:
    """Hide the chosen values from tables, where each would otherwise make a subtable of its own.

    A client setting keeps the value from which it was tuned, since that is part of the task.
    """
    axes = {
        name: "tuned" if "." in name else f"tuned from {default:g}"
        for name, default in search["trials"][0]["values"].items()
    }
    return replace(row, axes=row.axes | axes, tuned=bool(axes))


def _apply_searched_grids(manifest: Mapping[str, Any], rows: list[Row]) -> list[Row]:
    """Give a cell one row for each searched grid that holds it, and one for all its other grids."""
    if not (named := _searched_grids(manifest)):
        return rows
    found = []
    for row, cell in zip(rows, manifest["cells"], strict=True):
        if others := tuple(grid for grid in row.grids if grid not in named):
            found.append(replace(row, grids=others, axes=_axes_in(None, row.axes)))
        attack = _attack_label(cell["settings"]["attack"])
        found += [
            replace(row, grids=(grid,), axes=_axes_in(grid, row.axes), searched_attack=attack)
            for grid in row.grids
            if grid in named
        ]
    _check_single([(row.id, row.axes) for row in found if row.searched_attack])
    return found


def _planned(cells: Sequence[Mapping[str, Any]]) -> list[Row]:
    rows = []
    pretrainings: dict[tuple, dict[str, int]] = defaultdict(dict)
    for cell in cells:
        settings = flatten(cell["settings"])
        axes = {**settings, **_stages(cell["settings"]["defense"])}
        axes.pop("defense.stages", None)
        axes["backdoor"] = settings["watch"] or settings["attack"]
        if settings["partition"] not in ("dirichlet", "uneven"):
            axes["beta"] = settings["partition"]
        if cell["fingerprint"]["parent"]:
            # The id of a pretraining changes with every setting that it inherits, even the seed.
            # So tables use a number, which only tells apart those of otherwise equal cells.
            rest = tuple(
                value
                for key, value in settings.items()
                if key.split(".")[0] not in (*ROLES, "init_from", "malicious")
            )
            known = pretrainings[rest]
            number = known.setdefault(settings["init_from"], len(known) + 1)
            axes["init_from"] = f"pretraining {number}"
        rows.append(Row(cell["id"], tuple(cell["grids"]), settings, axes))
    return rows


def _stages(defense: Mapping[str, Any]) -> dict[str, Any]:
    """Return the axes of a chain: its name as `a+b`, and parameters such as `defense.a.drop`."""
    if defense["name"] != "chain":
        return {}
    names = [stage["name"] for stage in defense["stages"]]
    axes = {"defense": "+".join(names)}
    for position, stage in enumerate(defense["stages"], 1):
        owner = stage["name"] if names.count(stage["name"]) == 1 else f"stage{position}"
        axes |= {f"defense.{owner}.{k}": _scalar(v) for k, v in stage.items() if k != "name"}
    return axes


def read_rows(results: Path, manifest: Mapping[str, Any], *, with_rounds: bool = True) -> list[Row]:
    """Read every cell of the study, in its order. A cell that is still running counts as missing.

    With `with_rounds`, the metrics from rounds.csv are computed too, which takes most of the time.
    """
    pairs = zip(cell_rows(manifest), manifest["cells"], strict=True)
    rows = [_read(results, *pair, with_rounds) for pair in pairs]
    rows = _with_precisions(rows)
    sources = conflicting_sources(row.versions for row in rows)
    rows = [
        replace(row, versions={s: row.versions[s] for s in sources if s in row.versions})
        for row in rows
    ]
    return _apply_searched_grids(manifest, rows)


def _with_precisions(rows: list[Row]) -> list[Row]:
    """Replace `precision: auto`, which older studies hold, by the precision that a cell used."""
    used = {row.id: row.result["settings"]["precision"] for row in rows if row.result}
    meant = migrate.precisions({row.id: row.settings["precision"] for row in rows}, used)

    def resolved(row: Row) -> Row:
        own = {"precision": meant[row.id]}
        return replace(row, settings=row.settings | own, axes=row.axes | own)

    return [resolved(row) if row.id in meant else row for row in rows]


def _read(results: Path, planned: Row, cell: Mapping[str, Any], with_rounds: bool) -> Row:
    state = entry_status(results, cell)
    status = "missing" if state.state in ("running", "queued") else state.state
    row = replace(planned, status=status, folder=cell_folder(results, planned.id))
    row = replace(row, round=state.round, cause="" if status == "missing" else state.cause or "")
    if state.result is None or status not in FINISHED:
        return row
    result = {"settings": cell["settings"], **state.result}
    if with_rounds and row.folder.has(row.folder.rounds):
        try:
            result["metrics"] = result["metrics"] | cell_files.metrics_by_round(row.folder, result)
        except cell_files.UnreadableFile:
            return row.damaged()
    versions = _versions_of(result["fingerprint"], row.settings)
    # These are not stored with the cell, since a method may be verified after it has run.
    marks = [m for r in ("attack", "defense") for m in registry.unverified_remarks(r, row.axes[r])]
    return replace(row, result=result, remarks=(*state.remarks, *marks), versions=versions)


def _searched_grids(manifest: Mapping[str, Any]) -> list[str]:
    """Return the grids that the study lists under `searched`, and refuse unknown names."""
    given = manifest.get("report", {}).get("searched", [])
    named = given if isinstance(given, list) else [given]
    grids = {grid for cell in manifest["cells"] for grid in cell["grids"]} if named else set()
    for name in named:
        if not isinstance(name, str) or name not in grids:
            raise unknown("grid in 'searched':", str(name), grids)
    return named


def _axes_in(grid: str | None, axes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a cell's axes in a searched grid, or with `grid=None` in the study's other grids."""
    if grid is None:
        return {**axes, "malicious": 0.0} if axes["attack"] == "none" else dict(axes)
    others = {axis: value for axis, value in axes.items() if not axis.startswith("attack.")}
    return others | {"attack": grid, "backdoor": grid, "attack_stop": None}


def _attack_label(attack: Mapping[str, Any]) -> str:
    """Return an attack's name and, for a built-in attack, the parameters that are not defaults."""
    entry = registry.find("attack", attack["name"])
    fields = entry.value.model_fields if entry and not entry.plugin else {}
    own = [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in attack.items()
        if key in fields and not isinstance(value, list) and value != fields[key].default
    ]
    return f"{attack['name']}({', '.join(own)})" if own else attack["name"]


def _check_single(cells: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    """Refuse two cells of a searched grid that differ only in their attack.

    They would take the same place in a table, and one would be hidden. `cells` holds pairs of an id
    and axes.
    """
    seen: dict[frozenset[tuple[str, Any]], str] = {}
    for id, axes in cells:
        if (other := seen.setdefault(frozenset(axes.items()), id)) != id:
            raise InputError(
                f"The searched grid '{axes['attack']}' holds {other} and {id}, which differ only "
                "in their attack. It takes one attack for each defense."
            )


def _versions_of(fingerprint: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[Source, str]:
    """Return the version of each source of a result, from its fingerprint and flat settings."""
    found = _versions_of(fingerprint["parent"], settings) if fingerprint["parent"] else {}
    found = {Source(f"the pretraining's {s.name}", s.read_as): v for s, v in found.items()}
    for key, version in fingerprint["methods"].items():
        found[Source(key.replace(":", " "))] = version
    for name, digest in fingerprint["data"].items():
        chosen_by = ("init_from",) if name == "init_from" else ("dataset", *affecting("reading"))
        if digest is not None:
            found[Source(f"data {name}", tuple(map(settings.get, chosen_by)))] = digest
    return found


def conflicting_sources(cells: Iterable[Mapping[Source, str]]) -> list[Source]:
    """Return the sources of which these cells do not all have the same version."""
    seen = defaultdict(set)
    for versions in cells:
        for source, version in versions.items():
            seen[source].add(version)
    return [source for source, versions in seen.items() if len(versions) > 1]


def source_names(sources: Iterable[Source]) -> str:
    return ", ".join(dict.fromkeys(source.name for source in sources))
