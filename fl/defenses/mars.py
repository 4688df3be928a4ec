from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from fl.defenses.base import Defense, Server
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.presets import WITHOUT_BUFFERS
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share

if TYPE_CHECKING:
    from fl.models.network import Network

_EPSILON = 1e-5
_PARTS = 16
"""The clients are scored in this many parts, so that the float64 copies stay small."""

_NO_BATCHNORM = (
    "mars needs BatchNorm after a trained layer, and this model has none. Use a model such as "
    "resnet8, or another defense."
)


@register
class MARS(Defense):
    """Against backdoors: drop the cluster of models whose most sensitive channels are stronger.

    1. In each model `w + u_i`, every channel that BatchNorm follows gets an energy. That is the
       largest singular value of its filter, as a matrix of inputs by kernel positions, times
       `|γ| / √(variance + 1e-5)`. The variance is the client's own, and at least 0.
    2. A model's profile lists each layer's energies from the quantile `1 − top` upward, in the
       order of the channels. The score is the profile's sum.
    3. 2-means splits the rows of the matrix of Wasserstein distances between the profiles.
    4. If the two clusters' mean profiles are within `threshold` of each other, everyone is kept.
       Otherwise only the cluster that `keep` names is. The aggregate is the mean of those kept.

    The model must have BatchNorm. A BatchNorm layer is paired with the last convolution or linear
    layer that the model declares before it, if that has as many channels and both are trained.

    Source: Wan et al., *MARS: A Malignity-Aware Backdoor Defense in Federated Learning*, NeurIPS
    2025, as in its code (yunming181920/MARS).

    - That code reads only 2-D convolutions, and starts 2-means once. We take the best of 10 starts.
    - The threshold is the authors' constant. It does not follow the scale of a model's energies.
      In our small study the rule stops model replacement, but passes a trigger that is not scaled.

    Family: outlier filters.
    """

    name = "mars"
    kind = "reduce"

    top: Annotated[Share, Field(gt=0), Range(0.01, 0.5, log=True)] = 0.05
    """The share of each layer's channels that is in a profile."""
    threshold: Annotated[NonNegativeFloat, Range(0.003, 0.3, log=True)] = 0.03
    """The Wasserstein distance up to which two clusters count as one."""
    keep: Literal["weaker", "larger"] = "weaker"
    """`weaker` keeps the cluster with the lower mean score. `larger` keeps the one with more
    clients, which is the authors' answer to attackers who lower their energies on purpose.
    """

    def check(self, context: Context) -> None:
        if context.model in WITHOUT_BUFFERS or context.finetune != "all":
            raise InputError(_NO_BATCHNORM)

    def check_network(self, network: Network) -> None:
        _normalised_layers(network)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        scores, kept = self._judge(updates, server)
        return updates.scored(scores).keep(kept).mean()

    def _judge(self, updates: Updates, server: Server) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's score, and a mask of the rows to keep."""
        layers, parts = _normalised_layers(server.need("network")), []
        for sent in zip(updates.rows.chunk(_PARTS), updates.stats.chunk(_PARTS), strict=True):
            tops = [self._strongest(_energies(*sent, server, *pair)) for pair in layers]
            parts.append(torch.cat(tops, 1))
        profiles = torch.cat(parts)
        kept = torch.from_numpy(self._accepted(profiles.cpu().numpy()))
        return profiles.sum(1), kept.to(profiles.device)

    def _strongest(self, energies: torch.Tensor) -> torch.Tensor:
        """Take as many channels as reach the quantile when no two are equal."""
        count = 1 + math.floor(self.top * (energies.shape[1] - 1) + 1e-9)
        channels = energies.argsort(dim=1, descending=True, stable=True)[:, :count]
        return energies.gather(1, channels.sort(1).values)

    def _accepted(self, profiles: np.ndarray) -> np.ndarray:
        from sklearn.cluster import KMeans

        everyone, distances = np.ones(len(profiles), bool), _wasserstein(profiles)
        if not distances.any():
            return everyone
        labels = KMeans(2, n_init=10, random_state=0).fit_predict(distances)
        clusters = [labels == 0, labels == 1]
        if _wasserstein(np.stack([profiles[c].mean(0) for c in clusters]))[0, 1] <= self.threshold:
            return everyone
        clusters.sort(key=lambda cluster: profiles[cluster].sum(1).mean())
        return clusters[0] if self.keep == "weaker" else max(clusters, key=np.count_nonzero)


def _wasserstein(samples: np.ndarray) -> np.ndarray:
    """Return the distances between all rows. For samples of one size, sorting gives them."""
    from scipy.spatial.distance import cdist

    ordered = np.sort(samples, axis=1)
    return cdist(ordered, ordered, "cityblock") / samples.shape[1]


def _energies(
    rows: torch.Tensor, stats: torch.Tensor, server: Server, layer: str, norm: str
) -> torch.Tensor:
    """(r, channels) float64 energies of one layer in each client's model."""
    network, weights = server.need("network"), server.need("weights")

    def local(name: str) -> torch.Tensor:
        if name not in network.layers:  # It is a statistic, which is sent beside the update.
            return stats[:, network.stat_layers[name]].double()
        return rows[:, network.layers[name]].double() + weights[network.layers[name]]

    channels, inputs = network.shapes[f"{layer}.weight"][:2]
    filters = local(f"{layer}.weight").reshape(len(rows), channels, inputs, -1)
    deviations = (local(f"{norm}.running_var").clamp(min=0) + _EPSILON).sqrt()
    return torch.linalg.svdvals(filters)[..., 0] * local(f"{norm}.weight").abs() / deviations


def _normalised_layers(network: Network) -> list[tuple[str, str]]:
    """Return the names of each trained layer and of the BatchNorm that follows it."""
    nn, pairs, last = torch.nn, [], None
    for name, module in network.module.named_modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear):
            last = name
        elif last is not None and f"{name}.running_var" in network.stat_layers:
            filters, scale = (network.shapes.get(f"{owner}.weight") for owner in (last, name))
            if filters and scale and filters[0] == scale[0]:
                pairs.append((last, name))
    if not pairs:
        raise InputError(_NO_BATCHNORM)
    return pairs
