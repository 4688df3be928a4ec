from __future__ import annotations

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import median
from fl.defenses.updates import Updates
from fl.settings.registry import register


@register
class Median(Defense):
    """The median of each coordinate.

    Of an even number of updates it is the mean of the middle two, as in ByzFL and Flower;
    `torch.median` would give the lower. It ignores weights and rejects no client. BatchNorm
    statistics become their median.

    With no attack it falls behind FedAvg on skewed data: a class that few clients hold moves only
    their values, which the median ignores.

    Source: Yin et al., *Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates*,
    ICML 2018.

    Family: robust averages.
    """

    name = "median"
    ignores_weights = True
    kind = "reduce"
    origin_free = True
    traits = ("coordinate_wise",)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        return updates.reduced_to(median(updates.rows))
