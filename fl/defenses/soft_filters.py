"""Filters that lower weights gradually, so that an attacker gains little near their threshold."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import clip_factors, cosines, norms
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register


def fade(values: torch.Tensor, start: float, end: float) -> torch.Tensor:
    """1 up to `start`, 0 from `end`, and linear between them."""
    return ((end - values) / (end - start)).clamp(0, 1)


def trusted(updates: Updates, trust: torch.Tensor) -> Updates:
    """Multiply the weights by (r,) factors. A factor of 0 is a rejection."""
    return replace(updates.weighted(trust), judged=True)


@register
class LengthFilter(Defense):
    """Lower the weight of long updates, and reject very long ones.

    An update keeps its weight up to `factor` times the median norm, and loses it linearly until
    twice that. Clipping alone would still leave a very long update as much influence as any other
    can have. On 1, 2, 4, 12, 100 the weights are 1, 1, 1, 0.5, 0.

    Source: this project.
    """

    name = "length_filter"
    kind = "filter"

    factor: Annotated[float, Field(ge=1), Range(1, 4, log=True)] = 2.0
    """The multiple of the median norm at which the weight starts to fall."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        lengths = norms(updates.rows)
        ratios = torch.where(lengths > 0, lengths / lengths.quantile(0.5), 0.0)
        return trusted(updates, fade(ratios, self.factor, 2 * self.factor))


@register
class Lookalikes(Defense):
    """Let updates that point the same way share one weight.

    The likeness of two updates rises linearly from 0 at the cosine `threshold` to 1 at the cosine
    1. An update's crowd `c` is the sum of its likenesses, its own included, and its weight is
    multiplied by `min(1, median(c) / c)`. So m copies among unlike updates count as one, and where
    the majority is alike, a loner gains nothing. No client is rejected.

    Source: this project, after the idea of Fung et al.'s FoolsGold, RAID 2020.
    """

    name = "lookalikes"
    kind = "filter"

    threshold: Annotated[float, Field(ge=0, lt=1), Range(0.2, 0.9)] = 0.5
    """The cosine above which two updates begin to count as one."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        likeness = 1 - fade(cosines(updates.rows).fill_diagonal_(1), self.threshold, 1)
        crowds = likeness.sum(1)
        return updates.weighted(clip_factors(crowds, crowds.quantile(0.5)))
