from __future__ import annotations

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Server
from fl.defenses.numerics import squared_distances
from fl.defenses.updates import Updates
from fl.frozen import changed
from fl.lazy import torch
from fl.settings.registry import register


@register
class NNM(Tolerant):
    """Nearest-neighbour mixing: replace each update by the mean of the `n − f` nearest.

    An update is its own nearest, and ties go to the earlier client. It goes before a rule, as in
    `nnm+trimmed_mean`. Needs `n > 2f`. Each row keeps its own client's BatchNorm statistics, which
    the distances say nothing about.

    Source: Allouah et al., *Fixing by Mixing: A Recipe for Optimal Byzantine ML under
    Heterogeneity*, AISTATS 2023. It agrees with ByzFL, the library of the authors' group.
    """

    name = "nnm"
    kind = "filter"
    origin_free = True

    def __call__(self, updates: Updates, server: Server) -> Updates:
        count = len(updates) - self.usable_f(len(updates), server)
        distances = squared_distances(updates.rows).fill_diagonal_(-1)
        nearest = distances.argsort(dim=1, stable=True)[:, :count]
        mix = torch.zeros_like(distances).scatter_(1, nearest, 1 / count).to(updates.rows)
        owners = None if updates.mixed else updates.places
        return changed(
            updates, rows=mix @ updates.rows, sources=mix @ updates.sources, owners=owners
        )
