"""Multi-Metrics: judge each model by three distances to the others at once."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.numerics import cosines, manhattan_distances, norms
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share, floor_share

_FEWEST = 4
"""With fewer rows, the covariance of three features is singular."""


class _Keeping(Defense):
    """The parameter that Multi-Metrics shares with its filter."""

    keep: Annotated[Share, Field(gt=0), Range(0.1, 0.7)] = 0.3
    """The share of the updates that is kept."""


@register
class MetricsFilter(_Keeping):
    """Multi-Metrics' filter: keep the models that are least unusual by three distances together.

    It compares whole models, `w_i = w + u_i`. Client i gets a vector `t_i` of three sums over the
    other clients: of `(1 − cos(w_i, w_j))²`, of `‖w_i − w_j‖₁` and of `|‖w_i‖₂ − ‖w_j‖₂|`. With C
    the sample covariance of those vectors, the score is `t_iᵀ C⁻¹ t_i`; `t_i` is not centred. The
    `floor(keep · n)` lowest are kept, at least one, and of tied ones the earlier. Needs `n ≥ 4`.

    Source: Huang et al., *Multi-Metrics Adaptively Identifies Backdoors in Federated Learning*,
    ICCV 2023, as its code has it.

    That code takes the cosines in float32, where `1 − cos` of two close models keeps few digits; we
    use float64. It fails on a singular C, for which we take the pseudo-inverse.
    """

    name = "metrics_filter"
    kind = "filter"

    def check(self, context: Context) -> None:
        if context.n < _FEWEST:
            raise InputError(
                f"multi_metrics needs at least {_FEWEST} updates to estimate a covariance, but "
                f"{context.n} reach it. Use more clients in a round ({context.n_setting})."
            )

    def survivors(self, n: int) -> int:
        return max(1, floor_share(self.keep, n))

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n, rows, origin = len(updates), updates.rows, -server.need("weights")
        if n < _FEWEST:
            server.notes.append(f"multi_metrics had only {n} updates for its covariance")
        lengths = norms(rows, origin)
        distances = (
            (1 - cosines(rows, origin)).fill_diagonal_(0).square(),
            manhattan_distances(rows),
            (lengths[:, None] - lengths).abs(),
        )
        features = torch.stack([matrix.sum(1) for matrix in distances], 1)
        return updates.keep_lowest(_whitened_squares(features), self.survivors(n))


def _whitened_squares(features: torch.Tensor) -> torch.Tensor:
    """tᵀC⁻¹t. The features differ greatly in size, and rescaling one changes nothing."""
    if len(features) == 1:
        return features[:, 0]
    spread = features.std(0)
    standard = torch.where(spread > 0, features / spread, 0.0)
    return (standard @ torch.linalg.pinv(standard.T.cov(), hermitian=True) * standard).sum(1)


@register
class MultiMetrics(Composite, _Keeping):
    """Average the 30% of the models that are least unusual by three distances together.

    It is `metrics_filter` and a mean weighted by example counts; `metrics_filter` has the formula
    and the departures from the code. It needs no f, and rejects most honest clients by design.

    Source: Huang et al., *Multi-Metrics Adaptively Identifies Backdoors in Federated Learning*,
    ICCV 2023.

    Family: outlier filters.
    """

    name = "multi_metrics"
    needs = ("single_updates",)

    def parts(self) -> tuple[Defense, ...]:
        return MetricsFilter(keep=self.keep), FedAvg(weighted=True)
