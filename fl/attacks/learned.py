"""Backdoors whose trigger changes from round to round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt

from fl.attacks.base import ClientUpdates, DataView, View
from fl.attacks.triggered import PixelBox, Triggered, stamp
from fl.attacks.workshop import Data
from fl.data.examples import Examples
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.values import Share, floor_share

StampedShare = Annotated[
    Share,
    Field(
        gt=0,
        description="The share of each attacker's images, or of those of `source`, that is "
        "stamped. They are drawn anew in each round.",
    ),
]


def inside(boxes: Sequence[PixelBox], x: torch.Tensor) -> torch.Tensor:
    """(H, W) which pixels of these images the boxes cover."""
    marked = stamp(np.zeros((1, *x.shape[-2:], 1), np.uint8), boxes)
    return torch.as_tensor(marked[0, :, :, 0] > 0, device=x.device)


def loss_of(view: View, batch: Data, model: ClientUpdates | None = None) -> torch.Tensor:
    """The cross-entropy of the global model, or of another."""
    return torch.nn.functional.cross_entropy(view.workshop.logits(batch.x, model), batch.y)


class LearnedBackdoor(Triggered):
    """Subclasses give `initial`, `stamp` and `learn`.

    A trigger is a tensor, or a list or dict of tensors and numbers. It lasts in
    `view.memory["trigger"]`, and both poisoning and the success measure use the current one.
    """

    target: NonNegativeInt = 2
    """The class that stamped images should get."""
    share: StampedShare = 0.25
    twin: bool = True
    """Also train the cell with no attack, for `unpoisoned_success`. That doubles its training."""

    def initial(self, x: torch.Tensor, view: View) -> Any:
        """The trigger before any learning, for images like these."""
        raise NotImplementedError

    def stamp(self, x: torch.Tensor, trigger: Any) -> torch.Tensor:
        """New (N, C, H, W) images from 0 to 1, with the trigger on them."""
        raise NotImplementedError

    def learn(self, trigger: Any, view: View) -> Any:
        """The next trigger. Called in each round that has an attacker, before it trains."""
        raise NotImplementedError

    def stamped(self, x: torch.Tensor, trigger: Any) -> torch.Tensor:
        """As an image file would hold them: within range, and in 256 levels."""
        with torch.no_grad():
            images = self.stamp(x.clone(), trigger)
        if images.shape != x.shape:
            raise InputError(
                f"The backdoor {self.name} must stamp images of shape {tuple(x.shape)} into the "
                f"same shape, but gave {tuple(images.shape)}."
            )
        return (255 * images).round().clamp(0, 255) / 255

    def victims(self, view: View, *clients: int) -> Data:
        """These attackers' eligible images, unstamped, with the labels that they should get.

        By default those of the round's first attacker. With none, all attackers' are taken.
        """
        workshop = view.workshop
        x, y = workshop.examples(*(clients or workshop.clients[:1]))
        if not self.eligible(y).any():
            x, y = workshop.examples(*workshop.everyone)
        return Data(x[self.eligible(y)], self.wanted(y[self.eligible(y)], workshop.classes))

    def draw(self, client: int, view: View) -> tuple[Data, torch.Tensor]:
        """A `share` of an attacker's `victims`, stamped, and their places among those."""
        x, wanted = self.victims(view, client)
        count = max(1, floor_share(self.share, len(x)))
        chosen = torch.as_tensor(view.rng.permutation(len(x))[:count], device=x.device)
        return Data(self.stamped(x[chosen], view.memory["trigger"]), wanted[chosen]), chosen

    def streams(self, client: int, view: View) -> list[Data]:
        """What an attacker trains on in this round."""
        own, (poisoned, chosen) = view.workshop.examples(client), self.draw(client, view)
        spared, eligible = torch.ones_like(own.y, dtype=torch.bool), self.eligible(own.y)
        if eligible.any():
            spared[eligible.nonzero()[chosen, 0]] = False
        clean = Data(own.x[spared], own.y[spared])
        if self.mode == "smp":
            return [poisoned, clean if len(clean.y) else own]
        return [Data(*map(torch.cat, zip(poisoned, clean, strict=True)))]

    def local_updates(self, view: View) -> Sequence[ClientUpdates] | None:
        workshop, objective = view.workshop, self.objective(view)
        return [
            workshop.train(*self.streams(client, view), objective=objective)
            for client in workshop.clients
        ]

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples]:
        """Nothing is stamped before round 1, but what cannot work is refused then."""
        self._check_data(data_view)
        self.carriers(local, data_view)
        return ()

    def probes(self, data_view: DataView) -> Examples:
        return self.tested(data_view)
