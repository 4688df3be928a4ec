"""MinMax and MinSum: the longest step from the honest mean that stays within honest distances."""

from __future__ import annotations

from typing import ClassVar, Literal

from pydantic import PositiveFloat

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted, length, mean_std, projections, unit
from fl.defenses.numerics import inner_products, norms
from fl.lazy import torch
from fl.settings.registry import register

Direction = Literal["std", "minus_std", "minus_sign", "minus_mean"]


def perturbation(direction: Direction, mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
    return {
        "std": lambda: std,
        "minus_std": lambda: -std,
        "minus_sign": lambda: -mean.sign(),
        "minus_mean": lambda: -unit(mean),
    }[direction]()


class Bounded(Crafted):
    needs: ClassVar[int] = 2
    reads_own: ClassVar[bool] = False

    direction: Direction
    limit: PositiveFloat | None

    def reach(self, rows: torch.Tensor, mean: torch.Tensor, heading: torch.Tensor) -> torch.Tensor:
        """Return the longest step from the mean along the unit `heading` that keeps the bound."""
        raise NotImplementedError

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        rows = trained.known.rows
        mean, std = mean_std(rows)
        p = perturbation(self.direction, mean, std)
        heading = unit(p)
        step = self.reach(rows, mean, heading)
        if self.limit is not None:
            step = step.minimum(self.limit * length(p))
        return mean + self.strength * step * heading


@register
class MinMax(Bounded):
    """Go as far from the honest mean as the two most distant honest updates are apart.

    All attackers send `μ + strength·γ·p`, with the largest `γ` up to `limit` for which
    `maxᵢ ‖μ + γp − uᵢ‖ ≤ maxᵢⱼ ‖uᵢ − uⱼ‖` over the known updates. If `p = 0` they send `μ`; with
    fewer than two known updates, honest ones.

    Source: Shejwalkar and Houmansadr, "Manipulating the Byzantine", NDSS 2021.

    - `p = +σ` is what FedGraM's code uses. Its paper intends `−μ/‖μ‖` (`minus_mean`).
    - The bound is a quadratic in `γ` for each update, which is solved exactly. The code bisects
      from 30 to within 1e-5, and so never passes 60, the default `limit`.
    """

    name: ClassVar[str] = "min_max"

    direction: Direction = "std"
    """`p`: `σ`, `−σ`, `−sign(μ)` or `−μ/‖μ‖`."""
    limit: PositiveFloat | None = 60.0
    """The largest `γ`, or null for none."""

    def reach(self, rows: torch.Tensor, mean: torch.Tensor, heading: torch.Tensor) -> torch.Tensor:
        gram, along = inner_products(rows, mean), projections(rows, heading, mean)
        squares = gram.diagonal()
        bound = (squares[:, None] + squares - 2 * gram).max()
        return (along + (along.square() + (bound - squares).clamp(min=0)).sqrt()).min()


@register
class MinSum(Bounded):
    """Go as far from the honest mean as possible with an honest sum of squared distances.

    All attackers send `μ + strength·γ·p`, with the largest `γ` up to `limit` for which
    `Σᵢ ‖μ + γp − uᵢ‖² ≤ minⱼ Σᵢ ‖uⱼ − uᵢ‖²` over the known updates. That is
    `γ = minᵢ ‖uᵢ − μ‖/‖p‖`. If `p = 0` they send `μ`; with fewer than two known updates, honest
    ones.

    Source: Shejwalkar and Houmansadr, "Manipulating the Byzantine", NDSS 2021.

    - That paper bounds by the largest honest sum (`bound: max`). Its code and FedGraM's take the
      smallest, the default.
    - `p = −sign(μ)` is what FedGraM's code uses. Its paper intends `−μ/‖μ‖` (`minus_mean`).
    - `γ` is exact. The code bisects from 10 to within 1e-5, and so never passes 20, the default
      `limit`.
    - FedGraM's code measures distances with the BatchNorm counters included, which makes `γ` many
      times larger. `protocol: authors` does the same.
    """

    name: ClassVar[str] = "min_sum"

    direction: Direction = "minus_sign"
    """`p`: `σ`, `−σ`, `−sign(μ)` or `−μ/‖μ‖`."""
    limit: PositiveFloat | None = 20.0
    """The largest `γ`, or null for none."""
    bound: Literal["min", "max"] = "min"
    """Stay within the smallest or the largest honest sum."""

    def reach(self, rows: torch.Tensor, mean: torch.Tensor, heading: torch.Tensor) -> torch.Tensor:
        distances = norms(rows, mean)
        return distances.min() if self.bound == "min" else distances.max()
