"""Krum and Multi-Krum: trust the updates that lie closest to their neighbours."""

from __future__ import annotations

from typing import Any, Literal

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.numerics import squared_distances
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register


def krum_scores(distances: torch.Tensor, f: int) -> torch.Tensor:
    """Each row's sum of squared distances to its n - f - 2 nearest others, at least one."""
    return distances.sort(1).values[:, 1 : 1 + max(1, len(distances) - f - 2)].sum(1)


def krum_winners(distances: torch.Tensor, f: int, count: int) -> torch.Tensor:
    """Run Krum `count` times, each time without the earlier winners, and return their mask."""
    on_cpu = distances.cpu()
    selected = on_cpu.new_zeros(len(distances), dtype=torch.bool)
    for _ in range(count):
        left = (~selected).nonzero()[:, 0]
        selected[left[krum_scores(on_cpu[left][:, left], f).argmin()]] = True
    return selected.to(distances.device)


@register
class Krum(Tolerant):
    """The one update that lies closest to its neighbours.

    The score is the sum of squared distances to the `n − f − 2` nearest other updates. The lowest
    wins, and of tied ones the earliest. Needs `n ≥ 2f + 3`; in a round with too few updates, f is
    lowered and noted. On 0, 1, 2, 6, 7 with f = 1 the scores are 5, 2, 5, 17, 26.

    With no attack it falls behind FedAvg on skewed data: each round learns from one client, and so
    only from that client's classes.

    Source: Blanchard et al., *Machine Learning with Adversaries: Byzantine Tolerant Gradient
    Descent*, NeurIPS 2017.

    Flower agrees. ByzFL sums `n − f − 1` neighbours, so its `Krum(f + 1)` is ours. The FedGraM code
    counts an update as its own neighbour, which is ours with f + 1. The XMAM code ignores the
    scores and takes the last client.

    Family: outlier filters.
    """

    name = "krum"
    ignores_weights = True
    kind = "reduce"
    origin_free = True
    condition = (2, 3)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        f = self.usable_f(len(updates), server)
        return updates.keep_lowest(krum_scores(squared_distances(updates.rows), f), 1)


class _Selection(Tolerant):
    """The parameters that Multi-Krum shares with its filter."""

    condition = (2, 3)

    selection: Literal["once", "repeated"] = "once"
    """`once` scores the updates once and keeps `n − f`. `repeated` takes Krum's winner, scores the
    rest again, and so on until it has `n − 2f − 2`.
    """


@register
class KrumFilter(_Selection):
    """Multi-Krum's filter: keep the `n − f` updates with the lowest Krum scores.

    The scores, the condition and the rule for ties are those of `krum`.

    Source: Blanchard et al., *Machine Learning with Adversaries: Byzantine Tolerant Gradient
    Descent*, NeurIPS 2017.
    """

    name = "krum_filter"
    kind = "filter"
    origin_free = True

    def survivors(self, n: int) -> int:
        return self._count(n, self.f)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n = len(updates)
        f = self.usable_f(n, server)
        distances, count = squared_distances(updates.rows), self._count(n, f)
        scores = krum_scores(distances, f)
        if self.selection == "once":
            return updates.keep_lowest(scores, count)
        return updates.scored(scores).keep(krum_winners(distances, f, count))

    def _count(self, n: int, f: int) -> int:
        return n - f if self.selection == "once" else max(1, n - 2 * f - 2)


@register
class MultiKrum(Composite, _Selection):
    """Average the `n − f` updates with the lowest Krum scores.

    It is `krum_filter+fedavg`. Needs `n ≥ 2f + 3`. On 0, 1, 2, 6, 7 with f = 1 it gives 2.25.

    Source: Blanchard et al., *Machine Learning with Adversaries: Byzantine Tolerant Gradient
    Descent*, NeurIPS 2017.

    The XMAM paper keeps `n − f − 2` in one passage and `n − f` in another; its code keeps `n − f`.
    Flower agrees, given equal example counts. ByzFL scores with one more neighbour.

    `protocol: authors` follows the code of the preset's paper:

    - FedGraM's has `selection: repeated`, which keeps 18 of 50. Its released server runs that loop
      for one winner only, so it is our inference that the paper's tables used all of it.
    - XMAM's is told the true number of attackers, and keeps everyone if there are none. So f is 0
      in a cell with no attack. A cell with an attack has one f for all its rounds.

    Family: outlier filters.
    """

    name = "multi_krum"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        usual = super().defaults(context)
        if context.protocol != "authors":
            return usual
        if context.preset == "xmam":
            return usual if context.attacked else {"f": 0}
        return usual | {"selection": "repeated"}

    def parts(self) -> tuple[Defense, ...]:
        return KrumFilter(f=self.f, selection=self.selection), FedAvg()
