from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from fl.defenses.base import Defense, Server
from fl.defenses.inspection import head_spans
from fl.defenses.numerics import cosines
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Choice
from fl.settings.registry import register

if TYPE_CHECKING:
    from fl.models.network import Network


@register
class FoolsGold(Defense):
    """Lower the weight of clients whose updates, summed over all rounds, point the same way.

    `H_i` is the sum of client i's updates, this round's included. Among the round's clients:

    1. `c_ij = cos(H_i, H_j)`, with `c_ii = 0`, and `v_i = max_j c_ij`.
    2. Where `v_i < v_j`, multiply `c_ij` by `v_i / v_j`. This pardons an honest client for
       resembling a sybil.
    3. `a_i = 1 − max_j c_ij`, divided by the largest `a`.
    4. `a_i ← ln(a_i / (1 − a_i)) + 0.5`, limited to [0, 1].

    `A = Σ a_i u_i / n`, so a rejection also shortens the step. The score is `max_j c_ij` after the
    pardon, and a client counts as rejected at `a_i = 0`. It needs no f. If every client's sum has
    exactly the direction of another's, the model stays as it is.

    With no attack it falls behind FedAvg on IID data, and on skewed data if several clients share
    their main classes. It takes honest clients that resemble each other for sybils.

    Source: Fung, Yoon and Beschastnikh, *The Limitations of Federated Learning in Sybil Settings*,
    RAID 2020, as its code for deep networks has it.

    That code has every client in every round. We keep each sum under its client's id.

    Family: outlier filters.
    """

    name = "foolsgold"
    kind = "reduce"
    needs = ("identities",)

    features: Annotated[Literal["head", "all"], Choice("head", "all")] = "head"
    """What is summed: the last layer's weight matrix (`head`), or `all` of the update, which keeps
    a copy of the model for each client."""

    def check_network(self, network: Network) -> None:
        if self.features == "head":
            head_spans(network, self.name)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows, sums = updates.rows[:, self._columns(server)], server.memory.setdefault("sums", {})
        clients, totals = updates.clients.tolist(), rows.clone()
        for client, total in zip(clients, totals, strict=True):
            total.add_(sums.get(client, 0)).nan_to_num_()  # An overflow stays the largest float.
        for client, total in zip(clients, totals, strict=True):
            sums[client] = total.clone()

        scores = _pardoned(cosines(totals))
        spare = (1 - scores).round(decimals=12)  # Equal directions then give exactly 0.
        trust = ((spare / spare.max()).nan_to_num().logit() + 0.5).clamp(0, 1)
        step = (trust * updates.weights).sum() / updates.weights.sum()
        return updates.scored(scores).scaled_mean(trust, step.expand_as(trust))

    def _columns(self, server: Server) -> slice:
        if self.features == "all":
            return slice(None)
        if server.network is None:
            server.notes.append(
                "foolsgold has no model to find the head in: it compared all values"
            )
            return slice(None)
        return head_spans(server.network, self.name)[0]


def _pardoned(similarities: torch.Tensor) -> torch.Tensor:
    """Each client's highest similarity after the pardon."""
    highest = similarities.fill_diagonal_(0).amax(1)
    pardon = torch.where(highest[:, None] < highest, highest[:, None] / highest, 1.0)
    return (similarities * pardon).amax(1)
