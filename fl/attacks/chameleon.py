from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fl.attacks.backdoor import Radius
from fl.attacks.base import ClientUpdates, Objective, Step, View
from fl.attacks.crafted import shortened
from fl.attacks.trigger import Trigger
from fl.attacks.workshop import Data, Sgd
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import Share

if TYPE_CHECKING:
    from fl.models.network import Network

MOMENTUM, DECAY = 0.9, 5e-4


@register
class Chameleon(Trigger):
    """A durable backdoor: stamped inputs get the embeddings of the target class's own inputs.

    The data is that of `trigger`. Stage 1 trains all but the head, on a contrastive loss. With
    `z` the embeddings at length 1 and `P(i)` the others of a batch that share `i`'s label, it is
    the mean over `i` of `−bᵢ/|P(i)| · Σₚ log(exp(zᵢ·zₚ/T) / Σₐ exp(zᵢ·zₐ/T))`, for `p` in `P(i)`
    and `a ≠ i`. `bᵢ` is `emphasis` for the label `target`, and otherwise 1. The rate falls tenfold
    after every second epoch. Stage 2 trains the head alone, on cross-entropy. Both use SGD with
    momentum 0.9 and decay 5e-4, and clip the update to `radius` after each step. To see how long
    the backdoor lasts, set `attack_stop` and read `lifespan`.

    Source: Dai and Li, "Chameleon: Adapting to Peer Images for Planting Durable Backdoors in
    Federated Learning", ICML 2023, as in its code (ybdai7/Chameleon-durable-backdoor).

    - The authors' attacker draws on the whole training set, and adds noise of deviation 0.01 to
      poisoned images. Ours has its own data, so its epochs are far shorter, and adds no noise.
    - Momentum starts afresh whenever the rate falls, and stage 2 keeps one rate.
    """

    name: ClassVar[str] = "chameleon"

    share: Annotated[Share, Field(gt=0)] = 7 / 64
    radius: Radius = "median"
    """The largest update norm. `median` is the median honest norm, which attackers estimate in each
    round by training honestly. 5 under `protocol: authors` and `preset: xmam`.
    """
    temperature: PositiveFloat = 0.07
    """`T`."""
    emphasis: NonNegativeFloat = 6.0
    """`bᵢ` for the label `target`."""
    epochs: PositiveInt = 10
    """Epochs of stage 1."""
    lr: PositiveFloat | None = None
    """One learning rate in place of both `body_lr` and `head_lr`."""
    body_lr: PositiveFloat = 0.005
    """The initial learning rate of stage 1."""
    head_epochs: PositiveInt = 3
    """Epochs of stage 2."""
    head_lr: PositiveFloat = 0.001
    """The learning rate of stage 2."""

    @classmethod
    def constants(cls) -> dict[str, Any]:
        return {"radius": 5.0}

    @property
    def clips(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        super().check(context)
        self.require_mode("black_box", "replacement")
        if self.all_to_all:
            raise InputError("The backdoor chameleon needs one 'target', so not all_to_all.")
        if context.model == "logistic":
            raise self._no_body()

    def check_network(self, network: Network) -> None:
        if not 0 < network.head_size < sum(map(torch.numel, network.parameters)):
            raise self._no_body()

    def local_updates(self, view: View) -> Sequence[ClientUpdates]:
        workshop, radius = view.workshop, self.ball(view)
        return [self._train(view, radius, *workshop.poisoned(one)) for one in workshop.clients]

    def _train(self, view: View, radius: torch.Tensor, data: Data) -> ClientUpdates:
        train, body = view.workshop.train, None
        contrast = Objective(self.contrastive_loss, lambda update, *_: _clipped(update, radius))
        for done in range(0, self.epochs, 2):
            sgd = Sgd((self.lr or self.body_lr) * 0.1 ** (done // 2), MOMENTUM, DECAY)
            epochs = min(2, self.epochs - done)
            body = train(data, start=body, epochs=epochs, optimizer=sgd, objective=contrast)
        assert body is not None
        frozen = Objective(project=partial(_head_alone, body.rows[0], view.network.head, radius))
        sgd = Sgd(self.lr or self.head_lr, MOMENTUM, DECAY)
        return train(data, start=body, epochs=self.head_epochs, optimizer=sgd, objective=frozen)

    def contrastive_loss(self, step: Step) -> torch.Tensor:
        z, labels = torch.nn.functional.normalize(step.embeddings, dim=1), step.labels
        itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
        similarities = (z @ z.T / self.temperature).masked_fill(itself, torch.finfo(z.dtype).min)
        peers = (labels[:, None] == labels) & ~itself
        totals = similarities.log_softmax(1).masked_fill(~peers, 0).sum(1)
        emphasis = torch.where(labels == self.target, self.emphasis, 1.0)
        return -(emphasis * totals / peers.sum(1).clamp(min=1)).mean()

    def _no_body(self) -> InputError:
        return InputError(
            "The backdoor chameleon trains a model's body and then its head, and this model does "
            "not train both. Choose another model or attack."
        )


def _head_alone(
    body: torch.Tensor,
    head: slice | torch.Tensor,
    radius: torch.Tensor,
    update: torch.Tensor,
    *_: int,
) -> torch.Tensor:
    kept = body.clone()
    kept[head] = update[head]
    return _clipped(kept, radius)


def _clipped(update: torch.Tensor, radius: torch.Tensor) -> torch.Tensor:
    return shortened(update[None], radius)[0]
