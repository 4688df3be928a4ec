from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.attacks.crafted import note_fallback
from fl.defenses.fedgram import FedGraM
from fl.errors import InputError
from fl.settings.method import Method
from fl.settings.registry import register

if TYPE_CHECKING:
    from fl.models.network import Network


@register
class HeadOnly(Attack):
    """Against FedGraM: an honest body under a poisoned last layer, which the score never sees.

    The attackers find the known update with the best Gram score. They use the server's auxiliary
    set under `knowledge: all`, and else their own examples. All send that update and its BatchNorm
    statistics, with the last linear layer's part replaced by `−strength·scale·μ`. With no known
    update, they send honest ones.

    Source: ours.
    """

    name: ClassVar[str] = "head_only"
    version: ClassVar[int] = 2

    scale: NonNegativeFloat = 20.0
    """How many times the honest mean the last layer's update is, reversed."""
    strength: NonNegativeFloat = 1.0
    """The factor on `scale`."""

    def parts(self) -> tuple[Method, ...]:
        return (FedGraM(),)

    def check_network(self, network: Network) -> None:
        if not network.head_size:
            raise InputError(
                "The attack head_only poisons the model's last layer, which is frozen. Unfreeze "
                "it, or choose another attack."
            )

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        rows, stats = trained.known
        if not len(rows):
            note_fallback(self, view)
            return None
        # Only the scores are needed. Keeping one row avoids a copy of all that are kept.
        outcome, ours = trained.simulate(trained.own, FedGraM(drop=0.99))
        assert outcome.scores is not None
        best = outcome.scores[~ours].argmin()[None]
        row, head = rows[best], view.network.head
        row[:, head] = -self.strength * self.scale * rows[:, head].mean(0)
        return ClientUpdates(row, stats[best])
