"""Judging clients by features of honest training that do not depend on which classes they hold."""

from __future__ import annotations

from typing import Annotated

from pydantic import PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.compass import MAD_TO_SIGMA, Decay, server_direction
from fl.defenses.inspection import head_bias
from fl.defenses.numerics import column_blocks, cosines_with
from fl.defenses.soft_filters import fade, trusted
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register

_DECAY = 0.9
"""The decay of the sum of the server's updates, as in `compass`. It is stored as `bearing`."""


@register
class Conduct(Defense):
    """Lower the weight of clients whose updates keep lacking the features of honest training.

    Under label skew, an honest update may point almost anywhere. Four measures depend less on that.

    - `growth` is the cosine with the global parameters. Fitting true labels makes a model more sure
      of itself, while false labels and attacks that erase it shorten the parameters.
    - `alignment` is the cosine with the server's own updates, summed as in `compass`. A client
      whose classes the model neglects has low growth but a high alignment, so their sum is
      steadier.
    - `skew` is the sum of the cubes of the last bias's update, taken at length 1. Training raises a
      few classes much and lowers the others a little; a reversed update does the opposite. It is 0
      for a model without that bias.
    - `crowd` is the second highest of the mean products of signs with another update.

    A client's record of each measure is the mean of its first rounds, and later a moving average in
    which a new value has the weight `1 − memory`. The records of a round become z-scores, `(x −
    median) / (1.4826 · MAD)`, with a divisor of at least 0.08 for skew and 0.02 for crowd. The
    score is the largest of `−z(growth) / 1.25`, `−z(alignment) / 1.5`, `−z(skew)`, `z(crowd)`, and
    minus the z-score of the sum of the first two z-scores, whose divisor is at least 0.5.

    With `e` the score over `2.5 · tolerance`, a weight is divided by `e²` where that exceeds 1, and
    fades to 0 as `e` goes from 2 to 3. So an attacker gains nothing by going past the limit, and an
    honest client near it still counts. If every weight would become 0, all are kept.

    Source: this project.
    """

    name = "conduct"
    kind = "filter"
    needs = ("server_data", "identities")

    memory: Annotated[Decay, Range(0.5, 0.95)] = 0.9
    """The factor by which a client's record decays each time that it takes part."""
    tolerance: Annotated[PositiveFloat, Range(0.5, 2, log=True)] = 1.0
    """The factor on the scores at which weights fall."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        own = server_direction(updates, server)
        if "bearing" in server.memory:
            own = own.add(server.memory["bearing"].to(own), alpha=_DECAY)
        server.memory["bearing"] = own
        records = self._remember(updates, measures(updates.rows, own, server), server)
        growth, alignment, skew, crowd = map(_z, records.T, (1e-4, 1e-4, 0.08, 0.02))
        faults = growth / -1.25, alignment / -1.5, -skew, crowd, -_z(growth + alignment, 0.5)
        scores = torch.stack(faults).amax(0)
        excess = (scores / (2.5 * self.tolerance)).clamp(min=1)
        trust = fade(excess, 2, 3) / excess.square()
        return trusted(updates.scored(scores), trust if trust.any() else trust + 1)

    def _remember(self, updates: Updates, found: torch.Tensor, server: Server) -> torch.Tensor:
        """Update the records of each row's client, and return the (r, 4) new records."""
        records, clients = server.memory.setdefault("conduct", {}), updates.clients.tolist()
        for client, new in zip(clients, found.tolist(), strict=True):
            rounds, *old = records.get(client, [0, *new])
            rate = max(1 - self.memory, 1 / (rounds + 1))
            moved = (was + rate * (now - was) for was, now in zip(old, new, strict=True))
            records[client] = [rounds + 1, *moved]
        return found.new_tensor([records[client][1:] for client in clients])


def measures(rows: torch.Tensor, reference: torch.Tensor, server: Server) -> torch.Tensor:
    """(r, 4) float64: growth, alignment, skew and crowd. Buffers in the rows do not count."""
    network = server.need("network")
    parameters = slice(network.stat_columns.start if network.stat_columns else None)
    rows = rows[:, parameters]
    cosines = [cosines_with(rows, aim[parameters]) for aim in (server.need("weights"), reference)]
    bias = rows[:, head_bias(network) or slice(0)].double()
    skew = torch.nn.functional.normalize(bias, eps=1e-300).pow(3).sum(1)
    return torch.stack([*cosines, skew, _crowds(rows)], 1)


def _crowds(rows: torch.Tensor) -> torch.Tensor:
    products = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    if len(rows) < 3:
        return products[0]
    for columns in column_blocks(rows):
        signs = rows[:, columns].sign()
        products += signs @ signs.T
    return products.fill_diagonal_(-torch.inf).topk(2).values[:, 1] / rows.shape[1]


def _z(values: torch.Tensor, least: float) -> torch.Tensor:
    offsets = values - values.quantile(0.5)
    return offsets / (MAD_TO_SIGMA * offsets.abs().quantile(0.5)).clamp(min=least)
