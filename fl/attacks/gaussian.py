from __future__ import annotations

from typing import ClassVar

from pydantic import NonNegativeFloat

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import in_float32
from fl.streams import torch_generator


@register
class Gaussian(Crafted):
    """Each attacker sends noise of its own: `N(0, (strength·sigma)² I)`.

    It needs no other client's update. It is the easiest attack to detect, and serves as a check
    that a defense does anything at all.

    Source: ByzFL's attack of this name, whose default `sigma` this is. Papers use many values, so
    state yours.
    """

    name: ClassVar[str] = "gaussian"
    needs: ClassVar[int] = 0
    blind: ClassVar[bool] = True
    reads_own: ClassVar[bool] = False

    sigma: NonNegativeFloat = 1.0
    """The standard deviation of each coordinate."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        like = trained.own.rows
        noise = like.new_empty(like.shape).normal_(generator=torch_generator(view.rng, like.device))
        return noise.mul_(in_float32(self.strength * self.sigma))
