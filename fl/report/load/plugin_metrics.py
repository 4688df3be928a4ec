"""Metrics from plugins. A report computes them from the files that each cell has stored."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fl.errors import InputError
from fl.report.load import cell_files
from fl.report.load.metrics import BUILT_IN, METRICS, Metric, stored_as
from fl.settings import plugins, registry
from fl.settings.imports import own_modules
from fl.settings.reading import read_yaml
from fl.store.folder import CellFolder
from fl.studies.paths import Anchor
from fl.studies.recorded import RecordedStudy
from fl.studies.study import plugins_of

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd


class FinishedCell:
    """The finished cell that a metric's function receives.

    A file is read when an attribute first needs it. If it is absent or damaged, the function stops
    there and the cell has no value for the metric.

    Attributes:
        id: The cell's id.
        labels: The true class of each test example.
        predictions: The class that the final model gives each test example.
        rounds: rounds.csv as a data frame, with a row for each round.
        clients: The arrays of clients.npz, by name.
        metrics: The cell's other metrics by name, as in result.json.
        settings: The cell's settings, as in result.json.
    """

    def __init__(self, folder: CellFolder, result: Mapping[str, Any]) -> None:
        self._folder, self.id = folder, folder.path.name
        self.metrics, self.settings = dict(result["metrics"]), dict(result["settings"])

    @property
    def labels(self) -> np.ndarray:
        return self._answers["label"]

    @property
    def predictions(self) -> np.ndarray:
        return self._answers["prediction"]

    @cached_property
    def rounds(self) -> pd.DataFrame:
        return cell_files.read_file(self._folder.rounds, self._folder.read_rounds)

    @cached_property
    def clients(self) -> dict[str, np.ndarray]:
        return cell_files.read_file(self._folder.clients, self._folder.read_clients)

    @cached_property
    def _answers(self) -> dict[str, np.ndarray]:
        return cell_files.read_file(self._folder.answers, self._folder.read_answers)


F = TypeVar("F", bound=Callable[[FinishedCell], float | None])


class _Own(NamedTuple):
    metric: Metric
    function: Callable[[FinishedCell], float | None]


def register_metric(name: str, *, higher_is_better: bool, unit: str = "") -> Callable[[F], F]:
    """Return a decorator that adds a function as a metric for tables and figures.

    The function receives a `FinishedCell`, which has `labels`, `predictions`, `rounds`, `clients`,
    `metrics` and `settings`. It returns a number, or None where the metric does not apply. It runs
    when a report is built, and is not called for a cell that diverged.

    Args:
        name: The name to give as a table's or figure's `metric`. It must not be that of a built-in
            metric.
        higher_is_better: Whether a higher value is better for the defender. This decides which
            entry is the best, and which attack is the worst.
        unit: The unit that is shown beside the name. With `%`, the function returns a fraction,
            which is shown multiplied by 100.
    """
    if name in BUILT_IN:
        raise InputError(f"The metric name '{name}' is already taken by a built-in one.")
    metric = Metric(name, stored_as(name), 1 if higher_is_better else -1, unit)
    module = sys._getframe(1).f_globals

    def add(function: F) -> F:
        registry.add_metric(name, _Own(metric, function), module)
        return function

    return add


def measure(name: str, folder: CellFolder, result: dict[str, Any]) -> None:
    """Compute a plugin's metric and add it to `result["metrics"]`.

    Nothing is added if the cell lacks a file that the metric reads.
    """
    if name in result["metrics"]:
        return
    if result["status"] == "diverged":  # Its predictions come from an earlier model.
        result["metrics"][name] = None
        return
    entry = registry.lookup("metric", name)
    place = f"The metric '{name}' of plugin {entry.plugin}, on {folder.path.name}"
    try:
        with redirect_stdout(sys.stderr):
            value = entry.value.function(FinishedCell(folder, result))
    except cell_files.UnreadableFile:
        return
    except Exception as error:
        raise InputError(f"{place}: {plugins.described(error, entry.plugin or '')}") from error
    if not isinstance(value, Real | None):
        raise InputError(f"{place}, gave a {type(value).__name__}. Return a number or None.")
    result["metrics"][name] = None if value is None or not math.isfinite(value) else float(value)


def load_metrics(results: Path, manifest: Mapping[str, Any]) -> bool:
    """Load the plugins whose metrics a study shows, and return whether it shows any.

    A results folder may come from anyone, so it must not be able to run code. A plugin is loaded
    only if the study's file names it, and both files lie outside the results folder.
    """
    wanted = set(_named(manifest["report"])) - BUILT_IN.keys()
    if not wanted:
        return False
    record = RecordedStudy(results, manifest["name"], dict(manifest))

    def is_outside(path: Path) -> bool:
        return not path.resolve().is_relative_to(results.resolve())

    paths = []
    if record.file and is_outside(record.file):
        anchor = Anchor(record.file.parent, record.paths, record.project)
        paths = list(filter(is_outside, map(Path, plugins_of(read_yaml(record.file), anchor))))
    plugins.begin_call()
    with redirect_stdout(sys.stderr):
        plugins.load_plugins(path for path in paths if _may_add_metrics(path))
    if not paths and (absent := [name for name in wanted if name not in METRICS]):
        raise InputError(
            f"Study {manifest['name']} shows '{min(absent)}', which is no built-in metric. A "
            f"plugin is run for it only if the study's file names it, and both lie outside "
            f"{results}."
        )
    return True


def _may_add_metrics(plugin: Path) -> bool:
    files = [plugin, *own_modules(plugin).values()] if plugin.is_file() else []
    return not files or any(b"register_metric" in file.read_bytes() for file in files)


def _named(declared: Any) -> Iterator[str]:
    """Yield the names of the metrics that tables, measures and figures declare.

    Curves are skipped, since their `metric` names one of `CURVES`.
    """
    if not isinstance(declared, Mapping) or declared.get("kind") == "curves":
        return
    for key, value in declared.items():
        if key == "figures" and isinstance(value, Mapping):
            value = {name: f for name, f in value.items() if isinstance(f, Mapping) and "kind" in f}
        if key == "metric":
            yield from map(str, value if isinstance(value, list) else [value])
        else:
            yield from _named(value)
