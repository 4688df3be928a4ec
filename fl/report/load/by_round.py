"""A metric by round, over the seeds of some cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from fl.report.load.rows import Row
from fl.report.tables.entries import mixed

_RATES = {"tpr": ("attackers_rejected", "attackers"), "fpr": ("benign_rejected", "benign")}
_UNDEFINED = ["loss", "attack_success", "unpoisoned_success"]
_ACCURACIES = ("accuracy", "error", "validation_accuracy")


@dataclass(frozen=True)
class Curve:
    rounds: np.ndarray
    mean: np.ndarray
    """The mean over seeds. It is NaN in a round where some seed's loss was not finite."""
    low: np.ndarray
    high: np.ndarray
    """`low` and `high` are the lowest and the highest value over seeds."""
    seeds: int


def curve(cells: Sequence[Row], metric: str) -> Curve | None:
    """Return a metric by round, in percent except for the loss.

    A seed that diverged keeps at most chance accuracy until the last round. Returns None if no
    finished cell measured the metric, if one lacks rounds.csv, or if the cells were made from
    different versions of a data set or method.
    """
    if missing_rounds_notes(cells) or mixed(cells):
        return None
    seeds = [(row, _by_round(row, metric)) for row in cells if row.result]
    seeds = [(row, values) for row, values in seeds if len(values)]
    if not seeds:
        return None
    ends = [[row.settings["rounds"]] for row, _ in seeds if row.status == "diverged"]
    rounds = np.unique(np.concatenate([values.index for _, values in seeds] + ends))
    table = np.stack(
        [
            values.reindex(rounds, method="ffill" if _stays_at_chance(row, metric) else None)
            for row, values in seeds
        ]
    )
    measured = ~np.isnan(table).all(0)
    rounds, table = rounds[measured], table[:, measured]
    gaps = np.isinf(table).any(0)
    mean, low, high = (
        np.where(gaps, np.nan, over(table, 0)) for over in (np.nanmean, np.nanmin, np.nanmax)
    )
    return Curve(rounds, mean, low, high, len(seeds))


def missing_rounds_notes(cells: Sequence[Row]) -> list[str]:
    """Return a note if some finished cells have no rounds.csv, and otherwise an empty list."""
    count = sum(not row.folder.has(row.folder.rounds) for row in cells if row.result)
    if not count:
        return []
    return [f"No curve is drawn where rounds.csv is absent ({count} of the cells)."]


def _stays_at_chance(row: Row, metric: str) -> bool:
    return row.status == "diverged" and metric in _ACCURACIES


@lru_cache(maxsize=32)
def _rounds(row: Row) -> pd.DataFrame:
    """Read rounds.csv. It is cached because the page draws several curves of each cell."""
    return row.folder.read_rounds().set_index("round")


def _by_round(row: Row, metric: str) -> pd.Series:
    """Return one cell's values in the rounds that measured the metric.

    A loss that was measured but is not finite becomes infinity.
    """
    assert row.result is not None
    frame = _rounds(row)
    if metric in _RATES:
        if row.result["metrics"][metric] is None:
            return pd.Series(dtype=float)
        rejected, total = _column(frame, _RATES[metric][0]), _column(frame, _RATES[metric][1])
        return (100 * (rejected / total)).dropna()
    if row.status == "diverged":
        # Its last row describes the model before the round in which it diverged.
        frame, last = frame.astype({"loss": float}), frame.index[-1]
        frame.loc[last, frame.columns.intersection(_UNDEFINED)] = np.nan
        for name in ("accuracy", "validation_accuracy"):
            frame.loc[last, name] = min(frame.loc[last, name], row.result["chance"])
    if metric == "loss":
        return _column(frame, "loss")[frame["accuracy"].notna()].fillna(np.inf)
    # Keep only the evaluated rounds. To find the lifespan, each seed measures the backdoor's
    # success in further rounds, which differ between seeds.
    frame = frame[frame["accuracy"].notna()]
    values = 1 - frame["accuracy"] if metric == "error" else _column(frame, metric)
    return (100 * values).dropna()


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame.reindex(columns=[name])[name].astype(float)
