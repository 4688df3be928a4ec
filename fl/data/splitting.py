"""Make a `Dataset` from inputs and labels: number the classes and choose the test set."""

import hashlib
import json
import re
from collections.abc import Iterator

import numpy as np

from fl.data.errors import names
from fl.data.examples import TEXT, Dataset, Examples
from fl.errors import InputError
from fl.settings.values import round_share
from fl.streams import stream

MAX_CLASSES = 1000

_COPIED = 0.01
_FEWEST_COPIES = 3
_FEWEST_DISTINCT = 100
_ABOVE_CHANCE = 20


def split_up(
    name: str,
    x: list[np.ndarray],
    classes: list[np.ndarray],
    owners: np.ndarray | None,
    test_share: float,
) -> Dataset:
    """Make a data set from the inputs `x` and the class name of each example.

    Each list holds the training split and then, if there is one, the test split. Without a test
    split, `test_share` of each class is held out. `owners` gives the client of each training
    example.
    """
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


def held_out(y: np.ndarray, share: float, owners: np.ndarray | None = None) -> np.ndarray:
    """Return a mask that picks `share` of each class for testing, whatever the cell's seed is.

    Every class and every client keeps at least one training example.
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
    """Return the mask of `held_out`, or raise an error if it picks nothing."""
    test = held_out(y, share, owners)
    if not test.any():
        raise InputError(
            f"test_share {share} of each class leaves no example to test on: there are "
            f"{y.max() + 1} classes among {len(y)} examples. Check the labels, or raise test_share."
        )
    return test


def with_copies_together(
    x: np.ndarray, y: np.ndarray, owners: np.ndarray | None, test: np.ndarray
) -> np.ndarray:
    """Change the mask `test` so that equal inputs are all in the same split.

    The mask does not change if it leaks nothing, if there are few different inputs, or if a class
    or a client would lose all its training examples.
    """
    if not count_leaked(x[~test], x[test]):
        return test
    first: dict[object, int] = {}
    together = test[[first.setdefault(key, row) for row, key in enumerate(_keys(x))]]
    groups = (y,) if owners is None else (y, owners)
    whole = all(np.isin(group, group[~together]).all() for group in groups)
    return together if len(first) >= _FEWEST_DISTINCT and together.any() and whole else test


def _keys(x: np.ndarray) -> Iterator[object]:
    return (one if x.dtype == TEXT else one.tobytes() for one in x)


def count_leaked(train: np.ndarray, test: np.ndarray) -> int:
    """Count the test inputs that are also training inputs.

    The count is 0 if they are few, or if so many would be equal by chance.
    """
    shared = set(_keys(test)).intersection(_keys(train))
    copies = sum(key in shared for key in _keys(test))
    share = copies / len(test)
    if share < _COPIED or copies < _FEWEST_COPIES:
        return 0
    return 0 if train.dtype != TEXT and _repeats_by_chance(train, share / _ABOVE_CHANCE) else copies


def _repeats_by_chance(x: np.ndarray, twins: float) -> bool:
    """Whether the features take so few values that an example has `twins` copies by chance."""
    expected = float(len(x))
    for feature in x.reshape(len(x), -1).T:
        shares = np.unique(feature, return_counts=True)[1] / len(x)
        agreement = np.square(shares).sum()
        # A yes-or-no column has become two one-hot features, so each counts for half.
        expected *= np.sqrt(agreement) if len(shares) == 2 else agreement
        if expected < twins:
            return False
    return True


def numbered(text: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted distinct names, and each example's index among them.

    Names are sorted by value if they are all integers.
    """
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
