"""A study's cells as flat rows of settings, each with its outcome."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode
from typing import Any

from fl.metrics.remarks import remarks_of
from fl.report import searched, stored
from fl.report.metrics import BUILT_IN, LATER
from fl.report.versions import Source, disputed, versions_of
from fl.settings.baseline import BASELINE
from fl.settings.schema import affecting
from fl.settings.server import PARAMETERS
from fl.store.folder import CellFolder, cell_folder
from fl.store.status import FINISHED
from fl.studies.status import entry_status

ROLES = ("attack", "watch", "defense")
"""The settings that hold a method."""
GROUPS = ("server_optimizer", "dp")
"""The other settings that have parameters. Tables treat them like methods."""


@dataclass(frozen=True, eq=False)
class Row:
    id: str
    grids: tuple[str, ...]
    settings: dict[str, Any]
    """As `flatten` gives them."""
    axes: dict[str, Any]
    """The settings as tables see them."""
    status: str = "missing"
    result: dict[str, Any] | None = None
    """None unless the cell is done or diverged: a stale number is never shown.

    Its metrics also hold those that follow from rounds.csv, unless that file is absent.
    """
    folder: CellFolder = CellFolder(Path())
    remarks: tuple[str, ...] = ()
    versions: Mapping[Source, str] = field(default_factory=dict)
    """Its version of each data set or method of which another cell had another."""
    chosen: str = ""
    """In a `searched` grid, the attack that `axes` leave out."""

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    def predates(self, metric: str) -> bool:
        """Whether its result was stored before that metric existed, or lacks what it reads."""
        later = metric in LATER or metric not in BUILT_IN
        return later and self.result is not None and metric not in self.result["metrics"]

    def damaged(self) -> "Row":
        return replace(self, status="damaged", result=None, remarks=(), versions={})


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Scalars only: methods by name, and their parameters under keys such as `defense.drop`.

    A setting that did not exist when these were stored has its baseline.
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
    """A manifest's cells with no outcome yet, which is enough to lay out tables."""
    return _by_search(manifest, _planned(manifest["cells"]))


def _by_search(manifest: Mapping[str, Any], rows: list[Row]) -> list[Row]:
    """A cell stands once for each searched grid that holds it, and once for its other grids."""
    if not (named := searched.searched_grids(manifest)):
        return rows
    found = []
    for row, cell in zip(rows, manifest["cells"], strict=True):
        if others := tuple(grid for grid in row.grids if grid not in named):
            found.append(replace(row, grids=others, axes=searched.axes_in(None, row.axes)))
        attack = searched.attack_label(cell["settings"]["attack"])
        found += [
            replace(row, grids=(grid,), axes=searched.axes_in(grid, row.axes), chosen=attack)
            for grid in row.grids
            if grid in named
        ]
    searched.check_single([(row.id, row.axes) for row in found if row.chosen])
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
            # A parent's id changes with every inherited setting, the seed too. Tables need only
            # tell apart the parents of cells that are otherwise equal.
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
    """A chain as `a+b`, with the parameters of its stages as `defense.a.drop`."""
    if defense["name"] != "chain":
        return {}
    names = [stage["name"] for stage in defense["stages"]]
    axes = {"defense": "+".join(names)}
    for position, stage in enumerate(defense["stages"], 1):
        owner = stage["name"] if names.count(stage["name"]) == 1 else f"stage{position}"
        axes |= {f"defense.{owner}.{k}": _scalar(v) for k, v in stage.items() if k != "name"}
    return axes


def read_rows(results: Path, manifest: Mapping[str, Any], *, with_rounds: bool = True) -> list[Row]:
    """Every cell of the study, in its order. One that is still running counts as missing.

    Most of the time goes into the metrics from rounds.csv, which `with_rounds` asks for.
    """
    cells = manifest["cells"]
    rows = [_read(results, *pair, with_rounds) for pair in zip(_planned(cells), cells, strict=True)]
    rows = _with_precisions(rows)
    sources = disputed(row.versions for row in rows)
    rows = [
        replace(row, versions={s: row.versions[s] for s in sources if s in row.versions})
        for row in rows
    ]
    return _by_search(manifest, rows)


def _with_precisions(rows: list[Row]) -> list[Row]:
    """Where a study of release 0.1.0 left it to the machine, a cell has the one that it used."""
    used = {row.id: row.result["settings"]["precision"] for row in rows if row.result}
    usual = mode(used.values()) if used else "fp32"

    def resolved(row: Row) -> Row:
        own = {"precision": used.get(row.id, usual)}
        return replace(row, settings=row.settings | own, axes=row.axes | own)

    return [resolved(row) if row.settings["precision"] == "auto" else row for row in rows]


def _read(results: Path, planned: Row, cell: Mapping[str, Any], with_rounds: bool) -> Row:
    state = entry_status(results, cell)
    status = "missing" if state.state in ("running", "queued") else state.state
    row = replace(planned, status=status, folder=cell_folder(results, planned.id))
    if state.result is None or status not in FINISHED:
        return row
    result = {"settings": cell["settings"], **state.result}
    if with_rounds and row.folder.rounds.exists():
        try:
            result["metrics"] = result["metrics"] | stored.metrics_by_round(row.folder, result)
        except stored.Unreadable:
            return row.damaged()
    versions = versions_of(result["fingerprint"], row.settings)
    return replace(row, result=result, remarks=tuple(remarks_of(result)), versions=versions)
