"""ALIE and IPM, with their factor searched against a copy of the defense in every round."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import Field

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted, mean_std, require_benign_knowledge, with_mean_stats
from fl.defenses.numerics import norms
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import in_float32

FIRST_STEP, SHRINK = 10.0, 0.8


class Optimized(Crafted):
    reads_own: ClassVar[bool] = False

    queries: Annotated[int, Field(ge=2, le=100)] = 20
    """The runs of the defense in a round."""

    def check(self, context: Context) -> None:
        require_benign_knowledge(self, context)

    def line(self, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The candidate at τ = 0, and what each unit of τ adds to it."""
        raise NotImplementedError

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        mean = trained.known.rows.mean(0)
        origin, direction = self.line(trained.known.rows)

        def harm(tau: float) -> float:
            candidate = with_mean_stats(origin.add(direction, alpha=tau), trained.known)
            outcome, _ = trained.simulate(candidate, None)
            return float(norms(outcome.update[None], mean))

        best, most, step, growing = 0.0, harm(0.0), FIRST_STEP, True
        for _ in range(self.queries - 1):
            found = harm(best + step)
            gains = found > most
            if gains:
                best, most = best + step, found
            growing &= gains
            step *= 2 if growing else SHRINK
        return origin.add(direction, alpha=in_float32(self.strength * best))


@register
class OptimizedLie(Optimized):
    """A Little Is Enough, with the shift that moves the cell's defense furthest.

    All attackers send `μ − strength·τ·σ`. The harm of a `τ` is `‖A − μ‖`, where `A` is what a copy
    of the defense makes of the round. The search starts at `τ = 0` with a step of 10, and moves by
    the step whenever that raises the harm. The step doubles until the first failure; from then on
    each query multiplies it by 0.8. So `τ` is never negative, and with 20 queries it is 0 or at
    least 0.18. With fewer than two known updates, the attackers send honest ones. It needs
    `knowledge: benign`.

    Source: ByzFL's `Optimal_ALittleIsEnough`, which cites Allouah et al., "Fixing by Mixing",
    AISTATS 2023. Our results agree with ByzFL's.

    - ByzFL's vectors are gradients, and it adds `τ·σ`. Updates have the opposite sign.
    - ByzFL clips the vectors before the rule unless it is told not to. We run the defense as it is.
    """

    name: ClassVar[str] = "optimized_lie"
    needs: ClassVar[int] = 2

    def line(self, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, std = mean_std(known)
        return mean, std.neg_()


@register
class OptimizedIpm(Optimized):
    """Inner-product manipulation, with the factor that moves the cell's defense furthest.

    All attackers send `−strength·τ·μ`, and `τ` is searched as in `optimized_lie`. With no known
    update, they send honest ones. It needs `knowledge: benign`.

    Source: ByzFL's `Optimal_InnerProductManipulation`, which cites Allouah et al., "Fixing by
    Mixing", AISTATS 2023. Our results agree with ByzFL's.
    """

    name: ClassVar[str] = "optimized_ipm"

    def line(self, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean = known.mean(0)
        return torch.zeros_like(mean), -mean
