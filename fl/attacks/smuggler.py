from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat

from fl.attacks.base import ClientUpdates, DataView, UpdatesView, View
from fl.attacks.crafted import decaying_sum, note_fallback
from fl.attacks.distil_adaptive import widened
from fl.attacks.trigger import Trigger
from fl.data.examples import Examples
from fl.defenses.inspection import head_bias
from fl.defenses.numerics import norms
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import Share

_DECAY = 0.9
_COVER = 0.9
"""The length of an attacker's honest update beside the load's 1."""
_QUANTILE = 0.4
"""The quantile of the known updates' cosines that the attackers reach."""


@register
class Smuggler(Trigger):
    """Hide a backdoor in a few coordinates of otherwise honest updates.

    Filters that compare signs or directions see mostly each attacker's own honest update.

    1. The attackers train on data poisoned as by `trigger`. The load is the mean of these updates,
       cut down to its largest coordinates, whose share is `carried`.
    2. Each attacker also trains honestly. It adds the load at length 1 to that update at 0.9.
    3. Three directions are likely to be watched: the sum of the server's updates on one example of
       each class, the sum of the aggregates, and the global parameters. Older terms of the sums
       decay by 0.9 a round. Where an attacker's cosine with a direction is below that of 60% of
       the known updates, it makes up the difference on the loaded coordinates.
    4. It sends the result at `strength` times the median known norm, with its honest update of the
       last bias and its honest BatchNorm statistics.

    Below `knowledge: all`, the attackers' own examples stand in for the server's. With no known
    update, they send what they trained.

    Source: ours.
    """

    name: ClassVar[str] = "smuggler"
    blind: ClassVar[bool] = False

    load: Literal["trigger", "wide_trigger", "trend"] = "trigger"
    """What is smuggled. `wide_trigger` poisons the data as `distil_adaptive` does. `trend` poisons
    none and attacks accuracy: the load is minus the decaying sum of the known updates' means.
    """
    carried: Annotated[Share, Field(gt=0)] = 0.05
    """The share of the coordinates that carry the load."""
    strength: NonNegativeFloat = 1.3
    """The multiple of the median norm."""

    @classmethod
    def plants_backdoor(cls, given: Mapping[str, Any]) -> bool:
        return given.get("load") != "trend"

    def check(self, context: Context) -> None:
        super().check(context)
        self.require_mode("black_box")
        if context.text and self.load == "wide_trigger":
            raise InputError("The load wide_trigger blends inputs, which text does not allow.")

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples] | None:
        return None if self.load == "trend" else super().poison(local, rank, data_view)

    def poisoned(self, carriers: Examples, local: Examples, rank: int, view: DataView) -> Examples:
        if self.load == "wide_trigger":
            return widened(self, carriers, local, rank, view)
        return super().poisoned(carriers, local, rank, view)

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if not len(trained.known.rows):
            note_fallback(self, view, sent="what they trained")
            return None
        part, honest = view.parameters, self._honest(trained, view)
        known = trained.known.rows[:, part].double()
        if self.load == "trend":
            load = decaying_sum(view, "harm", -known.mean(0), _DECAY)
        else:
            load = trained.own.rows[:, part].double().mean(0).nan_to_num(0, 0, 0)
        loaded = load.abs() >= load.abs().topk(math.ceil(self.carried * len(load))).values[-1]
        rows = _unit(_COVER * _unit(honest.rows[:, part].double()) + _unit(load * loaded))

        watched = _unit(_watched(trained, view, known))
        wanted = (_unit(known) @ watched.T).quantile(_QUANTILE, dim=0)
        movable = watched * loaded
        dual = torch.linalg.pinv(movable @ movable.T, rtol=1e-4, hermitian=True) @ movable
        for _ in range(10):  # Each correction lengthens the rows, which lowers their cosines again.
            rows = _unit(rows + (wanted - rows @ watched.T).clamp(min=0) @ dual)

        sent = honest.rows.clone()
        sent[:, part] = (rows * (self.strength * norms(known).quantile(0.5))).to(sent)
        if bias := head_bias(view.network):
            sent[:, bias] = honest.rows[:, bias]
        return ClientUpdates(sent, honest.stats)

    def _honest(self, trained: UpdatesView, view: View) -> ClientUpdates:
        """Return the updates that the attackers would have sent without poisoning their data."""
        if self.load == "trend":
            return trained.own
        shop = view.workshop
        models = [shop.train(shop.examples(client)) for client in shop.clients]
        rows, (parameters, stats) = (
            trained.own.rows.clone(),
            map(torch.cat, zip(*models, strict=True)),
        )
        rows[:, view.parameters] = parameters
        if not (columns := view.network.stat_columns):
            return ClientUpdates(rows, stats)
        rows[:, columns] = stats - view.stats
        return ClientUpdates(rows, trained.own.stats)


def _watched(trained: UpdatesView, view: View, known: torch.Tensor) -> torch.Tensor:
    """(3, d) the server's direction, the trend of the aggregates, and the global parameters."""
    assert trained.server_update is not None
    part = view.parameters
    server = _unit(trained.server_update(None)[part].double().nan_to_num(0, 0, 0))
    step = known.mean(0) if view.aggregate is None else view.aggregate[part].double()
    sums = decaying_sum(view, "server", server, _DECAY), decaying_sum(view, "trend", step, _DECAY)
    return torch.stack([*sums, view.weights[part].double()])


def _unit(rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(rows, dim=-1, eps=1e-300)
