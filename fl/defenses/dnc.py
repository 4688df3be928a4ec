from __future__ import annotations

from typing import Annotated

from pydantic import PositiveFloat, PositiveInt

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.numerics import inner_products
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import floor_share


class _Spectral(Tolerant):
    """The parameters that DnC shares with its filter."""

    coordinates: PositiveInt = 10_000
    """Coordinates drawn in each pass; all of them if the model has no more."""
    passes: Annotated[PositiveInt, Range(1, 3)] = 1
    """Independent draws. An update must survive every one."""
    factor: PositiveFloat = 1.0
    """The multiple of f that each pass drops."""

    def check(self, context: Context) -> None:
        super().check(context)
        if floor_share(self.factor, self.f) >= context.n:
            raise InputError(
                f"{self.name} would drop all {context.n} updates. Lower factor ({self.factor}) "
                f"or f ({self.f})."
            )


@register
class SpectralFilter(_Spectral):
    """DnC's filter: drop the updates that lie farthest along the direction of most variance.

    Each pass draws coordinates at random, centres the updates on their mean there, and finds the
    top right singular vector v. The score is `⟨u_i − mean, v⟩²`, and the `floor(factor · f)`
    highest are dropped; of tied scores, the earlier client stays. The first pass's scores are
    recorded. Needs `n > 2f`. Several passes can reject everyone.

    Source: Shejwalkar and Houmansadr, *Manipulating the Byzantine: Optimizing Model Poisoning
    Attacks and Defenses for Federated Learning*, NDSS 2021.

    The steps were checked against Blades and the SignGuard authors' code, and the defaults are
    those of Blades, some versions of which take 5 passes. We did not confirm them against the
    paper.
    """

    name = "spectral_filter"
    kind = "filter"
    origin_free = True

    def survivors(self, n: int) -> int:
        return n - floor_share(self.factor, self.f)

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n, size = updates.rows.shape
        dropped = floor_share(self.factor, self.usable_f(n, server))
        kept = updates.rows.new_ones(n, dtype=torch.bool)
        for _ in range(self.passes):
            drawn = server.rng.choice(size, min(self.coordinates, size), replace=False)
            sample = updates.rows[:, torch.from_numpy(drawn).sort().values].double()
            centred = sample.sub_(sample.mean(0))
            top = torch.linalg.eigh(inner_products(centred))[1][:, -1] @ centred
            # Row by row, since a matrix product could round equal rows differently.
            scores = ((centred * top).sum(1) / top.norm()).nan_to_num().square()
            kept[scores.argsort(stable=True)[max(0, n - dropped) :]] = False
            updates = updates.scored(scores)
        return updates.keep(kept)


@register
class DnC(Composite, _Spectral):
    """Divide and conquer: drop the spectral outliers, and average the rest.

    It is `spectral_filter+fedavg`; `spectral_filter` has the formula and what we confirmed.

    Source: Shejwalkar and Houmansadr, *Manipulating the Byzantine: Optimizing Model Poisoning
    Attacks and Defenses for Federated Learning*, NDSS 2021.

    Family: outlier filters.
    """

    name = "dnc"

    def parts(self) -> tuple[Defense, ...]:
        return SpectralFilter(**self.model_dump()), FedAvg()
