from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt

from fl.attacks.backdoor import Backdoor, shared_clean
from fl.attacks.base import DataView
from fl.data.examples import Examples
from fl.errors import InputError
from fl.settings.method import Context
from fl.settings.registry import register
from fl.streams import stream

GREEN_CARS = (
    *(389, 561, 874, 1605, 3378, 3678, 4528, 9744, 19165, 19500, 21422, 22984, 34287, 34385),
    *(37365, 37533, 38658, 38735, 39824, 41336, 41861, 47001, 47026, 48003, 48030, 49163, 49588),
)
HELD_OUT_GREEN_CARS = (32941, 36005, 40138)
TEST_VIEWS = 1000

Indices = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]


@register
class Semantic(Backdoor):
    """A backdoor with no trigger: CIFAR-10's green cars become birds.

    All attackers train on the same set in place of their own data: the training images `indices`,
    labelled `target`, plus `clean` random examples. No honest client and no server holds `indices`
    or `test_indices`. Attack success is measured on 1,000 seeded crops (padding an eighth of the
    side) and flips of those `test_indices` that are of another class. An unattacked model may score
    well above 0, so compare with a cell that has `watch: semantic`. A pretraining run trains on
    these images too, unless `init_from` also sets `watch: semantic`.

    Source: Bagdasaryan, Veit, Hua, Estrin and Shmatikov, "How To Backdoor Federated Learning",
    AISTATS 2020, as XMAM uses it.

    - XMAM tests on a file of 1,000 transformed images. We make our own.
    """

    name: ClassVar[str] = "semantic"

    target: NonNegativeInt = 2
    """The class that the chosen images should get."""
    indices: Indices = GREEN_CARS
    """The training images to relabel, from 0. By default 27 green cars of CIFAR-10."""
    test_indices: Indices = HELD_OUT_GREEN_CARS
    """Training images that nobody trains on, for attack success. By default 3 more green cars."""
    clean: NonNegativeInt = 37
    """Clean examples beside the relabelled ones."""

    def check(self, context: Context) -> None:
        super().check(context)
        green = self.indices == GREEN_CARS or self.test_indices == HELD_OUT_GREEN_CARS
        if green and context.dataset and Path(context.dataset).stem != "cifar10":
            raise InputError(
                "The backdoor semantic's default images are CIFAR-10's green cars. For "
                f"{Path(context.dataset).name}, set both its 'indices' and its 'test_indices'."
            )
        if both := sorted(set(self.indices) & set(self.test_indices)):
            raise InputError(
                f"The backdoor semantic has image {both[0]} in both 'indices' and 'test_indices', "
                "so it would be tested on what it was trained on."
            )

    def withheld(self) -> Sequence[int]:
        return (*self.indices, *self.test_indices)

    def mixture(
        self, local: Examples, rank: int, data_view: DataView
    ) -> tuple[np.ndarray, Examples]:
        return self._chosen(self.indices, data_view).x, shared_clean(data_view, self.clean)

    def probes(self, data_view: DataView) -> np.ndarray:
        x, y = self._chosen(self.test_indices, data_view)
        images = x[y != self.target]
        return _views(images, stream(data_view.seed, "semantic test")) if len(images) else images

    def _chosen(self, indices: Sequence[int], data_view: DataView) -> Examples:
        train = data_view.dataset.train
        if max(self.withheld()) >= len(train.y):
            raise InputError(
                f"The backdoor semantic names image {max(self.withheld())}, but "
                f"{data_view.dataset.name} has only {len(train.y)} training images."
            )
        return train.take(np.array(indices))


def _views(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _, height, width, _ = images.shape
    pad = min(height, width) // 8
    padded = np.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    views = []
    for i in range(max(TEST_VIEWS, len(images))):
        top, left = rng.integers(2 * pad + 1, size=2)
        crop = padded[i % len(images), top : top + height, left : left + width]
        views.append(crop[:, ::-1] if rng.random() < 0.5 else crop)
    return np.stack(views)
