from __future__ import annotations

from typing import Annotated

from pydantic import PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.clipping import Bound, bound_of
from fl.defenses.numerics import clip_factors, combination, norms
from fl.defenses.updates import Updates
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class CenteredClipping(Defense):
    """Move from the last aggregate toward each update, by at most tau.

    v starts as the last round's aggregate, or zero. Each step sets
    `v ← v + mean(clip(u_i − v, tau))`. The score is the distance from v before the last step. No
    client is rejected, and BatchNorm statistics become their median.

    Source: Karimireddy et al., *Learning from History for Byzantine Robust Optimization*, ICML
    2021. Given the same tau, it agrees with ByzFL.

    The authors' CIFAR-10 runs take one step with a fixed tau of 100, meant for gradients. No honest
    model update comes near that, so our default follows the round's distances. The original's
    clients also keep a momentum across rounds, which `worker_momentum` gives them.

    Family: robust averages.
    """

    name = "centered_clipping"
    kind = "reduce"

    tau: Annotated[Bound, Range(0.01, 10, log=True)] = "median"
    """A number, or the `median`, `lower_median` or `mean` of the distances from v."""
    steps: Annotated[PositiveInt, Range(1, 5)] = 1
    """Steps in each round."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows = updates.rows
        centre = server.memory.get("centre", rows.new_zeros(rows.shape[1])).to(rows)
        for _ in range(self.steps):
            distances = norms(rows, centre)
            shares = clip_factors(distances, bound_of(distances, self.tau)) * server.shares(updates)
            centre = combination(rows, shares) + centre * (1 - shares.sum())
        server.memory["centre"] = centre.clone()
        return updates.scored(distances).reduced_to(centre, server.shares(updates))
