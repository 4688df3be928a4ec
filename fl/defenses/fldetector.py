from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PositiveInt

from fl.defenses.assumed_attackers import ASSUMED_SHARE
from fl.defenses.base import Defense, Server
from fl.defenses.fedavg import FedAvg
from fl.defenses.krum import Krum
from fl.defenses.median import Median
from fl.defenses.numerics import hessian_product, norms
from fl.defenses.stages import run_stage
from fl.defenses.trimmed_mean import TrimmedMean
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import floor_share

_REFERENCES = 10
_EVERYONE = "fldetector predicts each update from the client's last, so it needs every client"


@register
class FLDetector(Defense):
    """Ban the clients whose updates keep missing their prediction, and start again without them.

    1. After round `start`, predict each update as the client's last one plus `H·(w_t − w_{t−1})`.
       H is the L-BFGS estimate from the last `window` changes of the model and of the aggregate.
    2. Divide each client's distance from its prediction by the round's sum of them. The score is
       the mean of its last `window` distances.
    3. From round `start + window`, ask the gap statistic, with 10 uniform references, whether the
       scores form more than one cluster.
    4. The first time that they do, split them by 2-means and ban the higher cluster for good.

    `rule` combines the clients who are not banned. Detection rates count all rounds, so those
    before the ban lower them. It needs every client in every round, and keeps each one's last
    update and `2·window + 3` copies of the model until the ban.

    With no attack it falls behind FedAvg on skewed data, as its default rule `median` does. It may
    also ban honest clients whose updates are hard to predict.

    Source: Zhang, Cao, Jia and Gong, *FLDetector: Defending Federated Learning Against Model
    Poisoning Attacks via Detecting Malicious Clients*, KDD 2022, as its code has it. `start` is
    that for MNIST; for CIFAR-10 it is 20.

    - That code stops at the detection, and the paper's abstract has the remaining clients learn a
      model. `restart` sends the first parameters again. It resets no other state, and adds no
      rounds. So after a ban in the second half of the run, training goes on from the current model.
      A remark says which happened, and how many rounds followed.
    - The code's clients send one gradient of all their data. Small batches make honest updates
      harder to predict.
    - Its k-means is a random search, and ours is exact. It inverts a matrix in float32, of which we
      take the pseudo-inverse in float64.

    Family: outlier filters.
    """

    name = "fldetector"
    kind = "reduce"
    traits = ("starts_late",)
    needs = ("identities",)

    rule: Literal["median", "fedavg", "trimmed_mean", "krum"] = "median"
    """The rule that combines the clients that are not banned. `trimmed_mean` and `krum` take their
    default f for those clients.
    """
    start: PositiveInt = 50
    """Rounds before the first prediction."""
    window: Annotated[PositiveInt, Range(5, 20)] = 10
    """The number of past rounds that H and the scores use."""
    restart: bool = True
    """Go back to the first model after the ban. False outside a simulation."""
    planned_rounds: PositiveInt | None = None
    """The length of the run, by default the cell's `rounds`. There is no restart if fewer of them
    are left than have passed. With `null`, as under `protocol: authors`, every ban restarts.
    """

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        planned = None if context.protocol == "authors" else context.rounds
        return {"restart": context.can_broadcast, "planned_rounds": planned}

    def check(self, context: Context) -> None:
        if context.partial_rounds:
            raise InputError(f"{_EVERYONE} in every round. Set {context.partial_rounds}.")

    def parts(self) -> tuple[Defense, ...]:
        return (self._rule(0),)

    @property
    def broadcasts(self) -> bool:
        return self.restart

    def broadcast(self, server: Server) -> torch.Tensor | None:
        if "banned" in server.memory:
            return server.memory.pop("first", None)
        server.memory.setdefault("first", server.need("weights").clone())
        return None

    def __call__(self, updates: Updates, server: Server) -> Updates:
        memory, clients = server.memory, updates.clients.tolist()
        if not set(clients) <= set(memory.setdefault("clients", server.need("clients").tolist())):
            raise InputError(f"{_EVERYONE} in every round, under the same id (clients=).")
        if "banned" not in memory:
            updates = self._watch(updates, server)
        left = replace(updates, judged=True)
        if banned := set(memory.get("banned", ())):
            left = left.keep(left.weights.new_tensor([c not in banned for c in clients]) > 0)
        result = run_stage(self._rule(len(left)), left, server)
        if not banned:
            self._remember(memory["past"], server.need("weights"), result.rows[0])
        return result

    def _rule(self, n: int) -> Defense:
        if self.rule in ("median", "fedavg"):
            return Median() if self.rule == "median" else FedAvg()
        rule = Krum if self.rule == "krum" else TrimmedMean
        return rule(f=min(floor_share(ASSUMED_SHARE, n), rule.largest_f(n)))

    def _watch(self, updates: Updates, server: Server) -> Updates:
        """Score the clients, and ban some if the scores have split."""
        empty: dict[str, Any] = {"rows": {}, "steps": [], "changes": [], "distances": []}
        past, clients = server.memory.setdefault("past", empty), updates.clients.tolist()
        if server.round > self.start and past["steps"]:
            past["distances"].append(_distances(updates, server.need("weights"), past))
            del past["distances"][: -self.window]
        past["rows"].clear()
        past["rows"].update(zip(clients, map(torch.clone, updates.rows), strict=True))
        if not past["distances"]:
            return updates
        seen = [[one[client] for one in past["distances"] if client in one] for client in clients]
        scores = np.array([np.mean(values) if values else math.nan for values in seen])
        if len(past["distances"]) == self.window:
            limit = _split(scores[np.isfinite(scores)], server.rng)
            if banned := [c for c, score in zip(clients, scores, strict=True) if score > limit]:
                self._ban(banned, server)
        return updates.scored(torch.from_numpy(scores).to(updates.rows.device))

    def _ban(self, clients: list[int], server: Server) -> None:
        """Ban the clients, and decide whether the next broadcast sends the first model."""
        server.memory["banned"] = clients
        del server.memory["past"]
        ban = f"fldetector banned {len(clients)} clients"
        server.notes.append(ban)
        if not self.restart:
            return
        left = None if self.planned_rounds is None else max(0, self.planned_rounds - server.round)
        if left is None:
            outcome = "Only the later rounds train the model again from its start"
        elif left >= server.round:
            outcome = f"It went back to the first model, with {left} rounds left"
        else:
            outcome = f"It kept the current model, since only {left} rounds were left"
            server.memory.pop("first", None)
        server.remarks.append(f"{ban} in round {server.round}. {outcome}.")

    def _remember(self, past: dict[str, Any], weights: torch.Tensor, update: torch.Tensor) -> None:
        if "weights" in past:
            past["steps"].append((weights - past["weights"]).nan_to_num_())
            past["changes"].append((update - past["aggregate"]).nan_to_num_())
            del past["steps"][: -self.window], past["changes"][: -self.window]
        past.update(weights=weights.clone(), aggregate=update.clone())


def _distances(updates: Updates, weights: torch.Tensor, past: dict[str, Any]) -> dict[int, float]:
    """Each client's share of the distances from the predictions, if it has a last update."""
    drift = hessian_product(
        past["steps"], past["changes"], (weights - past["weights"]).nan_to_num_()
    )
    distances = {
        client: float(norms(row[None], past["rows"][client] + drift))
        for client, row in zip(updates.clients.tolist(), updates.rows, strict=True)
        if client in past["rows"]
    }
    total = sum(distances.values()) or 1.0
    return {client: distance / total for client, distance in distances.items()}


def _split(scores: np.ndarray, rng: np.random.Generator) -> float:
    """Return the highest score of the lower cluster, or infinity if there is only one cluster.

    The gap statistic picks the first k with `gap(k) ≥ gap(k + 1) − s(k + 1)`. To know whether that
    is 1, it is enough to compare one cluster with two.
    """
    if len(scores) < 3 or scores.min() == scores.max():
        return math.inf
    one, two, top = _two_means(scores)
    references = np.array([_two_means(rng.random(len(scores)))[:2] for _ in range(_REFERENCES)])
    error = math.sqrt(1 + 1 / _REFERENCES) * np.log(references[:, 1]).std()
    usual_one, usual_two = references.mean(0)
    # gap(2) − gap(1) > s(2), without the logarithm of a spread that may be 0.
    return top if usual_two / usual_one > math.exp(error) * two / one else math.inf


def _two_means(values: np.ndarray) -> tuple[float, float, float]:
    """Return the sums of squares of one cluster and of the best two, and the lower's maximum."""
    ordered = np.sort(values)
    centred, below = ordered - ordered.mean(), np.arange(1, len(values))
    between = centred.cumsum()[:-1] ** 2 * len(values) / (below * (len(values) - below))
    return centred @ centred, centred @ centred - between.max(), ordered[between.argmax()]
