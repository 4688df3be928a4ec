from __future__ import annotations

from typing import Annotated

from pydantic import NonNegativeFloat

from fl.defenses.base import Defense
from fl.defenses.chain import Composite
from fl.defenses.clipping import Bound, Clip
from fl.defenses.fedavg import FedAvg
from fl.defenses.noise import Noise
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class WeakDP(Composite):
    """Clip the updates to a fixed length, average them, and add a little noise.

    `A = mean(clip(u_i, bound)) + N(0, sigma² I)`. It is `clip+fedavg+noise`. The noise is far too
    weak for a guarantee of privacy; the setting `dp` gives one.

    Source: Sun et al., *Can You Really Backdoor Federated Learning?*, arXiv 1911.07963. The
    defaults are those of the IBA authors' CIFAR-10 script.

    Both are absolute, so they suit only updates of about that size. The Multi-Metrics authors'
    example has the same bound and a tenth of the noise.

    Family: clipping and noise.
    """

    name = "weak_dp"

    bound: Annotated[Bound, Range(0.03, 10, log=True)] = 2.0
    """As in `clip`."""
    sigma: Annotated[NonNegativeFloat, Range(1e-5, 3e-2, log=True)] = 0.025
    """The standard deviation of the noise on the mean."""

    def parts(self) -> tuple[Defense, ...]:
        return Clip(bound=self.bound), FedAvg(), Noise(sigma=self.sigma)
