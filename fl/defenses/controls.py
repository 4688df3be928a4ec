"""Two controls for comparing filters: one that knows the attackers, and one that guesses."""

from __future__ import annotations

from typing import Any

from fl.defenses.assumed_attackers import default_drop
from fl.defenses.base import Defense, Server
from fl.defenses.fedgram import DropShare
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import floor_share


@register
class Oracle(Defense):
    """A control that is told who attacks, and averages everyone else.

    It shows what perfect detection would reach. In a round with no benign client, the global model
    stays as it is. It also drops an attacker that sends an honest update, and that counts as an
    honest update rejected. Under `secure_groups` it drops each group that holds an attacker.

    Source: this project.

    Family: controls.
    """

    name = "oracle"
    kind = "reduce"
    omniscient = True

    def __call__(self, updates: Updates, server: Server) -> Updates:
        return updates.keep(updates.per_row(server.need("malicious")) == 0).mean()


@register
class RandomDrop(Defense):
    """A control that drops `floor(drop · n)` updates at random, and averages the rest.

    It shows how much of a filter's effect comes from merely using fewer updates.

    Source: this project.

    Family: controls.
    """

    name = "random_drop"
    kind = "reduce"
    origin_free = True
    needs = ("f",)

    drop: DropShare = 0.3
    """The share of the updates to drop. By default that of `fedgram`."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return default_drop(context)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n = len(updates)
        kept = sorted(server.rng.permutation(n)[floor_share(self.drop, n) :])
        return updates.keep(torch.tensor(kept, device=updates.rows.device)).mean()
