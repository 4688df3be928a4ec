from __future__ import annotations

from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fl.attacks.base import ClientUpdates, View
from fl.attacks.learned import LearnedBackdoor, inside, loss_of
from fl.attacks.triggered import PixelBox
from fl.attacks.workshop import Data, Sgd
from fl.lazy import torch
from fl.settings.registry import register

PATCH = PixelBox(2, 2, 5, 5)
UNLEARNING = Sgd(0.01, 0.9, 5e-4)


@register
class A3fl(LearnedBackdoor):
    """A learned patch, tuned to work even on a model that was trained to ignore it.

    The patch is 5x5 at (2, 2) of 32x32, and starts grey. In each attacked round it is tuned in
    `passes` over the first attacker's images. Before each pass but the first, a copy of the global
    model `G` learns the true labels of stamped images for `unlearn_epochs` (SGD at 0.01, momentum
    0.9, decay 5e-4). Each batch then moves the patch by `step` against the sign of the gradient of
    `CE(G) + weight·s·CE(copy)`, on the label `target`. `s` is the mean cosine, over convolution
    kernels, between the two models' gradients. Attackers then train with `share` stamped.

    Source: Zhang, Jia, Chen, Lin and Wu, "A3FL: Adversarially Adaptive Backdoor Attacks to
    Federated Learning", NeurIPS 2023, as in its code (hfzhang31/A3FL).

    - The authors' counts cost 1,200 local epochs in each attacked round. Lower them for a trial.
    - Their pixels are normalised and span 4, so their step of 0.01 is 0.0025 here.
    - For `s` their code reads gradients that it never clears. We take one batch's afresh: `G`'s on
      `target`, and the copy's on the true labels. In a model with no convolution all tensors count.
    """

    name: ClassVar[str] = "a3fl"

    passes: PositiveInt = 200
    """Passes that tune the patch in an attacked round."""
    unlearn_epochs: NonNegativeInt = 5
    """Epochs for which the copy unlearns the patch. With 0 there is no copy."""
    weight: NonNegativeFloat = 0.01
    """The factor on the copy's loss."""
    step: PositiveFloat = 0.0025
    """How far a pixel moves for each batch."""
    min_side: Annotated[int, Field(ge=1, le=PATCH.width)] = 3
    """The patch scales with the image, but its side keeps at least this many pixels. 2 under
    `protocol: authors` and `preset: xmam`, and when it is watched.
    """

    @classmethod
    def constants(cls) -> dict[str, Any]:
        return super().constants() | {"min_side": 2}

    def initial(self, x: torch.Tensor, view: View) -> torch.Tensor:
        return torch.full_like(x[0], 0.5)

    def stamp(self, x: torch.Tensor, trigger: torch.Tensor) -> torch.Tensor:
        return torch.where(inside([PATCH._replace(least=self.min_side)], x), trigger, x)

    def learn(self, trigger: torch.Tensor, view: View) -> torch.Tensor:
        workshop, victims = view.workshop, self.victims(view)
        own = workshop.examples(workshop.clients[0])
        models: list[tuple[float, ClientUpdates | None]] = [(1.0, None)]
        for done in range(self.passes):
            if done and self.unlearn_epochs:
                truth = Data(self.stamp(own.x, trigger), own.y)
                copy = workshop.train(truth, epochs=self.unlearn_epochs, optimizer=UNLEARNING)
                wanted = Data(self.stamp(victims.x, trigger), victims.y)
                models[1:] = [(self.weight * _agreement(view, wanted, truth, copy), copy)]
            for x, y in workshop.batches(victims):
                batch = Data(self.stamp(x, trigger.requires_grad_()), y)
                loss = sum(factor * loss_of(view, batch, model) for factor, model in models)
                (gradient,) = torch.autograd.grad(torch.as_tensor(loss), trigger)
                trigger = (trigger.detach() - self.step * gradient.sign()).clamp(0, 1)
        return trigger


def _agreement(view: View, wanted: Data, truth: Data, copy: ClientUpdates) -> float:
    gradients = []
    for data, (rows, stats) in (
        (wanted, (torch.zeros_like(copy.rows), view.workshop.stats[None])),
        (truth, copy),
    ):
        rows = rows.detach().requires_grad_()
        loss = loss_of(view, next(view.workshop.batches(data)), ClientUpdates(rows, stats))
        gradients.append(torch.autograd.grad(loss, rows)[0][0])
    spans, (one, other) = view.network.trainable, gradients
    kernels = [span for name, span in spans.items() if len(view.network.shapes[name]) == 4]
    cosines = [torch.cosine_similarity(one[at], other[at], 0) for at in kernels or spans.values()]
    return float(torch.stack(cosines).mean())
