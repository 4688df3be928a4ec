"""Backdoors whose trigger changes from round to round."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt

from fl.attacks.base import ClientUpdates, DataView, Objective, StackObjective, View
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
    """Return an (H, W) mask of the pixels that the boxes cover in images like these."""
    marked = stamp(np.zeros((1, *x.shape[-2:], 1), np.uint8), boxes)
    return torch.as_tensor(marked[0, :, :, 0] > 0, device=x.device)


def loss_of(view: View, batch: Data, model: ClientUpdates | None = None) -> torch.Tensor:
    """Return the cross-entropy of a model on the batch. By default it is the global model."""
    return torch.nn.functional.cross_entropy(view.workshop.logits(batch.x, model), batch.y)


class LearnedBackdoor(Triggered):
    """The base class of image backdoors that tune their trigger during training.

    A subclass implements `initial`, `stamp` and `learn`. A trigger is a tensor, or a list or dict
    of tensors and numbers. The current one is kept in `view.memory["trigger"]`. It is used both to
    poison the attackers' images and to measure the attack's success.
    """

    target: NonNegativeInt = 2
    """The class that stamped images should get."""
    share: StampedShare = 0.25
    twin: bool = True
    """Also train a control run with no attack, for `unpoisoned_success`. That doubles the training.
    """

    def initial(self, x: torch.Tensor, view: View) -> Any:
        """Return the trigger before any learning.

        Args:
            x: A few (N, C, H, W) training images from 0 to 1, which show the shape and device.
            view: What the attackers know in the first round.
        """
        raise NotImplementedError

    def stamp(self, x: torch.Tensor, trigger: Any) -> torch.Tensor:
        """Return the images with the trigger on them, in the same shape.

        Args:
            x: (N, C, H, W) images from 0 to 1.
            trigger: A trigger from `initial` or `learn`.
        """
        raise NotImplementedError

    def learn(self, trigger: Any, view: View) -> Any:
        """Return the next trigger. It is called before training in each round with an attacker.

        Args:
            trigger: A copy of the current trigger, which may be changed in place.
            view: What the attackers know. `view.workshop` runs and trains copies of the model.
        """
        raise NotImplementedError

    def stamped(self, x: torch.Tensor, trigger: Any) -> torch.Tensor:
        """Call `stamp`, and round the images as a file would: to 256 levels from 0 to 1."""
        with torch.no_grad():
            images = self.stamp(x.clone(), trigger)
        if images.shape != x.shape:
            raise InputError(
                f"The backdoor {self.name} must stamp images of shape {tuple(x.shape)} into the "
                f"same shape, but gave {tuple(images.shape)}."
            )
        return (255 * images).round().clamp(0, 255) / 255

    def victims(self, view: View, *clients: int) -> Data:
        """Return unstamped images that may get the trigger, with the labels that they should get.

        Args:
            view: What the attackers know in this round.
            *clients: The attackers whose images are taken. By default it is the round's first
                attacker. If they hold no image of the `source` class, all attackers' are taken.
        """
        workshop = view.workshop
        x, y = workshop.examples(*(clients or workshop.clients[:1]))
        if not self.eligible(y).any():
            x, y = workshop.examples(*workshop.everyone)
        return Data(x[self.eligible(y)], self.wanted(y[self.eligible(y)], workshop.classes))

    def draw(self, client: int, view: View) -> tuple[Data, torch.Tensor]:
        """Stamp a random `share` of an attacker's `victims`. Also return their positions."""
        x, wanted = self.victims(view, client)
        count = max(1, floor_share(self.share, len(x)))
        chosen = torch.as_tensor(view.rng.permutation(len(x))[:count], device=x.device)
        return Data(self.stamped(x[chosen], view.memory["trigger"]), wanted[chosen]), chosen

    def streams(self, client: int, view: View) -> list[Data]:
        """Return the data sets that an attacker trains on in this round."""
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
        return [self.implant(client, view, objective) for client in workshop.clients]

    def implant(
        self,
        client: int,
        view: View,
        objective: Objective | StackObjective | None,
        rate: float = 1.0,
    ) -> ClientUpdates:
        """Train an attacker's model on its `streams`, as `epochs` and `lr` say."""
        *trials, last = self.efforts()
        streams = self.streams(client, view)
        train = partial(view.workshop.train, *streams, rate=rate, objective=objective)
        for effort in trials:
            model = train(**effort._asdict())
            if self.works(model, self.draw(client, view)[0], view.workshop.examples(client), view):
                return model
        return train(**last._asdict())

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples]:
        """Only check that the data suits the backdoor. Images are stamped anew in each round."""
        self._check_data(data_view)
        self.carriers(local, data_view)
        return ()

    def probes(self, data_view: DataView) -> Examples:
        return self.tested(data_view)
