from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from fl.attacks.base import Attack, DataView
from fl.data.examples import Examples
from fl.errors import InputError
from fl.settings.method import Context
from fl.settings.registry import register


@register
class TargetedLabelFlip(Attack):
    """Train as usual, with every example of the class `source` labelled `target`.

    Attack success is the share of the test examples of `source` that the model calls `target`. An
    attacker that holds no example of `source` trains honestly.

    Source: Fung, Yoon and Beschastnikh, "The Limitations of Federated Learning in Sybil Settings",
    RAID 2020. Its attack on MNIST is `{source: 1, target: 7, sybils: true}`. Our default classes
    exist in every data set.
    """

    name: ClassVar[str] = "targeted_label_flip"

    source: NonNegativeInt = 1
    """The class whose examples get the false label."""
    target: NonNegativeInt = 0
    """The false label."""
    sybils: bool = False
    """Each attacker trains on all the clients' examples of `source`, in place of its own data."""

    def check(self, context: Context) -> None:
        if self.source == self.target:
            raise InputError(f"{self.name} has class {self.source} as both 'source' and 'target'.")

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples] | None:
        if self.sybils:
            train, held = data_view.dataset.train, data_view.available
            local = train.take(held[train.y[held] == self.source])
        flipped = local.y == self.source
        if not flipped.any():
            return None
        return (Examples(local.x, np.where(flipped, self.target, local.y)),)

    def backdoor_test(self, data_view: DataView) -> Examples:
        dataset = data_view.dataset
        x, y = dataset.test.take(dataset.test.y == self.source)
        if self.target >= dataset.classes:
            raise InputError(
                f"{self.name} targets class {self.target}, but the classes of {dataset.name} are 0 "
                f"to {dataset.classes - 1}. Set its 'target'."
            )
        if not len(y):
            raise InputError(
                f"{self.name} starts from class {self.source}, of which {dataset.name} has no test "
                "example. Choose another 'source'."
            )
        return Examples(x, np.full_like(y, self.target))
