from __future__ import annotations

import math
from typing import Annotated, Any

from pydantic import NonNegativeInt

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Defense, Server
from fl.defenses.numerics import sign_sums
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class RLR(Defense):
    """Robust learning rate: reverse the mean in coordinates where too few signs agree.

    In each coordinate, `A = mean(u_i)` where `|Σ sign(u_i)| ≥ theta`, and `−mean(u_i)` elsewhere.
    Needs `theta ≤ n`; in a round with too few updates, theta is lowered and noted. No client is
    rejected, and BatchNorm statistics become their median.

    With no attack it falls behind FedAvg on skewed data: honest clients then disagree on signs, so
    their mean is reversed in many coordinates.

    Source: Ozdayi et al., *Defending against Backdoors in Federated Learning with Robust Learning
    Rate*, AAAI 2021.

    The FedGraM paper gives no theta. The original's runs use 4 of 10 and 8 of 40, which is more
    than their attackers. On skewed data such a theta costs much accuracy. The default is lower, and
    f attackers can reach it by themselves. Against a backdoor, also try a theta above f.

    Family: robust averages.
    """

    name = "rlr"
    kind = "reduce"
    needs = ("f",)

    theta: Annotated[NonNegativeInt, Range(0.15, 3, log=True, relative=True)]
    """The margin of signs that a coordinate needs. By default it is `ceil(f / 3) + 1`, where f is
    the bound on attackers that `trimmed_mean` is told: 6 of 50 updates. Under `protocol: authors`
    it is the true expected number of attackers plus one.
    """

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.protocol == "authors":
            return {"theta": min(context.attackers + 1, context.n)}
        return {"theta": math.ceil(Tolerant.defaults(context)["f"] / 3) + 1}

    def check(self, context: Context) -> None:
        if self.theta > context.n:
            raise InputError(
                f"rlr needs theta <= n, but theta is {self.theta} and n, the number of updates "
                f"that reach it, is {context.n}. Lower theta, or use more clients "
                f"({context.n_setting})."
            )

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n = len(updates)
        if n < self.theta:
            server.notes.append(f"rlr lowered theta from {self.theta} to {n}")
        agreed = sign_sums(updates.rows).abs() >= min(self.theta, n)
        mean, shares = updates.mean().rows[0], updates.weights / updates.weights.sum()
        return updates.reduced_to(torch.where(agreed, mean, -mean), shares)
