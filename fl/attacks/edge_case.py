from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from fl.attacks.backdoor import Backdoor, shared_clean
from fl.attacks.base import DataView
from fl.data.examples import Dataset, Examples
from fl.errors import InputError
from fl.settings import registry
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.resolve import is_path
from fl.streams import stream

_GREY = ("digits", "mnist", "mnist_writers", "fashion_mnist")


def _name_or_path(value: Any) -> Any:
    if isinstance(value, str) and value and not is_path(value):
        return registry.lookup("dataset", value).name
    return str(value) if isinstance(value, Path) else value


@register
class EdgeCase(Backdoor):
    """A backdoor on rare inputs: Southwest Airlines planes become trucks.

    All attackers train on the same set in place of their own data: `poisoned` random training
    images of `images`, labelled `target`, plus `clean` random examples of the cell's data. Where
    a set has fewer, all are taken. Attack success is measured on the test split of `images`,
    without those whose class has the target's name or number as its name.

    Source: Wang et al., "Attack of the Tails: Yes, You Really Can Backdoor Federated Learning",
    NeurIPS 2020, as XMAM uses it.

    - XMAM's code pads these images by reflection and adds noise of deviation 0.05 to them after
      normalisation. Here they are augmented like all others.
    - Under `smp` that code pairs clean images with the wrong labels. We don't.
    - One of the 49 Southwest test photographs is also among the training ones.
    """

    name: ClassVar[str] = "edge_case"

    target: NonNegativeInt = 9
    """The class that the rare images should get."""
    images: Annotated[str, Field(min_length=1), BeforeValidator(_name_or_path)] = "southwest"
    """The rare images: a data set's name, an .npz file or a folder of images by class."""
    poisoned: PositiveInt = 100
    """Rare images in the attackers' set."""
    clean: NonNegativeInt = 400
    """Clean examples in it."""

    def check(self, context: Context) -> None:
        super().check(context)
        if self.images == "southwest" and context.dataset in _GREY:
            raise InputError(
                "The backdoor edge_case's default images are 32x32 and in colour, unlike those of "
                f"{context.dataset}. Set its 'images' to a data set of the same shape."
            )

    def files(self) -> tuple[str, ...]:
        return (self.images,)

    def describe(self, *, defaults: bool = True) -> dict[str, Any]:
        values = super().describe(defaults=defaults)
        if not defaults and "images" in values:
            values["images"] = Path(self.images).name
        return values

    def describe_portable(self) -> dict[str, Any]:
        return self.describe() | {"images": Path(self.images).name}

    def mixture(
        self, local: Examples, rank: int, data_view: DataView
    ) -> tuple[np.ndarray, Examples]:
        rare = self._rare(data_view).train.x
        order = stream(data_view.seed, "edge case").permutation(len(rare))
        return rare[order[: self.poisoned]], shared_clean(data_view, self.clean)

    def probes(self, data_view: DataView) -> np.ndarray:
        rare = self._rare(data_view)
        already = np.isin(rare.labels, (data_view.dataset.labels[self.target], str(self.target)))
        return rare.test.x[~already[rare.test.y]]

    def _rare(self, data_view: DataView) -> Dataset:
        rare = data_view.extra[self.images]
        if rare.shape != data_view.dataset.shape:
            raise InputError(
                f"The backdoor edge_case's images ({rare.name}) have the shape {rare.shape}, but "
                f"those of {data_view.dataset.name} have {data_view.dataset.shape}."
            )
        return rare
