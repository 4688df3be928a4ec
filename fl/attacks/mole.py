from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.attacks.crafted import note_fallback, unit
from fl.attacks.impostor import lasting_harm
from fl.defenses.clipping import bound_of
from fl.defenses.drift import DriftFilter, centre_of, measured, remembered
from fl.defenses.inspection import descent
from fl.defenses.numerics import clip_factors, norms, scaled
from fl.defenses.whitening import Whitening
from fl.lazy import torch
from fl.settings.method import Method
from fl.settings.registry import register
from fl.settings.values import Share
from fl.streams import stream, torch_generator

_SAMPLE = 256
Push = Annotated[float, Field(ge=0, le=1000)]
Power = Annotated[float, Field(ge=-0.5, lt=0)]


@register
class Mole(Attack):
    """Against `gauntlet`: push together, under masks that hide it and cancel in the mean.

    1. The attackers follow the known clients' drifts as `drift_filter` does, on 256 of their own
       examples.
    2. In the whitened space, each takes `load·h + √(1 − load²)·mᵢ`. The unit vector `h` is the
       harmful direction, as in `impostor`. Each attacker has a random mask `mᵢ` of its own. The
       round's masks are centred and scaled to length 1. So they about sum to zero, and the
       attackers' drifts have low cosines with each other.
    3. They scale this so that their drifts would be `strength` times as long as the median distance
       of the known drifts from their centre. They undo the whitening, and add the mean of the
       clipped known updates.
    4. With a `bait`, they also court the stage `agreement`. They estimate its direction `g` on
       those examples, with equal weight on each class. They take `g` out of `h`, and add it to what
       they send.

    They send their own BatchNorm statistics. With no known update, they send honest ones.

    Source: ours.
    """

    name: ClassVar[str] = "mole"
    version: ClassVar[int] = 2

    aim: Literal["trend", "loss"] = "loss"
    """The harmful direction."""
    load: Share = 0.7
    """The harmful part of a unit vector. A single attacker has no mask."""
    strength: Push = 1.2
    """The multiple of the median distance."""
    bait: Share = 0.3
    """The length of `g`, as a share of the norm that a third of the known updates exceed."""
    power: Power = -0.5
    """The power of the whitening that `h` gets. At −0.5 it is sent as it is. A higher one turns it
    toward the directions that `drift_filter` discounts.
    """

    def parts(self) -> tuple[Method, ...]:
        return (DriftFilter(),)

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if not len(trained.known.rows):
            note_fallback(self, view)
            return None
        cover = Cover(trained, view, self.bait)
        harm = lasting_harm(self.aim, trained, view)
        return cover.sent(harm, self.load, self.strength, self.power)


class Cover:
    """A round as `gauntlet` would measure it, on the attackers' examples. Make one a round."""

    def __init__(self, trained: UpdatesView, view: View, bait: float) -> None:
        shop, known = view.workshop, trained.known.rows
        x, y = shop.examples(*shop.everyone, most=_SAMPLE)
        sample = view.network, view.weights, view.stats, shop.prepared(x), y
        self._whitening, lengths = Whitening.of(*sample), norms(known)
        bound = bound_of(lengths, "two_thirds")
        known = scaled(known, clip_factors(lengths, bound))
        signs = _noise(view, "mole's signs").sign()
        sketches, self._scales = measured(known, self._whitening, signs)
        self._push = _usual_push(sketches, trained, view)

        self._bait = torch.zeros_like(view.weights)
        if bait:
            self._bait = unit(descent(*sample, balanced=True).nan_to_num(0, 0, 0))
        self._origin = known.mean(0) + bait * bound.to(known) * self._bait
        self._stats = trained.own.stats

        # A mask follows its attacker. Rows come in a new order each round, and masks that changed
        # hands would cancel in each drift.
        masks = torch.stack([_noise(view, "mole's mask", one) for one in shop.clients]).to(known)
        self._masks = torch.nn.functional.normalize((masks - masks.mean(0)) * (self._scales > 0))

    def sent(self, harm: torch.Tensor, load: float, strength: float, power: float) -> ClientUpdates:
        """Hide a harmful direction under the masks. It is first whitened with this `power`."""
        whitening, scales = self._whitening, self._scales
        harm = harm - (harm @ self._bait) * self._bait
        harm = unit(whitening.applied(harm[None], power)[0] * scales ** (-2 * power))
        rows = (load * harm + (1 - load**2) ** 0.5 * self._masks) * (strength * self._push)
        rows = whitening.applied(torch.where(scales > 0, rows / scales, 0.0), 0.5)
        return ClientUpdates(rows + self._origin, self._stats)


def _noise(view: View, purpose: str, client: int = 0) -> torch.Tensor:
    """(d,) normal draws, which are the same in every round."""
    draws = torch_generator(stream(view.seed, purpose, client=client), torch.device("cpu"))
    return torch.randn(len(view.weights), generator=draws)


def _usual_push(sketches: torch.Tensor, trained: UpdatesView, view: View) -> torch.Tensor:
    """The length of a steady push whose drift is as long as the known drifts' median distance."""
    assert trained.known_clients is not None
    # The drift of a constant 1 tells by how much the sum over the rounds lengthens a steady push.
    new = torch.nn.functional.pad(sketches, (0, 1), value=1)
    memory = view.memory.setdefault("drifts", {})
    drifts = remembered(memory, trained.known_clients, new, DriftFilter().decay)
    drifts, gains = drifts[:, :-1], drifts[:, -1]
    return norms(drifts, centre_of(drifts)).quantile(0.5) / gains.quantile(0.5)
