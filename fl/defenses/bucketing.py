"""Bucketing: averaging small random groups makes honest updates more alike."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated

from pydantic import PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.trimmed_mean import ThenTrimmed
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class Buckets(Defense):
    """Shuffle the updates and replace each group of `size` by its mean.

    The last group may be smaller. BatchNorm statistics are averaged in the same groups. Each
    attacker can spoil one group, so a later rule faces a larger share of bad rows.

    Source: Karimireddy et al., *Byzantine-Robust Learning on Heterogeneous Datasets via Bucketing*,
    ICLR 2022.
    """

    name = "buckets"
    kind = "filter"
    origin_free = True

    size: Annotated[PositiveInt, Range(1, 3)] = 2
    """Updates in a group."""

    def survivors(self, n: int) -> int:
        return math.ceil(n / self.size)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        groups = torch.from_numpy(server.rng.permutation(len(updates)) // self.size)
        members = torch.nn.functional.one_hot(groups).T.to(updates.rows) * updates.weights
        weights = members.sum(1)
        mix = members / weights[:, None]
        return replace(
            updates,
            rows=_mixed(mix, updates.rows),
            stats=mix @ updates.stats,
            weights=weights,
            sources=mix @ updates.sources,
            owners=None,
        )


def _mixed(mix: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Return `mix @ rows`. On a CPU, the zeros of `mix` are skipped."""
    if not rows.is_cpu:
        return mix @ rows
    groups, members = mix.nonzero().T
    starts = torch.searchsorted(groups.contiguous(), torch.arange(len(mix)))
    return torch.nn.functional.embedding_bag(
        members, rows, starts, mode="sum", per_sample_weights=mix[groups, members]
    )


@register
class Bucketing(ThenTrimmed):
    """Average in random groups, then take the trimmed mean of the groups' means.

    It is `buckets+trimmed_mean`. Needs more than 2f groups.

    Source: Karimireddy et al., *Byzantine-Robust Learning on Heterogeneous Datasets via Bucketing*,
    ICLR 2022. FedGraM's tables call it Bucket.

    The FedGraM paper does not say how deep it trims. In its setting the default is 10 of the 25
    groups on each side, or 7 under `protocol: authors`.

    Family: robust averages.
    """

    name = "bucketing"
    aliases = ("bucket",)
    traits = ("coordinate_wise",)

    size: Annotated[PositiveInt, Range(1, 3)] = 2
    """Updates in a group."""

    def first(self) -> Defense:
        return Buckets(size=self.size)
