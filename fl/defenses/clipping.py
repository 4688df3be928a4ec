"""Bounds on the length of an update."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.numerics import clip_factors, norms, scaled, sort_columns
from fl.defenses.updates import Updates
from fl.frozen import changed
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register

Bound = PositiveFloat | Literal["median", "lower_median", "mean", "two_thirds"]


def two_thirds(lengths: torch.Tensor) -> torch.Tensor:
    """Return the length that a third of them exceed, along the first axis."""
    return sort_columns(lengths)[2 * (len(lengths) - 1) // 3]


def bound_of(lengths: torch.Tensor, bound: Bound) -> torch.Tensor:
    if bound == "median":
        return lengths.quantile(0.5)
    if bound == "lower_median":
        return lengths.median()
    if bound == "two_thirds":
        return two_thirds(lengths)
    if bound == "mean":
        return lengths.mean()
    return lengths.new_full((), bound)


def clipped(updates: Updates, lengths: torch.Tensor, bound: torch.Tensor) -> Updates:
    return changed(updates, rows=scaled(updates.rows, clip_factors(lengths, bound)), bound=bound)


@register
class Clip(Defense):
    """Shorten each update that is longer than a bound.

    `u ← u · min(1, c / ‖u‖)`, with `c = factor · bound`. A zero update stays zero. No client is
    rejected, and BatchNorm statistics are not clipped.

    Source: Sun et al., *Can You Really Backdoor Federated Learning?*, arXiv 1911.07963.
    """

    name = "clip"
    kind = "map"

    bound: Bound = "median"
    """A number, or the `median`, `lower_median` or `mean` norm of the updates that arrive.
    `two_thirds` is the norm that a third of them exceed. It suits imbalanced classes, where the
    clients with the rare class send the longest updates.
    """
    factor: Annotated[PositiveFloat, Range(0.25, 4, log=True)] = 1.0
    """The multiple of that bound."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        lengths = norms(updates.rows)
        return clipped(updates, lengths, self.factor * bound_of(lengths, self.bound))


@register
class NormBound(Composite):
    """Clip the updates to a multiple of their median norm, and average them.

    `A = mean(clip(u_i, c))`, with `c = factor · median(‖u_i‖)`. It is `clip+fedavg`. Of an even
    number of norms it takes the lower middle one, as the FedGraM code does. If half the updates are
    zero, so is the aggregate. On 1, 2, 4, 9, 100 it clips at 6.8 and gives 4.12.

    Source: the FedGraM paper's NormBound baseline, with the factor from its code.

    That paper's equations invert the clipping ratio; we follow its code.

    Family: clipping and noise.
    """

    name = "norm_bound"

    factor: Annotated[PositiveFloat, Range(0.25, 4, log=True)] = 1.7
    """The multiple of the median norm."""

    def parts(self) -> tuple[Defense, ...]:
        return Clip(bound="lower_median", factor=self.factor), FedAvg()


@register
class NDC(Composite):
    """Norm difference clipping: clip the updates to a fixed length, and average them.

    `A = mean(clip(u_i, bound))`. It is `clip+fedavg`. On 1, 2, 4, 9, 100 it gives 1.8.

    Source: Sun et al., *Can You Really Backdoor Federated Learning?*, arXiv 1911.07963, with the
    XMAM paper's bound.

    The XMAM code clips to the round's mean norm instead, which attackers can raise.

    Family: clipping and noise.
    """

    name = "ndc"

    bound: Annotated[Bound, Range(0.03, 10, log=True)] = 2.0
    """As in `clip`. `mean` under `protocol: authors`."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"bound": "mean"} if context.protocol == "authors" else {}

    def parts(self) -> tuple[Defense, ...]:
        return Clip(bound=self.bound), FedAvg()
