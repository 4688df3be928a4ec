from __future__ import annotations

import math
from typing import Annotated, Any, Literal

from pydantic import PositiveFloat, model_validator

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import by_columns, norms, sign_sums
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import power


@register
class RSA(Defense):
    """A small step along the mean of the updates' signs.

    `A = factor · rate · decay^t · mean(sign(u_i))`, with t counted from 1. By default the rate is
    `2 · median(‖u_i‖) / √d` for updates of d numbers. That is twice the usual size of a coordinate,
    since signs that disagree shorten the mean. No client is rejected, and BatchNorm statistics
    become their median.

    Source: Li et al., *RSA: Byzantine-Robust Stochastic Aggregation Methods for Distributed
    Learning from Heterogeneous Datasets*, AAAI 2019, as the XMAM paper simplifies it.

    - The original also adds a penalty to local training, which XMAM and we leave out. The mean, in
      place of a sum, is from the XMAM code.
    - Both papers fix the rate, and `median` is ours. XMAM's rate suits fine-tuning: from scratch,
      the model barely moves. The studies of XMAM's paper name that rate.

    Family: robust averages.
    """

    name = "rsa"
    kind = "reduce"

    rate: PositiveFloat | Literal["median"] = "median"
    """The step in each coordinate: a number, or `median` to follow the updates' size. Under
    `protocol: authors` it is XMAM's 5e-5.
    """
    factor: Annotated[PositiveFloat, Range(0.125, 4, log=True)] = 1.0
    """The multiple of that rate."""
    decay: PositiveFloat
    """The factor on the step from one round to the next. By default it is 0.998 if the rate is a
    number, and 1 for `median`, which already shrinks with the updates.
    """

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"rate": 5e-5} if context.protocol == "authors" else {}

    @model_validator(mode="before")
    @classmethod
    def _default_decay(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"decay": 1.0 if values.get("rate", "median") == "median" else 0.998, **values}

    @property
    def counts_rounds(self) -> bool:
        return self.decay != 1

    def __call__(self, updates: Updates, server: Server) -> Updates:
        step = self.factor * self._rate(updates.rows) * power(self.decay, server.round)
        if server.by_size:
            shares = server.shares(updates)
            signs = by_columns(updates.rows, lambda block: shares @ block.sign().double())
            return updates.reduced_to(signs * step, shares)
        return updates.reduced_to(sign_sums(updates.rows) * (step / len(updates)))

    def _rate(self, rows: torch.Tensor) -> torch.Tensor | float:
        if self.rate == "median":
            return 2 * norms(rows).quantile(0.5) / math.sqrt(rows.shape[1])
        return self.rate
