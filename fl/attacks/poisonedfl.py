from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from fl.attacks.base import ClientUpdates, UpdatesView, View
from fl.attacks.crafted import Crafted, length, track_change, unit
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register

SHRINK = 0.7
SMALLEST_SCALE = 0.5
CONFIDENCE = 0.99
LONGEST_PERIOD = 50


@register
class PoisonedFl(Crafted):
    """Push the global model along the same random signs in every round.

    With `s` a fixed vector of random signs, `g` the global model's last step and `k` the
    attackers' last update, let `v = |g − ‖g‖·k/‖k‖|`. All attackers send
    `strength·c·‖g‖·s ⊙ v/‖v‖`. `c` starts at `scale`. Every `period` rounds they count the
    coordinates that have moved along `s` since the last count; unless these exceed what chance
    gives at the 99% level, `c` shrinks by 0.7, but never below 0.5. They need no honest update.
    In the first attacked round `g` is not known, and they send honest updates.

    Source: Xie, Fang and Gong, "Model Poisoning Attacks to Federated Learning via Multi-Round
    Consistency", CVPR 2025.

    - The formula and constants were checked against a public copy of the code and its CIFAR-10
      script, not the authors' own repository or the paper. The honest first round is our choice.
    - Until they have sent a crafted update, `k` is 0.
    - The code tabulates the test's threshold for four models. The normal approximation that we
      use gives those numbers to within 1. A coordinate that has not moved counts as half.
    """

    name: ClassVar[str] = "poisonedfl"
    needs: ClassVar[int] = 0
    blind: ClassVar[bool] = True

    scale: PositiveFloat = 8.0
    """The starting value of `c`."""
    period: PositiveInt = LONGEST_PERIOD
    """Rounds between tests of whether the attack gets through. By default it is a twentieth of the
    attacked rounds, and at most 50. It spans at least two of them, since the first is honest. It is
    50 under `protocol: authors`.
    """

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.protocol == "authors":
            return {}
        rounds = context.attacked_rounds
        return {"period": min(LONGEST_PERIOD, rounds.step * max(2, len(rounds) // 20))}

    def observe(self, view: View) -> None:
        track_change(view)
        memory = view.memory
        if "signs" not in memory:
            signs = 2 * view.rng.integers(2, size=len(view.weights), dtype="int8") - 1
            memory["signs"] = torch.from_numpy(signs).to(view.weights.device)
            memory["sent"] = torch.zeros_like(view.weights)
            memory.update(scale=self.scale, tested=view.round, anchor=memory["weights"])
        elif view.round - memory["tested"] >= self.period:
            lead = ((view.weights - memory["anchor"]).sign() * memory["signs"]).sum()
            by_chance = lead < NormalDist().inv_cdf(CONFIDENCE) * math.sqrt(len(view.weights))
            if by_chance and memory["scale"] * SHRINK >= SMALLEST_SCALE:
                memory["scale"] *= SHRINK
                view.notes.append(f"poisonedfl lowered its scale to {memory['scale']:.3g}")
            memory.update(tested=view.round, anchor=memory["weights"])

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if "change" not in view.memory:
            view.notes.append("poisonedfl has seen no round yet: attackers sent honest updates")
            return None
        return super().rewrite(trained, view)

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        memory = view.memory
        size = length(memory["change"])
        honest_part = (memory["change"] - size * unit(memory["sent"])).abs()
        memory["sent"] = memory["signs"] * unit(honest_part)
        return self.strength * memory["scale"] * size * memory["sent"]
