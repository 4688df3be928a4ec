"""A metric by round, over the seeds of some cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from fl.report.cells import Row
from fl.report.entries import mixed

_RATES = {"tpr": ("attackers_rejected", "attackers"), "fpr": ("benign_rejected", "benign")}
_UNDEFINED = ["loss", "attack_success", "unpoisoned_success"]
_ACCURACIES = ("accuracy", "error", "validation_accuracy")


@dataclass(frozen=True)
class Curve:
    rounds: np.ndarray
    mean: np.ndarray
    """NaN in a round where some seed's loss was not finite."""
    low: np.ndarray
    high: np.ndarray
    """The extremes over seeds."""
    seeds: int


def curve(cells: Sequence[Row], metric: str) -> Curve | None:
    """In percent, but for the loss. A diverged seed's accuracy stays at chance to the end.

    None if no finished cell measured it, one lacks its file, or they are of mixed versions.
    """
    if without_rounds(cells) or mixed(cells):
        return None
    seeds = [(row, _by_round(row, metric)) for row in cells if row.result]
    seeds = [(row, values) for row, values in seeds if len(values)]
    if not seeds:
        return None
    ends = [[row.settings["rounds"]] for row, _ in seeds if row.status == "diverged"]
    rounds = np.unique(np.concatenate([values.index for _, values in seeds] + ends))
    table = np.stack(
        [
            values.reindex(rounds, method="ffill" if _carried(row, metric) else None)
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


def without_rounds(cells: Sequence[Row]) -> list[str]:
    """A note, if some finished cells were kept without their rounds."""
    count = sum(not row.folder.rounds.exists() for row in cells if row.result)
    if not count:
        return []
    return [f"No curve is drawn where rounds.csv is absent ({count} of the cells)."]


def _carried(row: Row, metric: str) -> bool:
    return row.status == "diverged" and metric in _ACCURACIES


@lru_cache(maxsize=32)
def _rounds(row: Row) -> pd.DataFrame:
    """The page draws several curves of one cell in a row."""
    return row.folder.read_rounds().set_index("round")


def _by_round(row: Row, metric: str) -> pd.Series:
    """The rounds that measured it. A loss that was measured but is not finite becomes infinite."""
    assert row.result is not None
    frame = _rounds(row)
    if metric in _RATES:
        if row.result["metrics"][metric] is None:
            return pd.Series(dtype=float)
        rejected, total = _column(frame, _RATES[metric][0]), _column(frame, _RATES[metric][1])
        return (100 * (rejected / total)).dropna()
    if row.status == "diverged":  # Its last row has the measures of the model before.
        frame, last = frame.astype({"loss": float}), frame.index[-1]
        frame.loc[last, frame.columns.intersection(_UNDEFINED)] = np.nan
        for name in ("accuracy", "validation_accuracy"):
            frame.loc[last, name] = min(frame.loc[last, name], row.result["chance"])
    if metric == "loss":
        return _column(frame, "loss")[frame["accuracy"].notna()].fillna(np.inf)
    # For `lifespan`, success is measured in further rounds, but not in the same ones by each seed.
    frame = frame[frame["accuracy"].notna()]
    values = 1 - frame["accuracy"] if metric == "error" else _column(frame, metric)
    return (100 * values).dropna()


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame.reindex(columns=[name])[name].astype(float)
