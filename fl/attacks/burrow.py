from __future__ import annotations

from typing import ClassVar

from fl.attacks.base import ClientUpdates, UpdatesView, View
from fl.attacks.crafted import note_fallback
from fl.attacks.mole import Cover, Mole, Power, Push
from fl.attacks.paired import Paired, mark_direction
from fl.settings.method import Method
from fl.settings.registry import register
from fl.settings.values import Share


@register
class Burrow(Paired):
    """Against `gauntlet`: a backdoor, sent under the masks of `mole`.

    The attackers find the direction that plants the trigger as `adaptive_backdoor` does. It lies
    where honest training varies little, so whitening magnifies it, and a push that passes
    `drift_filter` would be tiny. They therefore whiten it only in part, and take that for the
    whitened direction. What they send then leans toward the directions that the filter discounts.

    It plants slowly, so give it 100 rounds or more. With no known update, the attackers send
    honest ones.

    Source: ours.
    """

    name: ClassVar[str] = "burrow"

    load: Share = 0.68
    """The harmful part of a unit vector, as in `mole`."""
    strength: Push = 1.2
    """The multiple of the known drifts' median distance."""
    bait: Share = 0.3
    """The length of the bait, as in `mole`."""
    power: Power = -0.35
    """The power of that whitening, as in `mole`. A higher one costs accuracy."""

    def parts(self) -> tuple[Method, ...]:
        return (Mole(),)

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if not len(trained.known.rows):
            note_fallback(self, view)
            return None
        cover = Cover(trained, view, self.bait)
        return cover.sent(mark_direction(view)[0], self.load, self.strength, self.power)
