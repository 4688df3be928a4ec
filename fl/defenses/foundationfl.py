from __future__ import annotations

from typing import Annotated, Literal

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Server
from fl.defenses.numerics import by_columns, median, norms, trimmed_mean
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Choice, Range
from fl.settings.registry import register
from fl.settings.values import Share, floor_share


@register
class FoundationFL(Tolerant):
    """Add copies of the least extreme update, then take a trimmed mean or the median.

    With hi and lo the coordinate-wise extremes, the score is `min(‖u_i − hi‖, ‖u_i − lo‖)`, so here
    higher is better. `floor(copies · n)` copies of the best update, the earliest if tied, join the
    n. No client is rejected. BatchNorm statistics become the median of the n. Needs `n > 2f`. On 0,
    1, 4, 6, 10 with f = 1 it gives 3.8.

    Huge updates on both sides set hi and lo, and one of them can then be the best; its copies
    outnumber what is trimmed. That happens under `fang` on parameters alone. In our short runs it
    did not under `protocol: authors`, where BatchNorm's counters are part of the distances.

    With no attack it falls behind FedAvg on skewed data: by default a third of the rows are copies
    of one client, whose classes then decide the round.

    Source: Fang et al., *Do We Really Need to Design New Byzantine-robust Aggregation Rules?*, NDSS
    2025.

    The rule was checked against a third party's code only. The number of copies is from a
    transcription of the paper's MNIST setting, which has 50 for 100 clients.

    Family: robust averages.
    """

    name = "foundationfl"
    ignores_weights = True
    kind = "reduce"
    origin_free = True
    traits = ("coordinate_wise",)
    unverified = "It has not been compared with its paper's results, and can copy an attacker."

    copies: Annotated[Share, Range(0.05, 0.6)] = 0.5
    """The number of copies, as a share of n."""
    rule: Annotated[Literal["trimmed_mean", "median"], Choice("trimmed_mean", "median")] = (
        "trimmed_mean"
    )
    """What combines the updates and the copies. The median does not use f."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows, n = updates.rows, len(updates)
        f = self.usable_f(n, server)
        scores = torch.minimum(norms(rows, rows.amax(0)), norms(rows, rows.amin(0)))
        copies = scores.argmax().expand(floor_share(self.copies, n))
        index = torch.cat([torch.arange(n, device=rows.device), copies])

        def combine(block: torch.Tensor) -> torch.Tensor:
            return median(block[index]) if self.rule == "median" else trimmed_mean(block[index], f)

        shares = index.bincount() / len(index)
        scored = updates.scored(scores, higher_is_better=True)
        return scored.reduced_to(by_columns(rows, combine), shares)
