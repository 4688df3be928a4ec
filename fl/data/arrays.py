"""From arrays by key, which every reader returns, to a checked data set."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Self

import numpy as np

from fl.data.examples import TEXT, Dataset, Examples
from fl.data.inputs import checked, settled
from fl.data.refusals import Causes, names
from fl.data.soundness import with_copies_together
from fl.errors import InputError
from fl.settings.values import round_share
from fl.streams import stream

Arrays = dict[str, Any]
KEYS = ("train_x", "train_y", "test_x", "test_y", "train_client")

MAX_CLASSES = 1000


class DataAbsent(InputError):
    """The data is not on this machine."""

    @classmethod
    def named(cls, name: str, data_dir: Path) -> Self:
        return cls(
            f"The data set {name} is missing: there is no {data_dir / name}.npz. Check data_dir, "
            "or let the workflow or `fl run` download it on a machine that is online."
        )


def held_out(y: np.ndarray, share: float, owners: np.ndarray | None = None) -> np.ndarray:
    """A mask of test examples: that share of each class, the same whatever a cell's seed.

    Every class and every client keeps an example to train on.
    """
    order = stream(0, "test split").permutation(len(y))
    test = np.zeros(len(y), bool)
    for label in np.unique(y):
        members = order[y[order] == label]
        test[members[: min(round_share(share, len(members)), len(members) - 1)]] = True
    if owners is not None:
        owner, first = np.unique(owners[order], return_index=True)
        test[order[first[~np.isin(owner, owners[~test])]]] = False
    return test


def hold_out(y: np.ndarray, share: float, owners: np.ndarray | None) -> np.ndarray:
    """As `held_out`, but the test set may not be empty."""
    test = held_out(y, share, owners)
    if not test.any():
        raise InputError(
            f"test_share {share} of each class leaves no example to test on: there are "
            f"{y.max() + 1} classes among {len(y)} examples. Check the labels, or raise test_share."
        )
    return test


def assemble(name: str, arrays: Arrays, test_share: float, remarks: list[str]) -> Dataset:
    """Check the arrays, number the classes and clients, and hold out a test set if need be."""
    splits = ("train", "test") if {"test_x", "test_y"} & arrays.keys() else ("train",)
    arrays = _checked_arrays(arrays, splits)
    x = settled([arrays[f"{split}_x"] for split in splits], remarks)
    owners = numbered(arrays["train_client"])[1] if "train_client" in arrays else None
    return split_up(name, x, [arrays[f"{split}_y"] for split in splits], owners, test_share)


def split_up(
    name: str,
    x: list[np.ndarray],
    classes: list[np.ndarray],
    owners: np.ndarray | None,
    test_share: float,
) -> Dataset:
    """The data set of these inputs and names of classes: to train on and, if given, to test on."""
    labels, y = numbered_classes(np.concatenate(classes))
    train = Examples(x[0], y[: len(x[0])])
    if x[1:]:
        test = Examples(x[1], y[len(x[0]) :])
        if untrained := [labels[label] for label in np.setdiff1d(test.y, train.y)]:
            which = names(untrained)
            subject = f"Each of {which} has" if untrained[1:] else f"The class {which} has"
            raise InputError(
                f"{subject} test examples but none to train on. Name the classes alike in both "
                "splits, or remove those examples."
            )
    else:
        mask = with_copies_together(train.x, y, owners, hold_out(y, test_share, owners))
        train, test = train.take(~mask), train.take(mask)
        owners = None if owners is None else owners[~mask]
    return dataset_of(name, train, test, labels, owners)


def dataset_of(
    name: str, train: Examples, test: Examples, labels: tuple[str, ...], owners: np.ndarray | None
) -> Dataset:
    return Dataset(name, train, test, labels, _digest([*train, *test, owners]), owners)


def _checked_arrays(given: Arrays, splits: tuple[str, ...]) -> Arrays:
    causes = Causes()
    if strange := [str(key) for key in given if key not in KEYS]:
        causes.add(f"Unknown array {names(strange)}. The names are {', '.join(KEYS)}.")
    needed = [f"{split}_{part}" for split in splits for part in "xy"]
    for key in needed:
        if key not in given:
            causes.add(f"The array {key} is missing. Save it under that name.")
    arrays: Arrays = {}
    for key in (key for key in KEYS if key in given):
        split, part = key.split("_")
        with causes.collect():
            if part == "x":
                arrays[key] = checked(given[key], key)
            else:
                # Without sound inputs there is no count to compare with.
                inputs: Any = arrays.get(f"{split}_x", given[key])
                arrays[key] = as_names(given[key], key, len(np.atleast_1d(inputs)))
    shapes = [arrays[key].shape[1:] for key in ("train_x", "test_x") if key in arrays]
    if len(set(shapes)) > 1:
        causes.add(
            f"train_x holds inputs of {shapes[0]}, test_x of {shapes[1]}. Give both one shape and "
            "one type."
        )
    causes.refuse_if_any()
    return arrays


def as_names(values: Any, key: str, count: int) -> np.ndarray:
    """Labels or clients as text, in which 3 and 3.0 are one."""
    given = np.asarray(values)
    if given.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{key} has shape {given.shape}, but there are {count} examples. Give one number or "
            "name for each."
        )
    given = given.reshape(count)
    cure = "Give each example a whole number or a name."
    if given.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(given) | (given != np.rint(given))):
            raise InputError(f"{key}[{row}] is {given[row]}. {cure}")
        given = given.astype(np.int64)
    if given.dtype.kind == "O":
        for row in np.flatnonzero([not isinstance(value, str | int) for value in given]):
            raise InputError(f"{key}[{row}] is {given[row]}. {cure}")
    text = np.char.decode(given, errors="replace") if given.dtype.kind == "S" else given
    text = text.astype(str)
    for row in np.flatnonzero(text == ""):
        raise InputError(f"{key}[{row}] is empty. {cure}")
    return text


def numbered(text: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names in order, by value if all are integers, and each example's position."""
    distinct, index = np.unique(text, return_inverse=True)
    order = list(range(len(distinct)))
    if all(re.fullmatch(r"-?[0-9]+", name) for name in distinct):
        order.sort(key=lambda at: int(distinct[at]))
    return tuple(distinct[order].tolist()), np.argsort(order)[index].astype(np.int64)


def numbered_classes(text: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    labels, y = numbered(text)
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"There are {len(labels)} classes; the limit is {MAX_CLASSES}. Check the labels, or "
            "group them."
        )
    return labels, y


def _digest(arrays: list[np.ndarray | None]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        if array is not None and array.dtype == TEXT:
            digest.update(json.dumps(array.tolist()).encode())
        elif array is not None:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
