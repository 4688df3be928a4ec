from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import NonNegativeFloat

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.presets import WITHOUT_BUFFERS
from fl.settings.registry import register

if TYPE_CHECKING:
    from fl.models.network import Network


@register
class BnPoison(Attack):
    """Send an honest update with false BatchNorm statistics, which most rules never look at.

    With `a = strength·shift`, each attacker adds `a` standard deviations to its running means, or
    multiplies its running variances by `1 + a`. Training is not touched, since it normalises by
    the batch; the global model fails only when it is evaluated. Honest clients start from the
    poisoned statistics, so the error builds up. A model without BatchNorm is refused.

    Source: ours.
    """

    name: ClassVar[str] = "bn_poison"
    blind: ClassVar[bool] = True

    statistic: Literal["mean", "variance"] = "mean"
    """Which running statistic to falsify."""
    shift: NonNegativeFloat = 5.0
    """How far the statistics are falsified."""
    strength: NonNegativeFloat = 1.0
    """The factor on `shift`."""

    def check(self, context: Context) -> None:
        if context.model in WITHOUT_BUFFERS:
            raise _nothing_to_poison(f"the model {context.model}")
        if context.finetune != "all":
            raise _nothing_to_poison(f"an update under finetune={context.finetune}")

    def check_network(self, network: Network) -> None:
        if not has_statistics(network):
            raise _nothing_to_poison("this model")

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates:
        return self.falsified(trained.own, view)

    def falsified(self, sent: ClientUpdates, view: View) -> ClientUpdates:
        rows, stats = sent
        if (columns := view.network.stat_columns) is None:
            return ClientUpdates(rows, self._shifted(stats.clone(), view.network.stat_layers))
        rows, honest = rows.clone(), rows[:, columns] + view.stats
        rows[:, columns] = self._shifted(honest, view.network.stat_layers) - view.stats
        return ClientUpdates(rows, stats)

    def _shifted(self, stats: torch.Tensor, layers: dict[str, slice]) -> torch.Tensor:
        amount = self.strength * self.shift
        for name, variances in layers.items():
            if not name.endswith("running_var"):
                continue
            if self.statistic == "variance":
                stats[:, variances] *= 1 + amount
            else:
                means = layers[name.removesuffix("var") + "mean"]
                stats[:, means] += amount * stats[:, variances].clamp(min=0).sqrt()
        return stats


def has_statistics(network: Network) -> bool:
    return any(name.endswith("running_var") for name in network.stat_layers)


def _nothing_to_poison(model: str) -> InputError:
    return InputError(
        f"The attack bn_poison needs BatchNorm statistics, and {model} has none. Choose a model "
        "such as resnet8, or another attack."
    )
