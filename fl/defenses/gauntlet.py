from __future__ import annotations

from typing import Any

from fl.defenses.base import Defense
from fl.defenses.chain import Composite
from fl.defenses.clipping import Clip
from fl.defenses.compass import Compass
from fl.defenses.conduct import Conduct
from fl.defenses.fedavg import FedAvg
from fl.defenses.layer_bounds import ClipInputs, ClipLayers, MedianStats
from fl.defenses.soft_filters import LengthFilter, Lookalikes
from fl.settings.registry import register


@register
class Gauntlet(Composite):
    """Our own defense: weigh clients by their record, and bound what any of them can do.

    It is the chain of `length_filter` (factor 3), `conduct`, `clip_inputs`, `clip_layers` (1.6),
    `clip` (1.3), `lookalikes`, `compass`, `median_stats` and `fedavg`. The server needs one example
    of each class and lasting client identities, and assumes no number of attackers. It has no
    parameters: to vary it, write out the chain.

    Attackers who know the server's examples can pass both `conduct` and `compass` (see `impostor`).
    It stops a backdoor only where the trigger lies on inputs that honest data leaves constant, and
    only in linear layers.

    Source: this project. docs/benchmark.md shows where it holds and where it loses.

    Family: model probes.
    """

    name = "gauntlet"
    version = 2

    def parts(self) -> tuple[Defense, ...]:
        return (
            *(LengthFilter(factor=3), Conduct()),
            *(ClipInputs(), ClipLayers(factor=1.6), Clip(factor=1.3)),
            *(Lookalikes(), Compass(), MedianStats(), FedAvg()),
        )

    def memory_of(self, position: int, memory: dict[str, Any]) -> dict[str, Any]:
        """All stages share one memory, because stored states have that of `compass` at the top.

        The keys of `conduct` differ from those of `compass`.
        """
        return memory
