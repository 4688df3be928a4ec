from __future__ import annotations

from typing import ClassVar

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from fl.attacks.backdoor import Epochs
from fl.attacks.base import View
from fl.attacks.learned import LearnedBackdoor, StampedShare
from fl.attacks.workshop import Data
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.registry import register

_PIXELS = 25
_AT_ONCE = 256
"""The number of images that pass through the model together."""


@register
class Dpot(LearnedBackdoor):
    """A few scattered pixels, chosen so that the global model already leans toward the target.

    The attackers change only their data. Since the model has little left to learn from the stamped
    images, their updates look honest. The loss L is the squared error between the global model's
    probabilities and the one-hot vector of `target`. In each attacked round:

    1. Sum the gradient of L over the attackers' images and the colour channels. The trigger's
       places are the `pixels` pixels with the largest absolute sums.
    2. Start them at the values of the mean image, and take `steps` gradient steps on the L of the
       stamped images. Values stay between 0 and 1.
    3. Stamp and relabel `share` of each attacker's images, and train as usual.

    Such a trigger also fools a model that was never poisoned, so read `attack_success` beside
    `unpoisoned_success`.

    Source: Zhang, Gong and Reiter, "Concealing Backdoor Model Updates in Federated Learning by
    Trigger-Optimized Data Poisoning", arXiv 2405.06206.

    We found no code by its authors. These choices are ours: L is taken on probabilities, each step
    is scaled so that the largest change of a value is `step`, and `examples` limits the cost.
    """

    name: ClassVar[str] = "dpot"
    unverified: ClassVar[str | None] = (
        "On a small MLP it succeeded on about a quarter of the images, where its paper reports "
        "nearly all."
    )

    share: StampedShare = 0.5
    epochs: Epochs = "honest"
    """How long attackers train, as for `trigger`. With any other value they change more than their
    data.
    """
    pixels: PositiveInt | None = None
    """The trigger's size. By default 25, or a sixteenth of the image if that is less."""
    steps: NonNegativeInt = 10
    """Gradient steps on the trigger's values in an attacked round."""
    step: PositiveFloat = 0.25
    """The largest change of a value in one step."""
    examples: PositiveInt = 512
    """The most images that the trigger is tuned on. They are drawn anew in each round."""

    @property
    def own_epochs(self) -> Epochs:
        return self.epochs

    def initial(self, x: torch.Tensor, view: View) -> dict[str, torch.Tensor]:
        if self._size(x) >= x[0, 0].numel():
            raise InputError(
                f"dpot's {self._size(x)} pixels would cover the whole image, which has "
                f"{x[0, 0].numel()}. Lower its 'pixels'."
            )
        return {"mask": torch.zeros_like(x[0, 0], dtype=torch.bool), "values": 0 * x[0]}

    def stamp(self, x: torch.Tensor, trigger: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.where(trigger["mask"], trigger["values"], x)

    def learn(self, trigger: dict[str, torch.Tensor], view: View) -> dict[str, torch.Tensor]:
        x, wanted = self.victims(view, *view.workshop.everyone)
        chosen = torch.as_tensor(view.rng.permutation(len(x))[: self.examples], device=x.device)
        x, wanted = x[chosen], wanted[chosen]
        effect = _summed_gradient(view, Data(x, wanted)).sum(0).abs()
        places = effect.flatten().argsort(descending=True, stable=True)[: self._size(x)]
        mask = torch.zeros_like(effect, dtype=torch.bool).flatten().index_fill(0, places, True)
        mask, values = mask.view_as(effect), x.mean(0)
        for _ in range(self.steps):
            gradient = mask * _summed_gradient(view, Data(torch.where(mask, values, x), wanted))
            # A value that is pressed against 0 or 1 cannot move, so it must not set the scale.
            gradient = gradient * torch.where(gradient > 0, values > 0, values < 1)
            largest = gradient.abs().max().clamp(min=torch.finfo(gradient.dtype).tiny)
            values = (values - self.step * (gradient / largest)).clamp(0, 1)
        return {"mask": mask, "values": values}

    def _size(self, x: torch.Tensor) -> int:
        return self.pixels or max(1, min(_PIXELS, x[0, 0].numel() // 16))


def _summed_gradient(view: View, data: Data) -> torch.Tensor:
    """(C, H, W) the gradient of the squared error with respect to the input, summed over images."""
    total = torch.zeros_like(data.x[0])
    for x, wanted in zip(data.x.split(_AT_ONCE), data.y.split(_AT_ONCE), strict=True):
        x = x.detach().requires_grad_()
        goal = torch.nn.functional.one_hot(wanted, view.workshop.classes)
        error = (view.workshop.logits(x).softmax(1) - goal).square().sum()
        total += torch.autograd.grad(error, x)[0].sum(0)
    return total
