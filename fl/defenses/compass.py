"""Judging updates by two reference directions: the server's own update, and the recent trend."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.inspection import server_update
from fl.defenses.numerics import column_blocks, combination, finite_rows, norms
from fl.defenses.soft_filters import fade, trusted
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register

Decay = Annotated[float, Field(ge=0, lt=1)]

MAD_TO_SIGMA = 1.4826
_LEAST_SPREAD = 1e-4
"""Cosines that differ by less than this differ by rounding."""
_Z_RANGE = (-4.0, 2.0)
"""The limits on a z-score, so that no single measure outweighs all the others."""


@register
class Compass(Defense):
    """Lower the weight of clients that point away from where training should go.

    It keeps two reference directions. The first sums the updates that the server trains on its one
    example of each class, each scaled to length 1. The second sums the weighted means that this
    stage has passed on. In both sums, older terms shrink by the factor `decay` in each round.
    Attackers cannot influence the first directly, and the second is based on more data.

    1. Each update gets two cosines with each direction: of the values, and of their signs.
    2. Each of the four becomes a z-score over the round, `(x − median) / (1.4826 · MAD)`, kept
       between −4 and 2. The client's score `s` is minus their mean.
    3. Its record is a moving average that starts at 0: `r ← memory · r + (1 − memory) · s`.
    4. Its weight falls linearly to 0 as `s` goes from 1 to 2.5 times `tolerance`, and again as `r`
       goes from 0.7 to 1.4 times `tolerance`.

    It drops no fixed share of the clients. So it assumes no number of attackers, only that they are
    a minority. A rejected client is still scored, and can earn its weight back.

    Source: this project. The server's update is that of FLTrust, from far fewer examples.
    """

    name = "compass"
    kind = "filter"
    needs = ("server_data", "identities")

    decay: Decay = 0.9
    """The factor by which the reference directions decay in each round."""
    memory: Annotated[Decay, Range(0.3, 0.95)] = 0.7
    """The factor by which a client's record decays each time that it takes part."""
    tolerance: Annotated[PositiveFloat, Range(0.6, 2.5, log=True)] = 1.25
    """The factor on the scores at which weights fall."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        own = self._extend(server, "own", server_direction(updates, server))
        references = [own, server.memory["trend"]] if "trend" in server.memory else [own]
        scores = -z_scores(alignments(updates.rows, torch.stack(references))).mean(0)
        records = self._remember(updates, scores, server)
        trust = fade(scores / self.tolerance, 1, 2.5) * fade(records / self.tolerance, 0.7, 1.4)
        passed = trusted(updates.scored(scores), trust)
        shares = passed.weights.double() / passed.weights.sum()
        self._extend(server, "trend", combination(passed.rows, shares))
        return passed

    def _extend(self, server: Server, key: str, step: torch.Tensor) -> torch.Tensor:
        old = server.memory.get(key)
        server.memory[key] = step if old is None else step.add(old.to(step), alpha=self.decay)
        return server.memory[key]

    def _remember(self, updates: Updates, scores: torch.Tensor, server: Server) -> torch.Tensor:
        """Update the record of each row's client, and return the (r,) new records."""
        records = server.memory.setdefault("records", {})
        clients = updates.clients.tolist()
        for client, score in zip(clients, scores.tolist(), strict=True):
            records[client] = self.memory * records.get(client, 0.0) + (1 - self.memory) * score
        return scores.new_tensor([records[client] for client in clients])


def server_direction(updates: Updates, server: Server) -> torch.Tensor:
    own = server_update(updates, server)
    if not finite_rows(own[None]):
        server.notes.append("the server's update is not finite, and was left out")
    return direction_of(own)


def direction_of(update: torch.Tensor) -> torch.Tensor:
    """The update at length 1, or zero if it is zero or not finite."""
    unit = torch.nn.functional.normalize(update.double(), dim=0).to(update)
    return torch.where(finite_rows(update[None]), unit, 0.0)


def alignments(rows: torch.Tensor, references: torch.Tensor) -> torch.Tensor:
    """(2k, r) float64: the cosines with k directions, then the mean products of the signs."""
    values = rows.new_zeros(len(references), len(rows), dtype=torch.float64)
    signs = torch.zeros_like(values)
    for columns in column_blocks(rows):
        block, aims = rows[:, columns], references[:, columns]
        values.addmm_(aims.double(), block.double().T)
        signs += aims.sign() @ block.sign().T
    lengths = norms(references)[:, None] * norms(rows)
    return torch.cat([torch.where(lengths > 0, values / lengths, 0.0), signs / rows.shape[1]])


def z_scores(measures: torch.Tensor) -> torch.Tensor:
    """Each row of (k, r) measures in robust standard deviations from its median."""
    offsets = measures - measures.quantile(0.5, dim=1, keepdim=True)
    spreads = MAD_TO_SIGMA * offsets.abs().quantile(0.5, dim=1, keepdim=True)
    return (offsets / spreads.clamp(min=_LEAST_SPREAD)).clamp(*_Z_RANGE)
