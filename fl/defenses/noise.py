from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import norms
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.streams import torch_generator


def noisy(
    rows: torch.Tensor, sigma: torch.Tensor | float, rng: np.random.Generator
) -> torch.Tensor:
    noise = rows.new_empty(rows.shape).normal_(generator=torch_generator(rng, rows.device))
    return noise.mul_(sigma).add_(rows)


@register
class Noise(Defense):
    """Add Gaussian noise to every coordinate.

    `u ← u + N(0, sigma² I)`. It usually follows the rule that combines the updates. BatchNorm
    statistics get none. This is no guarantee of differential privacy.

    Source: Sun et al., *Can You Really Backdoor Federated Learning?*, arXiv 1911.07963.
    """

    name = "noise"
    kind = "map"

    sigma: Annotated[NonNegativeFloat, Range(1e-5, 1e-2, log=True)] = 0.001
    """The standard deviation."""
    relative: bool = False
    """Multiply `sigma` by the bound of the last clipping or, with none, by the median norm."""
    whole_vector: bool = False
    """Divide `sigma` by √d for updates of d numbers. It is then about the length of the noise."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        unit = updates.bound if self.relative else 1.0
        if unit is None:
            unit = norms(updates.rows).quantile(0.5)
        if self.whole_vector:
            unit = unit / math.sqrt(updates.rows.shape[1])
        return updates.with_rows(noisy(updates.rows, self.sigma * unit, server.rng))
