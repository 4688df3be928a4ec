"""RONI: reject on negative impact."""

from __future__ import annotations

from pydantic import PositiveInt

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Server
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.registry import register

_MODELS_AT_ONCE = 8


@register
class RONI(Tolerant):
    """Drop the f updates that raise the validation error most, and average the rest.

    The score of client i is `error(w + mean of all) − error(w + mean without i)` on the server's
    held-out examples. Each of those models has the matching mean of the BatchNorm statistics. Ties
    are broken by the same difference in loss, and then keep the earlier client. Needs `n > f`.

    An output that is not finite counts as an error with infinite loss. Two updates that each ruin
    the mean hide one another, since leaving out either one mends nothing.

    Source: Fang et al., *Local Model Poisoning Attacks to Byzantine-Robust Federated Learning*,
    USENIX Security 2020, after Barreno et al.; as the FedGraM paper describes it.

    That paper gives neither the size of the validation set nor a rule for ties.

    Family: model probes.
    """

    name = "roni"
    kind = "reduce"
    condition = (1, 1)
    needs = ("server_data",)

    examples: PositiveInt = 100
    """The size of the validation set, taken from `server_pool`."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n = len(updates)
        f = self.usable_f(n, server)
        if n == 1:
            return updates.keep_lowest(updates.rows.new_zeros(1), 1)
        members = 1 - torch.eye(n + 1, n).to(updates.rows)  # The last has everyone.
        weights = members * updates.weights
        errors, losses = self._validate(weights / weights.sum(1, keepdim=True), updates, server)
        impacts = errors[n] - errors[:n]
        order = losses[:n].argsort(descending=True, stable=True)
        order = order[impacts[order].argsort(stable=True)]
        return updates.scored(impacts).keep(order[: n - f].sort().values).mean()

    def _validate(
        self, mixes: torch.Tensor, updates: Updates, server: Server
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The error and the loss of each mix of the updates."""
        network, weights = server.need("network"), server.need("weights")
        count = server.pool_size(self.examples)
        x, y = (part[:count] for part in server.need("pool"))
        logits = torch.cat(
            [
                network.logits(mix @ updates.rows, mix @ updates.stats, x, base=weights)
                for mix in mixes.split(_MODELS_AT_ONCE)
            ]
        ).double()
        wrong = (logits.argmax(2) != y) | ~logits.isfinite().all(2)
        losses = torch.nn.functional.cross_entropy(
            logits.mT, y.expand(len(logits), -1), reduction="none"
        )
        return wrong.double().mean(1), losses.mean(1).nan_to_num(torch.inf, torch.inf)
