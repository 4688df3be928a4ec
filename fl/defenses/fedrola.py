from __future__ import annotations

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import cosines, cosines_with
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Choice, Range
from fl.settings.registry import register


@register
class FedRoLA(Defense):
    """Lower the weight of clients whose layers are too much like other clients'.

    Each parameter tensor is a layer with the counts (a, b), at first (1, 0). Each client has such
    counts too, at first (1, 1), which last across rounds.

    1. Draw distinct layers with probabilities proportional to `a / (a + b)`.
    2. On each, score every client: by the mean of its two highest cosines with other clients
       (`pcsi`), or by its cosine with the mean update (`lasi`).
    3. If fewer than half of the clients reach the threshold, each of those gets a vote and the
       layer's a rises by 1. Otherwise its b rises.
    4. The clients with the most votes, if there are any, are flagged. Their b rises by 1, and the
       other clients' a.
    5. Average with the weights `examples · a / (a + b)`, those of flagged clients multiplied by
       `2 / (1 + exp(−0.1 t)) − 1`, with t counted from 0.

    The score is the number of votes. Flagged clients keep some weight after round 1, so FedRoLA has
    no detection rates. A zero layer has cosine 0 with every other.

    Source: Yan et al., *FedRoLA: Robust Federated Learning Against Model Poisoning via Layer-based
    Aggregation*, KDD 2024, and its code.

    The FedGraM paper's equation averages the cosines with all other clients instead.

    Family: outlier filters.
    """

    name = "fedrola"
    kind = "reduce"
    needs = ("identities",)

    similarity: Annotated[Literal["pcsi", "lasi"], Choice("pcsi", "lasi")] = "pcsi"
    """How a client is scored on a layer."""
    threshold: Annotated[float, Field(ge=-1, le=1), Range(0.3, 0.99)] = 0.9
    """The score that earns a vote."""
    layers: PositiveInt = 3
    """Layers drawn in each round; all of them if the model has no more."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        votes = self._votes(updates.rows, server)
        flagged = (votes == votes.max()) & (votes > 0)
        discount = 2 / (1 + math.exp(-0.1 * (server.round - 1))) - 1
        records = server.memory.setdefault("clients", {})
        factors = []
        for client, bad in zip(updates.clients.tolist(), flagged, strict=True):
            counts = records.setdefault(str(client), [1, 1])
            counts[int(bad)] += 1
            factors.append(counts[0] / sum(counts) * (discount if bad else 1))
        sizes = 1 if server.by_size else updates.per_row(server.sizes)
        weights = sizes * updates.rows.new_tensor(factors)
        return updates.scored(updates.rows.new_tensor(votes)).weighted(weights).mean()

    def _votes(self, rows: torch.Tensor, server: Server) -> np.ndarray:
        layers = list(server.need("network").trainable.values())
        counts = server.memory.setdefault("layers", [[1, 0] for _ in layers])
        odds = np.array([a / (a + b) for a, b in counts])
        drawn = server.rng.choice(
            len(layers), min(self.layers, len(layers)), replace=False, p=odds / odds.sum()
        )
        votes = np.zeros(len(rows))
        for layer in drawn:
            alike = (self._similarities(rows[:, layers[layer]]) >= self.threshold).cpu().numpy()
            telling = alike.sum() < len(rows) / 2
            counts[layer][0 if telling else 1] += 1
            votes += alike & telling
        return votes

    def _similarities(self, layer: torch.Tensor) -> torch.Tensor:
        if self.similarity == "lasi":
            return cosines_with(layer, layer.mean(0))
        peers = cosines(layer).fill_diagonal_(-torch.inf)
        return peers.topk(min(2, len(layer) - 1)).values.mean(1)
