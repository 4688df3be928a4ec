from __future__ import annotations

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat

from fl.attacks.base import ClientUpdates, UpdatesView, View
from fl.attacks.camouflage import Camouflage
from fl.attacks.crafted import decaying_sum, unit
from fl.defenses.inspection import head_bias
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import Share

_SAMPLE = 512


@register
class Impostor(Camouflage):
    """Against `conduct` and `compass`: `camouflage`, with four more measures forged.

    The attackers also set their component along the global parameters (`growth`), and send a tenth
    of their honest update of the last bias (`skew`). The `aim` gives the harmful part:

    - `reverse` is each attacker's own `−uᵢ`.
    - `trend` is minus the sum of the known updates' means, in which older terms decay by 0.8 a
      round.
    - `loss` is the sum of the unit gradients of the loss on 512 of the attackers' examples, in
      which older terms decay by 0.7 a round.

    The last two would make the attackers alike (`crowd`). So each coordinate is given to one of
    them at random, and each adds its share, at length 1, to its own update at length 0.3.

    Source: ours.
    """

    name: ClassVar[str] = "impostor"

    aim: Literal["reverse", "trend", "loss"] = "reverse"
    """The harmful part of the update."""
    quantile: Share = 0.4
    """The quantile of the honest cosines that the attackers imitate."""
    strength: NonNegativeFloat = 1.4
    """The multiple of the median norm."""

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        sent = super().rewrite(trained, view)
        if sent is not None and (bias := head_bias(view.network)):
            sent.rows[:, bias] = 0.1 * trained.own.rows[:, bias]
        return sent

    def _watched(self, references: torch.Tensor, view: View) -> torch.Tensor:
        growth = torch.zeros_like(view.weights)
        growth[view.parameters] = view.weights[view.parameters]
        return torch.cat([super()._watched(references, view), growth[None]])

    def _harmful(self, trained: UpdatesView, view: View) -> torch.Tensor:
        own, normalize = trained.own.rows, torch.nn.functional.normalize
        if self.aim == "reverse":
            return -own
        harm = lasting_harm(self.aim, trained, view)
        owners = torch.from_numpy(view.rng.integers(len(own), size=len(harm)))
        shares = (owners == torch.arange(len(own))[:, None]).to(harm.device)
        return 0.3 * normalize(own) + normalize(harm * shares)


def lasting_harm(aim: Literal["trend", "loss"], trained: UpdatesView, view: View) -> torch.Tensor:
    if aim == "trend":
        return decaying_sum(view, "harm", -trained.known.rows.mean(0), 0.8)
    return decaying_sum(view, "harm", unit(_gradient(view)), 0.7)


def _gradient(view: View) -> torch.Tensor:
    x, y = view.workshop.examples(*view.workshop.everyone, most=_SAMPLE)
    with torch.enable_grad():
        update = torch.zeros_like(view.weights, requires_grad=True)
        logits = view.workshop.logits(
            x, ClientUpdates(update[None, view.parameters], view.stats[None])
        )
        (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, y), update)
    return gradient.nan_to_num()
