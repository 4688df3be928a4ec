"""The clients' optimisers, for a tensor that holds one client's parameters or a stack of them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fl.settings.values import in_float32

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
"""Adam's, as in torch.optim."""


@dataclass(frozen=True)
class Optimizer:
    name: str = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    proximal: float = 0.0

    def moments(self, parameter: Tensor) -> list[Tensor]:
        """Return the optimiser's state for one parameter at the start of a round."""
        count = 2 if self.name != "sgd" else 1 if self.momentum else 0
        return [torch.zeros_like(parameter) for _ in range(count)]

    def direction(
        self,
        gradient: Tensor,
        parameter: Tensor,
        start: Tensor,
        moments: list[Tensor],
        step: Tensor,
    ) -> Tensor:
        """Return the direction that is subtracted from the parameter, times the learning rate.

        `start` is the parameter at the start of the round, and `step` counts from 0. `moments` are
        updated in place.
        """
        decay = in_float32(self.weight_decay)
        if self.proximal:
            gradient = gradient.add(parameter - start, alpha=in_float32(self.proximal))
        if decay and self.name != "adamw":
            gradient = gradient.add(parameter, alpha=decay)
        if self.name == "sgd":
            for velocity in moments:
                gradient = torch.add(gradient, velocity, alpha=self.momentum, out=velocity)
            return gradient
        mean, square = moments
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
        # 1 − βᵗ, which corrects for starting at zero.
        first, second = (-torch.expm1((step + 1) * math.log(beta)) for beta in _BETAS)
        direction = (mean / first).div_((square / second).sqrt_().add_(_EPSILON))
        return direction.add_(parameter, alpha=decay) if self.name == "adamw" else direction
