from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import Field

from fl.attacks.base import StackObjective, View
from fl.attacks.crafted import track_change
from fl.attacks.trigger import Trigger
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import Share, floor_share


@register
class Neurotoxin(Trigger):
    """A durable backdoor, planted only in coordinates that training hardly moves.

    As `trigger`, but after each step the update is set to 0 in the `avoid` share of coordinates
    where the global model changed most in the previous round. In the first attacked round that
    change is not known, and nothing is avoided. To see how long the backdoor lasts, set
    `attack_stop`.

    Source: Zhang et al., "Neurotoxin: Durable Backdoors in Federated Learning", ICML 2022.

    - The official code ranks coordinates by a gradient on benign clients' data, and most of its
      example commands keep 95% to 99% of them. We rank by the global change, which any client sees.
      That choice has not been checked against the paper's text.
    - The code masks gradients. Masking the update is the same, except that weight decay cannot move
      an avoided coordinate either.
    - The paper plants other backdoors. We plant that of `trigger`.
    """

    name: ClassVar[str] = "neurotoxin"

    avoid: Annotated[Share, Field(lt=1)] = 0.05
    """The share of coordinates, those that changed most, that attackers leave alone."""

    def observe(self, view: View) -> None:
        track_change(view)

    def objective(self, view: View) -> StackObjective | None:
        usual = super().objective(view) or StackObjective()
        free = torch.ones_like(view.weights[view.parameters])
        if "change" in view.memory:
            change = view.memory["change"][view.parameters].abs()
            free[change.topk(floor_share(self.avoid, len(free)), sorted=False).indices] = 0
        else:
            view.notes.append("neurotoxin has seen no round yet: it avoided no coordinate")
        return StackObjective(usual.loss, self._avoid, (free, *usual.given))

    def _avoid(
        self,
        updates: torch.Tensor,
        step: torch.Tensor,
        steps: torch.Tensor,
        free: torch.Tensor,
        *radius: torch.Tensor,
    ) -> torch.Tensor:
        updates = updates * free
        return self._into_ball(updates, step, steps, *radius) if self.clips else updates
