from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from fl.defenses.base import Defense
from fl.defenses.chain import Composite
from fl.defenses.clipping import Bound, Clip
from fl.defenses.fedavg import FedAvg
from fl.defenses.noise import Noise
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register

_NOISE_LENGTH = 0.2
"""The length of the default noise, as a share of the bound."""


@register
class WeakDP(Composite):
    """Clip the updates, average them, and add a little noise.

    `A = mean(clip(u_i, c)) + N(0, sigma² I)`, with `c = factor · bound`. It is `clip+fedavg+noise`.
    By default c is the round's median norm, and `sigma = 0.2 · c / √d` for updates of d numbers, so
    the noise is a fifth as long as c. That is far too weak for a guarantee of privacy; the setting
    `dp` gives one.

    Source: Sun et al., *Can You Really Backdoor Federated Learning?*, arXiv 1911.07963.

    That paper fixes both numbers, and the defaults that follow the updates are ours. `protocol:
    authors` has the constants of the IBA authors' CIFAR-10 script, which suit only updates of about
    that size. The Multi-Metrics authors' example has the same bound and a tenth of the noise.

    Family: clipping and noise.
    """

    name = "weak_dp"

    bound: Bound = "median"
    """As in `clip`. It is 2 under `protocol: authors`."""
    factor: Annotated[PositiveFloat, Range(0.25, 4, log=True)] = 1.0
    """The multiple of that bound."""
    sigma: NonNegativeFloat | Literal["relative"] = "relative"
    """The standard deviation of the noise on the mean: a number, or `relative` for `0.2 · c / √d`.
    It is 0.025 under `protocol: authors`.
    """

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"bound": 2.0, "sigma": 0.025} if context.protocol == "authors" else {}

    def parts(self) -> tuple[Defense, ...]:
        if self.sigma == "relative":
            noise = Noise(sigma=_NOISE_LENGTH, relative=True, whole_vector=True)
        else:
            noise = Noise(sigma=self.sigma)
        return Clip(bound=self.bound, factor=self.factor), FedAvg(), noise
