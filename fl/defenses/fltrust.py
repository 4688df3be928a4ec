from __future__ import annotations

from typing import Any

from pydantic import PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.inspection import server_update
from fl.defenses.numerics import cosines_with, finite_rows, norms
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register


@register
class FLTrust(Defense):
    """Trust each update as far as it agrees with one that the server trains itself.

    The server trains from w on its root set, as a client would, which gives u₀. With the trust
    `T_i = max(0, cos(u_i, u₀))`, `A = Σ T_i · (‖u₀‖ / ‖u_i‖) · u_i / Σ T_i`. The score is the
    cosine, so here higher is better. A client with no trust counts as rejected. BatchNorm
    statistics are averaged by trust.

    A zero update has no trust. If nobody has any, or u₀ is zero or not finite, the global model
    stays as it is.

    Source: Cao et al., *FLTrust: Byzantine-robust Federated Learning via Trust Bootstrapping*, NDSS
    2021.

    The FedGraM code uses 200 images, divides the trust by the norms once more, and never enlarges
    an update; `protocol: authors` does all three. Its images are also clients' training data, while
    ours are always held out.

    Family: model probes.
    """

    name = "fltrust"
    kind = "reduce"
    needs = ("server_data",)

    examples: PositiveInt = 100
    """The size of the root set, taken from `server_pool`. 200 under `protocol: authors`."""
    enlarge: bool = True
    """Also lengthen updates that are shorter than u₀. False under `protocol: authors`."""
    divide_twice: bool = False
    """Divide the trust by `‖u_i‖ · ‖u₀‖`. True under `protocol: authors`."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        authors = context.protocol == "authors"
        return {"examples": 200, "enlarge": False, "divide_twice": True} if authors else {}

    def __call__(self, updates: Updates, server: Server) -> Updates:
        own = server_update(updates, server, server.pool_size(self.examples))
        own = torch.where(finite_rows(own[None]), own, 0.0)
        cosines = cosines_with(updates.rows, own)
        trust, factors = cosines.clamp(min=0), norms(own[None]) / norms(updates.rows)
        if self.divide_twice:  # The result is proportional to trust / (‖u_i‖ ‖u₀‖).
            trust = torch.where(trust > 0, trust * factors, 0.0)
        if not self.enlarge:
            factors = factors.clamp(max=1)
        return updates.scored(cosines, higher_is_better=True).scaled_mean(trust, factors)
