"""Data whose test accuracy may not mean what it seems to."""

from collections.abc import Iterator

import numpy as np

from fl.data.examples import TEXT, Dataset
from fl.data.refusals import names, quoted

_DOMINANT = 0.95
_MANY_CLASSES = 20
_FEW_EXAMPLES = 5
_COPIED = 0.01
_FEWEST_COPIES = 3
_FEWEST_DISTINCT = 100
_ABOVE_CHANCE = 20
_DARK = 64


def doubts(dataset: Dataset) -> list[str]:
    return [*_classes(dataset), *_copies(dataset), *_darkness(dataset)]


def _classes(dataset: Dataset) -> list[str]:
    remarks = []
    tested = np.bincount(dataset.test.y, minlength=dataset.classes)
    if untested := [dataset.labels[label] for label in np.flatnonzero(tested == 0)]:
        remarks.append(
            f"The test set has no example of {len(untested)} of the {dataset.classes} classes "
            f"({names(untested)}), so accuracy says nothing about them."
        )
    share = tested.max() / tested.sum()
    if dataset.classes > 1 and share >= _DOMINANT:
        remarks.append(
            f"A model that always answers {quoted(dataset.labels[tested.argmax()])} has a test "
            f"accuracy of {share:.1%}."
        )
    usual = np.median(np.bincount(dataset.train.y))
    if dataset.classes > _MANY_CLASSES and usual <= _FEW_EXAMPLES:
        remarks.append(
            f"Half of the {dataset.classes} classes have at most {_FEW_EXAMPLES} examples to train "
            "on. If the label is a measurement, group it into classes."
        )
    return remarks


def with_copies_together(
    x: np.ndarray, y: np.ndarray, owners: np.ndarray | None, test: np.ndarray
) -> np.ndarray:
    """A mask of test examples under which equal inputs lie on one side, if `test` would leak.

    It stays as it is if too few inputs differ, or a class or a client would be left with nothing.
    """
    if not _leaked(x[~test], x[test]):
        return test
    first: dict[object, int] = {}
    together = test[[first.setdefault(key, row) for row, key in enumerate(_keys(x))]]
    groups = (y,) if owners is None else (y, owners)
    whole = all(np.isin(group, group[~together]).all() for group in groups)
    return together if len(first) >= _FEWEST_DISTINCT and together.any() and whole else test


def _keys(x: np.ndarray) -> Iterator[object]:
    return (one if x.dtype == TEXT else one.tobytes() for one in x)


def _leaked(train: np.ndarray, test: np.ndarray) -> int:
    """The test inputs that are also training inputs; 0 if they are few, or equal by chance."""
    shared = set(_keys(test)).intersection(_keys(train))
    copies = sum(key in shared for key in _keys(test))
    share = copies / len(test)
    if share < _COPIED or copies < _FEWEST_COPIES:
        return 0
    return 0 if train.dtype != TEXT and _repeats_by_chance(train, share / _ABOVE_CHANCE) else copies


def _copies(dataset: Dataset) -> list[str]:
    if not (copies := _leaked(dataset.train.x, dataset.test.x)):
        return []
    return [
        f"{copies:,} of the {len(dataset.test.y):,} test examples are also in the training set, "
        "which flatters accuracy. Remove the duplicates."
    ]


def _repeats_by_chance(x: np.ndarray, twins: float) -> bool:
    """Whether the inputs take so few values that an example has that many twins by chance."""
    expected = float(len(x))
    for feature in x.reshape(len(x), -1).T:
        shares = np.unique(feature, return_counts=True)[1] / len(x)
        agreement = np.square(shares).sum()
        # A column of yes and no has become two features, which say the same.
        expected *= np.sqrt(agreement) if len(shares) == 2 else agreement
        if expected < twins:
            return False
    return True


def _darkness(dataset: Dataset) -> list[str]:
    if dataset.kind != "images":
        return []
    brightest = np.quantile(dataset.train.x.max((1, 2, 3)), 0.9, method="higher")
    if brightest > _DARK:
        return []
    return [
        f"The images are almost black: nine in ten have no value above {brightest} of 255. Scale "
        "them to the full range, or set normalize."
    ]
