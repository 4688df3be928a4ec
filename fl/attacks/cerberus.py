from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat

from fl.attacks.backdoor import Epochs
from fl.attacks.bars import BARS
from fl.attacks.base import ClientUpdates, Objective, Step, View
from fl.attacks.crafted import shortened
from fl.attacks.learned import LearnedBackdoor, StampedShare, inside, loss_of
from fl.attacks.workshop import Data
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register


@register
class Cerberus(LearnedBackdoor):
    """Tuned bars, planted by attackers who stay near honest models and apart from each other.

    The trigger is the four bars of `scaling`, white at first. In each attacked round, one pass over
    all attackers' images takes plain gradient steps on its pixels, toward `target` under the global
    model, and keeps it within `reach` of the white bars. Then each attacker in turn trains an
    honest model `h`, and from the global model another, `w`, on
    `CE + near·‖w − h‖ + apart·Σⱼ cos(w, wⱼ)`. `j` runs over the attackers before it, and the cosine
    is the mean over tensors, of weights and not of updates.

    Source: Lyu et al., "Poisoning with Cerberus: Stealthy and Colluded Backdoor Attack against
    Federated Learning", AAAI 2023, as in its code (xtLyu/CerP), where every attacker stamps all
    four bars.

    - The trigger stays a valid image. With pixels from 0 to 1, `reach` then never binds at 32x32.
    - Both trainings use the cell's optimiser. The honest one takes the cell's steps, and the other
      follows `epochs`. The authors' each take an epoch of SGD.
    """

    name: ClassVar[str] = "cerberus"

    share: StampedShare = 5 / 64
    epochs: Epochs = "honest"
    """How long attackers train, as for `trigger`. A longer training takes them far from the honest
    models, which is what this attack is meant to avoid.
    """
    step: PositiveFloat = 0.1
    """The rate of the trigger's gradient steps."""
    reach: PositiveFloat = 10.0
    """The largest L2 distance of the trigger from the white bars."""
    rate: PositiveFloat = 0.5
    """The learning rate of the poisoned training, as a multiple of `lr` or the honest one."""
    near: NonNegativeFloat = 1e-4
    """The factor on the distance to the honest model."""
    apart: NonNegativeFloat = 1e-4
    """The factor on the cosines with other attackers' models."""

    @property
    def own_epochs(self) -> Epochs:
        return self.epochs

    def check(self, context: Context) -> None:
        super().check(context)
        self.require_mode("black_box", "replacement")

    def initial(self, x: torch.Tensor, view: View) -> torch.Tensor:
        return torch.ones_like(x[0])

    def stamp(self, x: torch.Tensor, trigger: torch.Tensor) -> torch.Tensor:
        return torch.where(inside(BARS, x), trigger, x)

    def learn(self, trigger: torch.Tensor, view: View) -> torch.Tensor:
        for x, wanted in view.workshop.batches(self.victims(view, *view.workshop.everyone)):
            loss = loss_of(view, Data(self.stamp(x, trigger.requires_grad_()), wanted))
            (gradient,) = torch.autograd.grad(loss, trigger)
            away = (trigger.detach() - self.step * gradient - 1).reshape(1, -1)
            trigger = (1 + shortened(away, self.reach)).reshape(trigger.shape).clamp(0, 1)
        return trigger

    def local_updates(self, view: View) -> Sequence[ClientUpdates]:
        workshop, done = view.workshop, list[ClientUpdates]()
        for client in workshop.clients:
            honest = workshop.train(workshop.examples(client))
            objective = Objective(partial(self.loss, view, honest, tuple(done)))
            done.append(self.implant(client, view, objective, self.rate))
        return done

    def loss(
        self, view: View, honest: ClientUpdates, others: Sequence[ClientUpdates], step: Step
    ) -> torch.Tensor:
        start, update = view.weights[view.parameters], step.update()
        loss = torch.nn.functional.cross_entropy(step.logits, step.labels)
        loss = loss + self.near * torch.linalg.vector_norm(update - honest.rows[0])
        if others:
            sizes = [span.stop - span.start for span in view.network.trainable.values()]
            theirs = (start + torch.cat([other.rows for other in others])).split(sizes, 1)
            pairs = zip((start + update)[None].split(sizes, 1), theirs, strict=True)
            cosines = torch.stack([torch.cosine_similarity(*pair) for pair in pairs])
            loss = loss + self.apart * cosines.mean(0).sum()
        return loss
