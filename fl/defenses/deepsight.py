from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.inspection import head_spans, noise_inputs
from fl.defenses.numerics import clip_factors, cosines, norms
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share

if TYPE_CHECKING:
    from fl.models.network import Network

_BATCH = 250
_SMALLEST_CLUSTER = 5
_LARGEST_RATIO = 1e30


@register
class DeepSight(Defense):
    """Suspect updates that train few classes, reject the clusters that hold many, and clip.

    1. A class's energy is the sum of the absolute updates of its weights and bias in the last
       layer. The NEUP is the vector of squared energies, scaled to the sum 1.
    2. Count the NEUP's entries that reach `1/K` of its largest. A client is suspect if its count is
       below half the median count. The score is minus the count.
    3. The DDif is the mean, over uniform noise, of the client's softmax output divided by the
       global model's. There is one for each of `draws` sets of noise.
    4. HDBSCAN clusters the NEUPs, each set's DDifs, and the cosine distances between the updates of
       the last bias. Each clustering gives a distance of 0 within a cluster and 1 otherwise.
    5. Average the DDifs' distances, average that with the other two, and cluster again.
    6. Keep each cluster with less than `suspects` of suspects, and each outlier that is not one.
    7. Clip those to the median norm of all n updates, and average them.

    HDBSCAN has a minimum cluster size of 5, `min_samples=1` and a single cluster allowed. In step
    4, its outliers count as one cluster. By default a round runs each model on 60,000 inputs, which
    on a CPU costs far more than the training.

    Source: Rieger et al., *DeepSight: Mitigating Backdoor Attacks in Federated Learning Through
    Deep Model Inspection*, NDSS 2022. We have not checked it against that paper or any code of its
    authors, but follow the version in the BackdoorIndicator authors' repository.

    That version hands HDBSCAN its two matrices of distances as if they were points, and reuses one
    set of noise. We pass them as distances, and draw in each round. BackFed's version differs from
    both in HDBSCAN's settings and in steps 2, 3 and 6.

    Family: model probes.
    """

    name = "deepsight"
    kind = "reduce"

    samples: PositiveInt = 20_000
    """Noise inputs in each set."""
    draws: PositiveInt = 3
    """Sets of noise."""
    suspects: Annotated[Share, Field(gt=0), Range(0.15, 0.6)] = 1 / 3
    """The share of suspects at which a cluster is rejected."""

    def check_network(self, network: Network) -> None:
        _head(network)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        weight, bias = (updates.rows[:, span] for span in _head(server.need("network")))
        neups = _neups(weight, bias)
        counts = (neups >= neups.max(1, keepdims=True) / neups.shape[1]).sum(1)
        suspect = counts < np.median(counts) / 2

        angles = (1 - cosines(bias)).round(decimals=12).fill_diagonal_(0).cpu().numpy()
        ddifs = [_apart(_clusters(self._ddifs(updates, server))) for _ in range(self.draws)]
        views = (
            np.mean(ddifs, 0),
            _apart(_clusters(neups)),
            _apart(_clusters(angles, "precomputed")),
        )
        clusters = _clusters(np.mean(views, 0), "precomputed")
        kept = ~suspect
        for cluster in set(clusters) - {-1}:
            kept[clusters == cluster] = suspect[clusters == cluster].mean() < self.suspects

        lengths = norms(updates.rows)
        scores, trust = (torch.from_numpy(array).to(lengths) for array in (-counts, kept))
        factors = clip_factors(lengths, lengths.quantile(0.5))
        return updates.scored(scores).scaled_mean(trust, factors)

    def _ddifs(self, updates: Updates, server: Server) -> np.ndarray:
        network, weights = server.need("network"), server.need("weights")
        sums = []
        for done in range(0, self.samples, _BATCH):
            x = noise_inputs(server, min(_BATCH, self.samples - done), server.rng)
            theirs = network.logits(updates.rows, updates.stats, x, base=weights).double()
            ours = network.logits(weights[None], server.stats[None], x).double()
            ratios = (theirs.log_softmax(2) - ours.log_softmax(2)).exp()
            sums.append(ratios.nan_to_num(_LARGEST_RATIO).clamp(max=_LARGEST_RATIO).sum(1))
        return (torch.stack(sums).sum(0) / self.samples).cpu().numpy()


def _head(network: Network) -> tuple[slice, slice]:
    weight, bias = head_spans(network, "deepsight")
    if bias is None:
        raise InputError("deepsight compares the last layer's biases, and this model trains none.")
    return weight, bias


def _neups(weight: torch.Tensor, bias: torch.Tensor) -> np.ndarray:
    """(n, K); zeros for a head that has not moved."""
    by_class = (row.reshape(bias.shape[1], -1).abs().sum(1, dtype=torch.float64) for row in weight)
    squares = (torch.stack(list(by_class)) + bias.abs()).square()
    return (squares / squares.sum(1, keepdim=True)).nan_to_num().cpu().numpy()


def _clusters(data: np.ndarray, metric: str = "euclidean") -> np.ndarray:
    """Each client's cluster, or -1 for an outlier."""
    from hdbscan import HDBSCAN

    if len(data) < _SMALLEST_CLUSTER:
        return np.full(len(data), -1)
    return HDBSCAN(
        min_cluster_size=_SMALLEST_CLUSTER, min_samples=1, allow_single_cluster=True, metric=metric
    ).fit_predict(data)


def _apart(clusters: np.ndarray) -> np.ndarray:
    return (clusters[:, None] != clusters).astype(np.float64)
