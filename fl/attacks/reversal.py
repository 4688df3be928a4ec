"""Attacks that send an honest direction, reversed."""

from __future__ import annotations

from typing import ClassVar

from pydantic import NonNegativeFloat

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.attacks.crafted import Crafted
from fl.lazy import torch
from fl.settings.registry import register


@register
class SignFlip(Attack):
    """Each attacker trains honestly and sends `−strength·uᵢ`, with its own BatchNorm statistics.

    It needs no other client's update, so every round is alike. At strength 1 it only slows FedAvg,
    by about the factor `1 − 2m/n`; learning reverses once `strength > (n − m)/m`.

    Source: the bit-flipping attack of Karimireddy, He and Jaggi, "Byzantine-Robust Learning on
    Heterogeneous Datasets via Bucketing", ICLR 2022, checked against their code.

    - ByzFL's attack of this name negates the honest mean. That is `ipm` with `epsilon: 1`.
    """

    name: ClassVar[str] = "sign_flip"
    blind: ClassVar[bool] = True

    strength: NonNegativeFloat = 1.0
    """The factor on the negated update."""

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates:
        return ClientUpdates(-self.strength * trained.own.rows, trained.own.stats)


@register
class Ipm(Crafted):
    """Inner-product manipulation: all attackers send `−strength·ε·μ`.

    A small `ε` puts them near the origin, where rules that pick central updates, such as Krum,
    take them. To reverse FedAvg, `ε` must exceed `(n − m)/m`. With no known update, they send
    honest ones.

    Source: Xie, Koyejo and Gupta, "Fall of Empires", UAI 2019.

    - The formula was checked against the code of Karimireddy, He and Jaggi (ICML 2021), not
      against the paper. The default `ε` is that of their CIFAR-10 runs.
    """

    name: ClassVar[str] = "ipm"
    reads_own: ClassVar[bool] = False

    epsilon: NonNegativeFloat = 0.1
    """`ε`."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        return -self.strength * self.epsilon * trained.known.rows.mean(0)
