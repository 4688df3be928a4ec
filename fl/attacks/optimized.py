"""ALIE and IPM, with their factor searched against a copy of the defense in every round."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted, mean_std, with_mean_stats
from fl.defenses.numerics import norms
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import in_float32

FIRST_STEP, SHRINK = 10.0, 0.8
LOWEST, HIGHEST = 0.25, 16.0


def search_kept(harm: Callable[[float], float], queries: int) -> float:
    """Return the most harmful τ on a geometric grid, refined around its best point, or else 0."""
    points = np.geomspace(LOWEST, HIGHEST, max(2, 2 * queries // 3)).tolist()
    tried = {tau: harm(tau) for tau in points}
    ratio = points[1] / points[0]
    for query in range(queries - len(points)):
        if query % 2 == 0:
            centre, ratio = max(tried, key=tried.__getitem__), ratio**0.5
        tau = centre / ratio if query % 2 else centre * ratio
        if LOWEST < tau < HIGHEST:
            tried[tau] = harm(tau)
    best = max(tried, key=tried.__getitem__)
    return best if tried[best] > -math.inf else 0.0


def search_as_byzfl(harm: Callable[[float], float], queries: int) -> float:
    best, most, step, growing = 0.0, harm(0.0), FIRST_STEP, True
    for _ in range(queries - 1):
        found = harm(best + step)
        gains = found > most
        if gains:
            best, most = best + step, found
        growing &= gains
        step *= 2 if growing else SHRINK
    return best


class Optimized(Crafted):
    version: ClassVar[int] = 2
    searches: ClassVar[bool] = True
    reads_own: ClassVar[bool] = False

    queries: Annotated[int, Field(ge=2, le=100)] = 20
    """The most runs of the defense in a round."""
    search: Literal["kept", "byzfl"] = "kept"
    """`kept` counts a candidate only if the defense keeps an attacker. `byzfl` counts any."""

    def line(self, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The candidate at τ = 0, and what each unit of τ adds to it."""
        raise NotImplementedError

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        mean = trained.known.rows.mean(0)
        origin, direction = self.line(trained.known.rows)

        def harm(tau: float) -> float:
            candidate = with_mean_stats(origin.add(direction, alpha=tau), trained.known)
            outcome, ours = trained.simulate(candidate, None)
            if self.search == "kept" and not (outcome.kept & ours).any():
                return -math.inf
            return float(norms(outcome.update[None], mean))

        best = (search_kept if self.search == "kept" else search_as_byzfl)(harm, self.queries)
        return origin.add(direction, alpha=in_float32(self.strength * best))


@register
class OptimizedLie(Optimized):
    """A Little Is Enough, with the shift that moves the cell's defense furthest.

    All attackers send `μ − strength·τ·σ`. The harm of a `τ` is `‖A − μ‖`, where `A` is what a copy
    of the defense makes of the round. With fewer than two known updates, the attackers send honest
    ones.

    - `search: kept` spends two thirds of the queries on a geometric grid from 0.25 to 16, and the
      rest on both sides of the best point. If the defense keeps no attacker at any, `τ` is 0.
    - `search: byzfl` starts at `τ = 0` with a step of 10, and moves by the step whenever that
      raises the harm. The step doubles until the first failure; from then on each query multiplies
      it by 0.8. Against Krum, the honest update that wins in a rejected attacker's place counts as
      harm, so this search often stays at a `τ` that does nothing.

    Source: ByzFL's `Optimal_ALittleIsEnough`, which cites Allouah et al., "Fixing by Mixing",
    AISTATS 2023. With `search: byzfl`, our results agree with ByzFL's.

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
    update, they send honest ones.

    Source: ByzFL's `Optimal_InnerProductManipulation`, which cites Allouah et al., "Fixing by
    Mixing", AISTATS 2023. With `search: byzfl`, our results agree with ByzFL's.
    """

    name: ClassVar[str] = "optimized_ipm"

    def line(self, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean = known.mean(0)
        return torch.zeros_like(mean), -mean
