from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from pydantic import NonNegativeInt

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.numerics import trimmed_mean
from fl.defenses.updates import Updates
from fl.settings.method import Context
from fl.settings.registry import register


@register
class TrimmedMean(Tolerant):
    """In each coordinate, the mean without the f lowest and the f highest values.

    Needs `n > 2f`; in a round with too few updates, f is lowered and noted. It ignores weights and
    rejects no client. BatchNorm statistics become their median. On 1, 2, 4, 9, 100 with f = 1 it
    gives 5.

    With no attack it falls behind FedAvg on skewed data: the few clients that hold a class have the
    extreme values, which are trimmed.

    Source: Yin et al., *Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates*,
    ICML 2018. FedGraM's tables call it Trimean.

    Family: robust averages.
    """

    name = "trimmed_mean"
    ignores_weights = True
    aliases = ("trimean",)
    kind = "reduce"
    origin_free = True
    traits = ("coordinate_wise",)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        return updates.reduced_to(trimmed_mean(updates.rows, self.usable_f(len(updates), server)))


class ThenTrimmed(Composite):
    """One stage, then the trimmed mean of what it leaves."""

    f: NonNegativeInt
    """Values trimmed from each side. By default that of `trimmed_mean` for the rows left."""

    def first(self) -> Defense:
        raise NotImplementedError

    @classmethod
    def build_stage(cls, given: Mapping[str, Any], context: Context) -> Self:
        draft = super().build_stage({"f": 0, **given}, context)
        f = TrimmedMean.usual_f(draft.first().survivors(context.n), context.most_attackers)
        return super().build_stage({"f": f, **given}, context)

    def parts(self) -> tuple[Defense, ...]:
        return self.first(), TrimmedMean(f=self.f)
