"""Data checks that warn when a test accuracy may be misleading."""

import numpy as np

from fl.data.errors import names, quoted
from fl.data.examples import Dataset
from fl.data.splitting import count_leaked

_DOMINANT = 0.95
_MANY_CLASSES = 20
_FEW_EXAMPLES = 5
_DARK = 64


def check_dataset(dataset: Dataset) -> list[str]:
    """Return remarks on unbalanced classes, leaked test examples and almost black images."""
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


def _copies(dataset: Dataset) -> list[str]:
    if not (copies := count_leaked(dataset.train.x, dataset.test.x)):
        return []
    return [
        f"{copies:,} of the {len(dataset.test.y):,} test examples are also in the training set, "
        "which flatters accuracy. Remove the duplicates."
    ]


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
