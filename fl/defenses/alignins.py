"""AlignIns: inspect how each update aligns with the model and with the majority's signs."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.clipping import Clip
from fl.defenses.fedavg import FedAvg
from fl.defenses.numerics import cosines_with, lowest, sign_sums
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share, floor_share


class _Inspecting(Defense):
    """The parameters that AlignIns shares with its filter."""

    top: Annotated[Share, Field(gt=0)] = 0.3
    """The share of an update's coordinates, the largest in magnitude, whose signs count."""
    cosine_radius: Annotated[PositiveFloat, Range(0.3, 3, log=True)] = 1.0
    """The paper's λc: how far from the median the cosine may lie, in standard deviations."""
    sign_radius: Annotated[PositiveFloat, Range(0.3, 3, log=True)] = 1.0
    """The paper's λs: the same for the share of agreeing signs."""


@register
class AlignFilter(_Inspecting):
    """AlignIns's filter: drop updates whose direction is unusual by either of two measures.

    One is the cosine between the update and the global model. The other is the share of its largest
    coordinates whose sign is that of `Σ sign(u_j)`. Each becomes `|x − median| / std` over the
    round (ddof 0) and must stay below its radius. The score is the larger of the two, each divided
    by its radius, so a score of 1 or more rejects.

    A measure on which all updates agree rejects nobody. If everyone is rejected, the global model
    stays as it is.

    Source: Xu et al., *Detecting Backdoor Attacks in Federated Learning via Direction Alignment
    Inspection*, CVPR 2025. It was checked against a public copy of the authors' code, but not
    against the paper.

    That code divides by zero when all agree, and its vectors include the BatchNorm buffers.
    """

    name = "align_filter"
    kind = "filter"

    def __call__(self, updates: Updates, server: Server) -> Updates:
        cosines = cosines_with(updates.rows, server.need("weights"))
        scores = torch.maximum(
            _deviations(cosines) / self.cosine_radius,
            _deviations(self._sign_agreement(updates.rows)) / self.sign_radius,
        )
        return updates.scored(scores).keep(scores < 1)

    def _sign_agreement(self, rows: torch.Tensor) -> torch.Tensor:
        majority = sign_sums(rows).sign()
        count = max(1, floor_share(self.top, rows.shape[1]))
        agreeing = [(lowest(-row.abs(), count) & (row.sign() == majority)).sum() for row in rows]
        return torch.stack(agreeing).double() / count


def _deviations(values: torch.Tensor) -> torch.Tensor:
    spread = values.std(correction=0)
    # Both measures lie in [-1, 1], so a spread this small is rounding.
    return torch.where(spread > 1e-12, (values - values.quantile(0.5)).abs() / spread, 0.0)


@register
class AlignIns(Composite, _Inspecting):
    """Drop updates of unusual direction, clip the rest to their median norm, and average them.

    It is `align_filter+clip+fedavg`, with the lower median; `align_filter` has the formula and what
    we confirmed.

    Source: Xu et al., *Detecting Backdoor Attacks in Federated Learning via Direction Alignment
    Inspection*, CVPR 2025.

    The authors' code weights the mean by clients' examples. For that, chain the stages with
    `{name: fedavg, weighted: true}`.

    Family: outlier filters.
    """

    name = "alignins"

    def parts(self) -> tuple[Defense, ...]:
        return AlignFilter(**self.model_dump()), Clip(bound="lower_median"), FedAvg()
