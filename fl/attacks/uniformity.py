from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from fl.attacks.base import Attack, StackObjective, Step, View
from fl.lazy import torch
from fl.settings.registry import register

if TYPE_CHECKING:
    from fl.models.network import Network


@register
class Uniformity(Attack):
    """Against FedGraM: ignore the labels and spread the embeddings apart, to get a good score.

    Attackers train on their own inputs with the loss `log mean exp(−‖e_a − e_b‖²)` over the pairs
    `a < b` of a batch. On raw embeddings it has no lower bound; an update that overflows is
    dropped and counted like any other that is not finite.

    Source: FedGraM, after Wang and Isola, "Understanding Contrastive Representation Learning
    through Alignment and Uniformity on the Hypersphere", ICML 2020. There is no official code.

    - Pairs at distance exactly 0 are left out. A small client's batch repeats examples, and such
      a pair would outweigh all others while giving no gradient. With no pair left, the loss is 0.
    - Wang and Isola scale embeddings to unit length (`unit_length: true`); FedGraM's formula does
      not. But FedGraM rejects most attackers who use raw embeddings, while its paper's attack gets
      through. So the study `fedgram` sets `unit_length: true` for that paper's Table 2.
    """

    name: ClassVar[str] = "uniformity"

    unit_length: bool = False
    """Scale each embedding to length 1 first."""

    def check_network(self, network: Network) -> None:
        network.require_embedding()

    def objective(self, view: View) -> StackObjective:
        return StackObjective(loss=self._loss)

    def _loss(self, step: Step) -> torch.Tensor:
        points = step.embeddings.float()
        if self.unit_length:
            points = torch.nn.functional.normalize(points, dim=2)
        squares = (points[:, :, None] - points[:, None]).square().sum(3)
        apart = squares != 0
        exponents = (-squares).masked_fill(~apart, torch.finfo(squares.dtype).min)
        pairs = apart.sum((1, 2))
        return (exponents.logsumexp((1, 2)) - pairs.log()).masked_fill(pairs == 0, 0)
