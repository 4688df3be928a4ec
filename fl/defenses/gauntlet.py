from __future__ import annotations

from fl.defenses.agreement import Agreement
from fl.defenses.base import Defense
from fl.defenses.chain import Composite
from fl.defenses.clipping import Clip
from fl.defenses.drift import DriftFilter
from fl.defenses.fedavg import FedAvg
from fl.defenses.layer_bounds import MedianStats
from fl.settings.registry import register


@register
class Gauntlet(Composite):
    """Our own defense: weigh clients by where they keep pushing and by what they mend.

    It is the chain of `clip` (two_thirds), `drift_filter`, `agreement`, `median_stats` and
    `fedavg`. The server needs 100 labelled examples and lasting client identities. Fewer than a
    third of a round's clients may attack. It has no parameters: to vary it, write out the chain.

    It is unreliable on tables with two imbalanced classes, even with no attack. We wrote `mole` and
    `burrow` against it, and `burrow` plants its backdoor.

    Source: this project. docs/gauntlet.md shows where it holds and where it loses.

    Family: model probes.
    """

    name = "gauntlet"
    version = 3

    def parts(self) -> tuple[Defense, ...]:
        return Clip(bound="two_thirds"), DriftFilter(), Agreement(), MedianStats(), FedAvg()
