from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

from fl.attacks.base import Attack, DataView, StackObjective, Step, View
from fl.data.examples import Examples
from fl.lazy import torch
from fl.models.training.objectives import cross_entropies
from fl.settings.method import Context
from fl.settings.registry import register


@register
class LabelFlip(Attack):
    """Train as usual, with every label `y` replaced by `K − 1 − y`.

    With an odd number of classes `K`, the middle class keeps its label.

    Source: Fang, Cao, Jia and Gong, "Local Model Poisoning Attacks to Byzantine-Robust Federated
    Learning", USENIX Security 2020, as FedGraM uses it.
    """

    name: ClassVar[str] = "label_flip"

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples]:
        return (Examples(local.x, data_view.dataset.classes - 1 - local.y),)


@register
class DynamicLabelFlip(Attack):
    """Train as usual, labelling each input with a surrogate model's least probable class.

    Of equally improbable classes, the first is taken.

    Source: Shejwalkar, Houmansadr, Kairouz and Ramage, "Back to the Drawing Board", IEEE S&P 2022,
    as FedGraM uses it.

    - FedGraM trains the surrogate on benign data. We take the round's global model, frozen and in
      evaluation mode.
    - Its code takes the labels from the attacker's own forward pass at each step. That is
      `surrogate: local`, the default under `protocol: authors`.
    """

    name: ClassVar[str] = "dynamic_label_flip"

    surrogate: Literal["global", "local"] = "global"
    """The model that gives the labels: the one received, or the one being trained."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"surrogate": "local"} if context.protocol == "authors" else {}

    def relabeller(self, view: View) -> Callable[[torch.Tensor], torch.Tensor] | None:
        def least_probable(x: torch.Tensor) -> torch.Tensor:
            logits = view.network.logits(view.weights[None], view.stats[None], x)
            return logits[0].argmin(1)

        return least_probable if self.surrogate == "global" else None

    def objective(self, view: View) -> StackObjective | None:
        return StackObjective(loss=_towards_least_probable) if self.surrogate == "local" else None


def _towards_least_probable(step: Step) -> torch.Tensor:
    return cross_entropies(step.logits, step.logits.argmin(2)).mean(1)
