"""Encode numbers and categories as features. Everything is fitted on the training rows."""

import numpy as np
import pandas as pd

from fl.data.errors import check_size, listed, names, quoted
from fl.data.statistics import moments
from fl.errors import InputError

MAX_CATEGORIES = 100
"""The most features that one text column becomes."""

_FEW_CATEGORIES = 10


def encode(frame: pd.DataFrame, training: np.ndarray, remarks: list[str]) -> np.ndarray:
    """Return float32 features for all rows: standardised numbers, then one-hot categories.

    `training` is a mask of the rows from which the medians, scales and categories are taken.
    """
    frame = frame.drop(columns=_useless(frame[training], remarks))
    if gaps := {name: count for name, count in frame.isna().sum().items() if count}:
        counts = listed(f"{count:,} in {quoted(str(name))}" for name, count in gaps.items())
        remarks.append(
            f"Missing values were filled, {sum(gaps.values()):,} in all: {counts}. A number gets "
            "the training rows' median, and text a category of its own."
        )
    numbers, text = frame.select_dtypes(float), frame.select_dtypes("category")
    sizes = text[training].nunique(dropna=False)
    if crowded := list(sizes.index[sizes > MAX_CATEGORIES]):
        remarks.append(
            f"Only the {MAX_CATEGORIES - 1} commonest categories of {names(crowded)} are told "
            "apart. If that is an id, a date or a number with a unit, convert it or add it to "
            "ignore_columns."
        )
    width = numbers.shape[1] + int(sizes.clip(upper=MAX_CATEGORIES).sum())
    remedy = "Use fewer rows, or add text columns with many values to ignore_columns."
    check_size(len(frame) * width * 8, f"A table of {width:,} features", remedy)
    parts = []
    if not numbers.empty:
        parts.append(_standardised(numbers.to_numpy(), training))
    if not text.empty:
        parts.append(_one_hot(text, training))
    return np.hstack(parts)


def _useless(rows: pd.DataFrame, remarks: list[str]) -> list[str]:
    """Return the columns that are empty, or whose text is different in most rows."""
    filled = rows.count()
    empty = list(filled.index[filled == 0])
    distinct = rows.select_dtypes("category").nunique()
    free = [name for name, n in distinct.items() if n > max(_FEW_CATEGORIES, filled[name] / 2)]
    reasons = []
    if empty:
        reasons.append(f"Left out, with no value in the training rows: {names(empty)}.")
    if free:
        reasons.append(
            f"Left out, as text that differs in most rows like an id or a sentence: {names(free)}."
        )
    if len(empty) + len(free) == rows.shape[1]:
        raise InputError(
            f"No feature is left. {' '.join(reasons)} Add numbers or categories, or name a column "
            "of sentences as text_column."
        )
    remarks += [
        f"{reason} Add such columns to ignore_columns, or write them as plain numbers."
        for reason in reasons
    ]
    return empty + free


def _standardised(x: np.ndarray, training: np.ndarray) -> np.ndarray:
    if np.isnan(x).any():
        from sklearn.impute import SimpleImputer

        x = SimpleImputer(strategy="median").fit(x[training]).transform(x)
    # The layout decides the order of the sums, and so the last bits of the digest.
    mean, deviation = moments(np.ascontiguousarray(x[training]))
    return ((x - mean) / deviation).astype(np.float32)


def _one_hot(text: pd.DataFrame, training: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import OneHotEncoder

    # A missing value has the code -1, which makes it a category like any other.
    codes = np.column_stack([text[name].cat.codes for name in text])
    encoder = OneHotEncoder(
        max_categories=MAX_CATEGORIES,
        handle_unknown="infrequent_if_exist",
        sparse_output=False,
        dtype=np.float32,
    )
    return encoder.fit(codes[training]).transform(codes)
