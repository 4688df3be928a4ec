from __future__ import annotations

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Server
from fl.defenses.krum import krum_scores, krum_winners
from fl.defenses.numerics import by_columns, lowest, median, squared_distances
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.registry import register


@register
class Bulyan(Tolerant):
    """Select by repeated Krum, then average the values nearest each coordinate's median.

    The Krum winner of the r remaining updates, scored on `max(1, r − f − 2)` neighbours, joins the
    selection until that holds `n − 2f`. In each coordinate, the `n − 4f` selected values closest to
    the selection's median are averaged. Ties go to the earlier client. The recorded score is the
    first Krum score, and BatchNorm statistics become the selection's median.

    Needs `n ≥ 4f + 3`, so f is 11 by default when n is 50. In a round with too few updates, f is
    lowered and noted. On 0, 1, 3, 7, 12, 20, 100 with f = 1 it gives 4/3.

    With no attack it falls behind FedAvg on skewed data: it leaves out the unusual clients, and
    then the unusual values of the rest.

    Source: El Mhamdi et al., *The Hidden Vulnerability of Distributed Learning in Byzantium*, ICML
    2018.

    Flower's `aggregate_bulyan` agrees. Its newer `Bulyan` strategy selects in a single pass.

    Family: outlier filters.
    """

    name = "bulyan"
    ignores_weights = True
    kind = "reduce"
    origin_free = True
    condition = (4, 3)
    traits = ("coordinate_wise",)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n = len(updates)
        f = self.usable_f(n, server)
        distances = squared_distances(updates.rows)
        updates = updates.scored(krum_scores(distances, f))
        updates = updates.keep(krum_winners(distances, f, n - 2 * f))
        return updates.reduced_to(
            by_columns(updates.rows, lambda block: _mean_near_median(block, n - 4 * f))
        )


def _mean_near_median(block: torch.Tensor, count: int) -> torch.Tensor:
    block = block.double()
    return (block * lowest((block - median(block)).abs(), count)).sum(0) / count
