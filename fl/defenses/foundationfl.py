from __future__ import annotations

from typing import Annotated, Any, Literal

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Server
from fl.defenses.numerics import by_columns, median, norms, trimmed_mean
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Choice, Range
from fl.settings.registry import register
from fl.settings.values import Share, floor_share


@register
class FoundationFL(Tolerant):
    """Add copies of one update, then take a trimmed mean or the median.

    With hi and lo the coordinate-wise extremes, the score is `min(‖u_i − hi‖, ‖u_i − lo‖)`.
    `floor(copies · n)` copies of the update with the lowest score, the earliest if tied, join the
    n. No client is rejected. BatchNorm statistics become the median of the n. Needs `n > 2f`. On 0,
    1, 4, 6, 10 with f = 1 it gives 2.2.

    With no attack it falls behind FedAvg on skewed data: by default a third of the rows are copies
    of one client, whose classes then decide the round.

    Source: Fang et al., *Do We Really Need to Design New Byzantine-robust Aggregation Rules?*, NDSS
    2025.

    The rule is that paper's equations 2 to 7, and the number of copies is its default. We found no
    code of its authors. Its text says that a higher score is more likely to be malicious, yet its
    equation 5 copies the highest. We follow the sentence, and `pick: highest` follows the equation.

    The equation works in few dimensions. In many, an update far from the others is also far from hi
    and from lo. An attacker then has the highest score, and its copies outnumber what is trimmed.

    Family: robust averages.
    """

    name = "foundationfl"
    ignores_weights = True
    kind = "reduce"
    origin_free = True
    traits = ("coordinate_wise",)
    unverified = "Its paper contradicts itself, and neither reading reaches that paper's results."

    copies: Annotated[Share, Range(0.05, 0.6)] = 0.5
    """The number of copies, as a share of n."""
    rule: Annotated[Literal["trimmed_mean", "median"], Choice("trimmed_mean", "median")] = (
        "trimmed_mean"
    )
    """What combines the updates and the copies. The median does not use f."""

    pick: Annotated[Literal["highest", "lowest"], Choice("highest", "lowest")] = "lowest"
    """Which score's update is copied. `highest` under `protocol: authors`."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        printed = {"pick": "highest"} if context.protocol == "authors" else {}
        return super().defaults(context) | printed

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows, n = updates.rows, len(updates)
        f = self.usable_f(n, server)
        scores = torch.minimum(norms(rows, rows.amax(0)), norms(rows, rows.amin(0)))
        best = scores.argmax() if self.pick == "highest" else scores.argmin()
        copies = best.expand(floor_share(self.copies, n))
        index = torch.cat([torch.arange(n, device=rows.device), copies])

        def combine(block: torch.Tensor) -> torch.Tensor:
            return median(block[index]) if self.rule == "median" else trimmed_mean(block[index], f)

        shares = index.bincount() / len(index)
        scored = updates.scored(scores, higher_is_better=self.pick == "highest")
        return scored.reduced_to(by_columns(rows, combine), shares)
