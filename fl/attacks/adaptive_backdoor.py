from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, NonNegativeFloat

from fl.attacks.base import ClientUpdates, UpdatesView, View
from fl.attacks.crafted import note_fallback
from fl.attacks.line_search import LOWEST, ORIGINS, HonestRound, Search, SearchLine
from fl.attacks.paired import Paired, mark_direction
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import in_float32

if TYPE_CHECKING:
    from fl.defenses.apply import Outcome

LONGEST = 2


@register
class AdaptiveBackdoor(Paired):
    """Search a copy of the cell's defense for the accepted update that best plants a trigger.

    The trigger is that of `trigger`, but the attackers train honestly. In each round one of them
    draws 128 of its inputs, each with and without the mark. With `e` the wanted class's one-hot
    vector less the softmax of a marked input, the direction `mark` is the gradient of `Σ e·(marked
    logits − unmarked logits)`. The difference cancels most effects other than the mark's. The
    gradients are scaled to length 1 and summed over the rounds, and older ones decay by 0.5 a
    round. The direction `sign` is its signs times `σ`.

    The origins and the search are those of `adaptive`, and the best candidate moves the aggregate
    furthest along `mark`. To keep the accuracy high, a step is at most 2 typical honest norms,
    times the mean of `e` at the wanted class. If nothing gets through, or there is no benign
    client, the attackers send honest updates.

    Source: ours.
    """

    name: ClassVar[str] = "adaptive_backdoor"
    version: ClassVar[int] = 2
    searches: ClassVar[bool] = True

    queries: Annotated[int, Field(ge=4)] = 8
    """The most runs of the defense in a round."""
    strength: NonNegativeFloat = 1.0
    """The factor on the best deviation found. Above 1 it may no longer get through."""

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if not len(trained.known.rows):
            note_fallback(self, view)
            return None
        honest, (mark, missing) = HonestRound(trained, view), mark_direction(view)
        directions = {"mark": mark, "sign": mark.sign() * honest.std}

        def named(name: str) -> SearchLine:
            origin, direction = name.split()
            return honest.line(name, honest.origins[origin], directions[direction])

        def harm(outcome: Outcome, _: SearchLine) -> torch.Tensor:
            return (outcome.update - honest.mean) @ mark

        highest = math.log2(max(LONGEST * missing, 2**LOWEST))
        search = Search(trained, view, self.queries - 1, harm, highest)
        search.explore([f"{origin} {aim}" for aim in directions for origin in ORIGINS], named)
        if search.best is None:
            view.notes.append(
                "adaptive_backdoor got nothing through: attackers sent honest updates"
            )
            return None
        rows, stats = search.best.line.at(search.best.level)
        return ClientUpdates(honest.mean.lerp(rows, in_float32(self.strength)), stats)
