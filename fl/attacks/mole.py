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


@register
class Mole(Attack):
    """Against `gauntlet`: push together, under masks that hide it and cancel in the mean.

    1. The attackers follow the known clients' drifts as `drift_filter` does, on 256 of their own
       examples.
    2. In the whitened space, each takes `load·h + √(1 − load²)·mᵢ`. The unit vector `h` is the
       harmful direction, as in `impostor`. The masks `mᵢ` are fixed random unit vectors that about
       sum to zero. So the attackers' drifts have low cosines with each other.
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

    aim: Literal["trend", "loss"] = "loss"
    """The harmful direction."""
    load: Share = 0.4
    """The harmful part of a unit vector. A single attacker has no mask."""
    strength: Annotated[float, Field(ge=0, le=1000)] = 1.2
    """The multiple of the median distance."""
    bait: Share = 0.0
    """The length of `g`, as a share of the norm that a third of the known updates exceed."""

    def parts(self) -> tuple[Method, ...]:
        return (DriftFilter(),)

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        shop, known = view.workshop, trained.known.rows
        if not len(known):
            note_fallback(self, view)
            return None
        x, y = shop.examples(*shop.everyone, most=_SAMPLE)
        sample = view.network, view.weights, view.stats, shop.prepared(x), y
        whitening, lengths = Whitening.of(*sample), norms(known)
        bound = bound_of(lengths, "two_thirds")
        draws = torch_generator(stream(view.seed, "mole"), torch.device("cpu"))
        signs = torch.randn(known.shape[1], generator=draws).sign()
        known = scaled(known, clip_factors(lengths, bound))
        sketches, scales = measured(known, whitening, signs)

        harm, bait = lasting_harm(self.aim, trained, view), torch.zeros_like(view.weights)
        if self.bait:
            bait = unit(descent(*sample, balanced=True).nan_to_num(0, 0, 0))
            harm = harm - (harm @ bait) * bait
        harm = unit(whitening.applied(harm[None])[0] * scales)
        masks = torch.randn(trained.own.rows.shape, generator=draws).to(harm)
        masks = torch.nn.functional.normalize((masks - masks.mean(0)) * (scales > 0))
        rows = self.load * harm + (1 - self.load**2) ** 0.5 * masks
        rows *= self.strength * _usual_push(sketches, trained, view)
        rows = whitening.applied(torch.where(scales > 0, rows / scales, 0.0), 0.5)
        return ClientUpdates(
            rows + known.mean(0) + self.bait * bound.to(rows) * bait, trained.own.stats
        )


def _usual_push(sketches: torch.Tensor, trained: UpdatesView, view: View) -> torch.Tensor:
    """The length of a steady push whose drift is as long as the known drifts' median distance."""
    assert trained.known_clients is not None
    # The drift of a constant 1 tells by how much the sum over the rounds lengthens a steady push.
    new = torch.nn.functional.pad(sketches, (0, 1), value=1)
    memory = view.memory.setdefault("drifts", {})
    drifts = remembered(memory, trained.known_clients, new, DriftFilter().decay)
    drifts, gains = drifts[:, :-1], drifts[:, -1]
    return norms(drifts, centre_of(drifts)).quantile(0.5) / gains.quantile(0.5)
