from __future__ import annotations

from typing import ClassVar

from pydantic import NonNegativeFloat

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted
from fl.lazy import torch
from fl.settings.registry import register
from fl.streams import stream, torch_seed


@register
class Mpaf(Crafted):
    """Drag the global model towards one untrained model.

    All attackers send `λ·(w_base − w)`, where `λ` is `strength` and `w_base` is initialised
    independently, once for the run. They need no honest update, so every round is alike.

    Source: Cao and Gong, "MPAF: Model Poisoning Attacks to Federated Learning based on Fake
    Clients", CVPR Workshops 2022.

    - FedGraM gives no `λ`. We take 1, because FedAvg diverges once `λ·m/n > 2` and theirs does
      not. The original is said to use 1e6, which we could not confirm.
    """

    name: ClassVar[str] = "mpaf"
    needs: ClassVar[int] = 0
    blind: ClassVar[bool] = True
    reads_own: ClassVar[bool] = False

    strength: NonNegativeFloat = 1.0
    """`λ`."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        if "base" not in view.memory:
            view.memory["base"] = view.network.fresh(torch_seed(stream(view.seed, "mpaf")))
        return self.strength * (view.memory["base"] - view.weights)
