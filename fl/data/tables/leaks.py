"""Finding columns from which a model can score well without learning anything."""

import re

import numpy as np
import pandas as pd

from fl.data.errors import names, quoted

_ID_NAME = re.compile(r"(?i:(^|[\W_])id($|[\W_]))|[a-z]I[dD]$")
_MANY_IDS = 20
_BY_CHANCE = 1e-4
_ENOUGH_ROWS = 50
_ENOUGH_EACH = 10


def leaks(frame: pd.DataFrame, y: np.ndarray, objections: dict[str, str]) -> list[str]:
    """Return remarks on columns that look like an id, or that alone give the label.

    An id from which the label can be guessed is also added to `objections`.
    """
    remarks, numbers = [], frame.select_dtypes(float)
    ids = [name for name, values in numbers.items() if _is_id(name, values)]
    for name in (name for name in ids if _goes_with(numbers[name], y)):
        objections[name] = (
            f"The column {quoted(name)} looks like an id or a row number, and the label follows "
            "its order, so a model could score by reading the label from it."
        )
    if ids:
        remarks.append(
            f"Used as a feature, though it looks like an id or a row number: {names(ids)}."
        )
    telling = [name for name, values in frame.items() if name not in ids and _tells(values, y)]
    if telling:
        remarks.append(
            f"One column is enough to give the label: {names(telling)}. If it was made from the "
            "label, or the label from it, add it to ignore_columns."
        )
    return remarks


def _goes_with(values: pd.Series, y: np.ndarray) -> bool:
    """Whether rows that are near in this column share their label more often than by chance."""
    from scipy.stats import binom, kruskal

    order = values.reset_index(drop=True).dropna().sort_values(kind="stable")
    labels = y[order.index]
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    alike = np.count_nonzero(labels[1:] == labels[:-1])
    groups = [order[labels == label] for label in np.unique(labels)]
    trend = kruskal(*groups).pvalue if len(groups) > 1 else 1
    return bool(min(binom.sf(alike - 1, len(labels) - 1, chance), trend) < _BY_CHANCE)


def _is_id(name: str, values: pd.Series) -> bool:
    """Whether a column is named like an id, or its values count or order the rows."""
    values = values.dropna()
    if values.nunique() < _MANY_IDS:
        return False
    in_order = values.is_monotonic_increasing or values.is_monotonic_decreasing
    if (values % 1).any():
        return values.is_unique and in_order
    dense = values.max() - values.min() < 2 * len(values)
    return bool(_ID_NAME.search(name)) or (values.is_unique and (in_order or dense))


def _tells(values: pd.Series, y: np.ndarray) -> bool:
    """Whether each of a few values, or each of a few ranges of numbers, has one class."""
    sizes = np.bincount(y)
    errors_of_a_guess = len(y) - sizes.max()
    if len(y) < _ENOUGH_ROWS or errors_of_a_guess < _ENOUGH_EACH:
        return False
    codes, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
    pairs, counts = np.unique(codes * len(sizes) + y, return_counts=True)
    value, label = np.divmod(pairs, len(sizes))
    commonest = np.zeros(len(distinct), np.int64)
    np.maximum.at(commonest, value, counts)
    errors = len(y) - commonest.sum()
    if len(distinct) * _ENOUGH_EACH <= len(y):
        return bool(errors <= errors_of_a_guess / 100)
    ranges = 1 + np.count_nonzero(np.diff(label))
    return bool(errors == 0 and ranges == len(sizes))
