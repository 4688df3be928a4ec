"""FLAME: cluster by direction, clip, average and add noise."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.clipping import Clip
from fl.defenses.fedavg import FedAvg
from fl.defenses.noise import Noise
from fl.defenses.numerics import cosines
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class CosineFilter(Defense):
    """FLAME's filter: keep the majority cluster of the updates' directions.

    HDBSCAN runs on the cosine distances with a minimum cluster size of `floor(n/2) + 1`,
    `min_samples=1` and a single cluster allowed. It usually keeps just over half, attack or not.
    The recorded score, which plays no part in the verdict, is the median distance to all updates.

    A zero update is at distance 1 from every other. With fewer than three updates or no cluster,
    everyone is kept and the round is noted.

    Source: Nguyen et al., *FLAME: Taming Backdoors in Federated Learning*, USENIX Security 2022.

    We cluster updates, as the FedGraM paper describes it. FLPoison clusters whole models.
    """

    name = "cosine_filter"
    kind = "filter"

    def __call__(self, updates: Updates, server: Server) -> Updates:
        from hdbscan import HDBSCAN

        n = len(updates)
        # Rounding keeps the last bits of the cosines from splitting updates of one direction.
        distances = (1 - cosines(updates.rows)).round(decimals=12).fill_diagonal_(0)
        kept = np.zeros(n, dtype=bool)
        if n >= 3:
            clusters = HDBSCAN(
                min_cluster_size=n // 2 + 1,
                min_samples=1,
                allow_single_cluster=True,
                metric="precomputed",
            )
            kept = clusters.fit_predict(distances.cpu().numpy()) >= 0
        if not kept.any():
            server.notes.append("flame found no cluster and kept everyone")
            kept[:] = True
        updates = updates.scored(distances.quantile(0.5, dim=1))
        return updates.keep(torch.as_tensor(kept, device=distances.device))


@register
class FLAME(Composite):
    """Keep the majority direction, clip to the median norm, average, and add noise.

    `A = mean over the kept of clip(u_i, S) + N(0, (noise · S)² I)`, where S is the median norm of
    all n updates. It is `clip+cosine_filter+fedavg+noise`. Clipping changes no cosine, and coming
    first it sees all n norms.

    Source: Nguyen et al., *FLAME: Taming Backdoors in Federated Learning*, USENIX Security 2022.

    The FedGraM paper gives no noise level. The default is the one attributed to the original, which
    we have not confirmed.

    Family: outlier filters.
    """

    name = "flame"

    noise: Annotated[NonNegativeFloat, Range(1e-5, 1e-2, log=True)] = 0.001
    """The paper's λ: the standard deviation of the noise as a multiple of S."""

    def parts(self) -> tuple[Defense, ...]:
        return Clip(), CosineFilter(), FedAvg(), Noise(sigma=self.noise, relative=True)
