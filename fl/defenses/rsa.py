from __future__ import annotations

from typing import Annotated

from pydantic import PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import by_columns, sign_sums
from fl.defenses.updates import Updates
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import power


@register
class RSA(Defense):
    """A small step along the mean of the updates' signs.

    `A = rate · decay^t · mean(sign(u_i))`, with t counted from 1. No client is rejected, and
    BatchNorm statistics become their median. The default rate suits fine-tuning: from scratch, the
    model barely moves.

    Source: Li et al., *RSA: Byzantine-Robust Stochastic Aggregation Methods for Distributed
    Learning from Heterogeneous Datasets*, AAAI 2019, as the XMAM paper simplifies it.

    The original also adds a penalty to local training, which XMAM and we leave out. The mean, in
    place of a sum, is from the XMAM code.

    Family: robust averages.
    """

    name = "rsa"
    kind = "reduce"

    rate: Annotated[PositiveFloat, Range(1e-5, 3e-2, log=True)] = 5e-5
    """The step before decay."""
    decay: PositiveFloat = 0.998
    """The factor on the step from one round to the next."""

    @property
    def counts_rounds(self) -> bool:
        return self.decay != 1

    def __call__(self, updates: Updates, server: Server) -> Updates:
        step = self.rate * power(self.decay, server.round)
        if server.by_size:
            shares = server.shares(updates)
            signs = by_columns(updates.rows, lambda block: shares @ block.sign().double())
            return updates.reduced_to(signs * step, shares)
        return updates.reduced_to(sign_sums(updates.rows) * (step / len(updates)))
