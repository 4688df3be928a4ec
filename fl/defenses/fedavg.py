from __future__ import annotations

from fl.defenses.base import Defense, Server
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.settings.method import Context
from fl.settings.registry import register


@register
class FedAvg(Defense):
    """No defense: the mean of the updates.

    `A = mean(u_i)`. In a chain it honours the weights that earlier stages gave. BatchNorm
    statistics are averaged with the same weights.

    Source: McMahan et al., *Communication-Efficient Learning of Deep Networks from Decentralized
    Data*, AISTATS 2017.

    The original weights clients by their number of examples. The code of FedGraM and of XMAM does
    not, and neither does the default here.

    Family: controls.
    """

    name = "fedavg"
    aliases = ("mean",)
    kind = "reduce"
    origin_free = True

    weighted: bool = False
    """Weight each client by its number of examples, as the setting `weighting: size` does."""

    def check(self, context: Context) -> None:
        if self.weighted and context.grouped and context.weighting != "size":
            raise InputError(
                "Under secure_groups the server cannot weight single updates, as fedavg's "
                "'weighted' asks. Set weighting: size, under which the clients do it."
            )

    def __call__(self, updates: Updates, server: Server) -> Updates:
        if self.weighted and not server.by_size:
            updates = updates.weighted(updates.per_row(server.sizes))
        return updates.mean()
