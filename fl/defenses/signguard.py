"""SignGuard: honest updates have similar shares of positive, zero and negative values."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import Annotated

import numpy as np
from pydantic import Field

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import clip_factors, column_blocks, norms
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share, floor_share


@register
class SignGuard(Defense):
    """Keep updates of usual length and usual signs, clip them, and average them.

    An update must pass two tests. Its norm lies between `lower` and `upper` times the median norm.
    And it belongs to the largest mean-shift cluster of three features: its shares of positive, zero
    and negative values in a random window of the coordinates, each divided by the round's largest.
    The bandwidth is scikit-learn's estimate at the quantile 0.5. Those that pass are clipped to the
    lower median of all n norms. The recorded score is the distance from that cluster's mean.

    With fewer than four updates, only the norms are tested. If the bandwidth is zero, the clusters
    are the groups of equal features. If nobody passes, the global model stays as it is.

    Source: Xu et al., *Byzantine-robust Federated Learning through Collaborative Malicious Gradient
    Filtering*, ICDCS 2022. This is the plain variant, checked against the authors' code but not
    against the paper.

    That code's bounds on the norm are strict. Ours include the ends, so that zero updates pass when
    most are zero.

    Family: outlier filters.
    """

    name = "signguard"
    kind = "reduce"

    lower: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The shortest norm, as a multiple of the median."""
    upper: Annotated[float, Field(ge=1), Range(1.2, 5, log=True)] = 3.0
    """The longest norm, as a multiple of the median."""
    window: Annotated[Share, Field(gt=0), Range(0.05, 1, log=True)] = 0.1
    """The share of the coordinates, side by side, whose signs are counted."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        size = updates.rows.shape[1]
        width = max(1, floor_share(self.window, size))
        start = int(server.rng.integers(size - width + 1))
        features = _sign_features(updates.rows[:, start : start + width])
        cluster = _largest_mode(features)
        scores = np.linalg.norm(features - features[cluster].mean(0), axis=1)

        lengths = norms(updates.rows)
        middle = lengths.quantile(0.5)
        kept = (lengths >= self.lower * middle) & (lengths <= self.upper * middle)
        kept &= torch.from_numpy(cluster).to(kept.device)
        factors = clip_factors(lengths, lengths.median())
        return updates.scored(lengths.new_tensor(scores)).scaled_mean(kept.double(), factors)


def _sign_features(window: torch.Tensor) -> np.ndarray:
    counts = window.new_zeros(len(window), 3, dtype=torch.int64)
    for columns in column_blocks(window):
        block = window[:, columns]
        counts += torch.stack([block > 0, block == 0, block < 0], 1).sum(2)
    return (counts.double() / counts.amax(0).clamp(min=1)).cpu().numpy()


def _largest_mode(features: np.ndarray) -> np.ndarray:
    from sklearn.cluster import MeanShift, estimate_bandwidth

    if len(features) < 4:
        return np.ones(len(features), dtype=bool)
    bandwidth = estimate_bandwidth(features, quantile=0.5)
    if bandwidth == 0:
        labels = np.unique(features, axis=0, return_inverse=True)[1].ravel()
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Binning data failed")  # It then seeds every point.
            shift = MeanShift(bandwidth=bandwidth, bin_seeding=True, cluster_all=False)
            labels = shift.fit_predict(features)
    return labels == Counter(labels[labels >= 0]).most_common(1)[0][0]
