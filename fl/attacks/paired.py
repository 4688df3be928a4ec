"""Backdoors that train honestly, and learn from pairs of inputs which update plants the trigger."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from fl.attacks.base import ClientUpdates, DataView, StackObjective, Step, View
from fl.attacks.crafted import decaying_sum, unit
from fl.attacks.trigger import Trigger
from fl.data.examples import Examples
from fl.lazy import torch
from fl.models.training.objectives import cross_entropies
from fl.settings.method import Context

_PAIRS = 128
_DECAY = 0.5


class Paired(Trigger):
    """The base class of these backdoors. A subclass's `rewrite` sends the `mark_direction`."""

    trains_honestly: ClassVar[bool] = True
    blind: ClassVar[bool] = False

    epochs: Literal["honest"] = "honest"
    """The attackers train as honest clients do, so this has no other value."""
    lr: None = None
    """For the same reason, they have no learning rate of their own."""

    def check(self, context: Context) -> None:
        super().check(context)
        self.require_mode("black_box")

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples]:
        """Return two data sets: the marked inputs, and all own examples with those inputs first."""
        self._check_data(data_view)
        if not self.eligible(local.y).any():
            local = data_view.dataset.train.take(data_view.attackers_hold)
        marked = self.marked(self.carriers(local, data_view), data_view.dataset)
        return marked, local.take(np.argsort(~self.eligible(local.y), stable=True))

    def objective(self, view: View) -> StackObjective:
        return StackObjective(loss=_honest_loss)


def _honest_loss(step: Step) -> torch.Tensor:
    return cross_entropies(step.logits, step.labels).chunk(2, dim=1)[1].mean(1)


def mark_direction(view: View) -> tuple[torch.Tensor, float]:
    """Return the decaying sum of the rounds' directions. Call it once a round.

    The second value is 1 minus the mean probability of the wanted class on the marked inputs.
    """
    workshop = view.workshop
    marked, clean = workshop.poisoned(workshop.clients[view.round % len(workshop.clients)])
    drawn = torch.as_tensor(view.rng.permutation(len(marked.y))[:_PAIRS], device=marked.y.device)
    with torch.enable_grad():
        update = torch.zeros_like(view.weights, requires_grad=True)
        model = ClientUpdates(update[None, view.parameters], view.stats[None])
        ours, plain = workshop.logits(torch.cat([marked.x[drawn], clean.x[drawn]]), model).chunk(2)
        wanted = torch.nn.functional.one_hot(marked.y[drawn], workshop.classes)
        errors = (wanted - ours.detach().softmax(1)).nan_to_num()
        (gradient,) = torch.autograd.grad((errors * (ours - plain)).sum(), update)
    direction = decaying_sum(view, "mark", unit(gradient.nan_to_num()), _DECAY)
    return direction, float((errors * wanted).sum(1).mean())
