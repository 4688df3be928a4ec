from __future__ import annotations

from typing import ClassVar

from pydantic import PositiveInt

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted, unit
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import in_float32
from fl.streams import torch_generator


@register
class Mimic(Crafted):
    """All attackers copy the most one-sided honest client, so that its data counts too much.

    They track the direction `z` in which the known updates vary most, with one power step a round:
    `z ← unit(t·z + unit(Σᵢ ⟨uᵢ − μ̄, z⟩·(uᵢ − μ̄)))`, where `μ̄` is the mean over all `t + 1`
    rounds so far. They send `μ + strength·(uᵢ − μ)` for the `i` with the largest `⟨uᵢ, z⟩`. That
    update is an honest one, so the attack harms only where clients' data differ. It harms robust
    rules more than FedAvg. With no known update, they send honest ones.

    Source: Karimireddy, He and Jaggi, "Byzantine-Robust Learning on Heterogeneous Datasets via
    Bucketing", ICLR 2022, checked against their code.

    - That code stops after a warm-up and copies one client for good, as `warm_up` does. By default
      it never ends, since the clients change from round to round.
    """

    name: ClassVar[str] = "mimic"
    reads_own: ClassVar[bool] = False

    warm_up: PositiveInt | None = None
    """After this many rounds, go on copying the same client wherever it takes part."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        rows, memory = trained.known.rows, view.memory
        mean = rows.mean(0)
        chosen = self._victim(trained, view)
        if chosen is None:
            chosen = self._most_one_sided(rows, mean, view)
            if memory["rounds"] == self.warm_up and trained.known_clients is not None:
                memory["victim"] = int(trained.known_clients[chosen])
        return mean.lerp(rows.index_select(0, chosen)[0], in_float32(self.strength))

    def _victim(self, trained: UpdatesView, view: View) -> torch.Tensor | None:
        """(1,) the row of the client that the warm-up chose, if it is among the known ones."""
        if "victim" not in view.memory or trained.known_clients is None:
            return None
        found = (trained.known_clients == view.memory["victim"]).nonzero()
        return found[0] if len(found) else None

    def _most_one_sided(self, rows: torch.Tensor, mean: torch.Tensor, view: View) -> torch.Tensor:
        memory = view.memory
        if not memory:
            generator = torch_generator(view.rng, rows.device)
            start = torch.empty_like(mean).normal_(generator=generator)
            memory.update(rounds=0, centre=mean, z=start)
        t, z = memory["rounds"], memory["z"]
        centre = (t * memory["centre"] + mean) / (t + 1)
        along = rows @ z - centre @ z
        stepped = unit(t * z + unit(along @ rows - along.sum() * centre))
        # Identical or non-finite updates give no direction, and must not erase the one we have.
        z = torch.where(stepped.abs().sum() > 0, stepped, z)
        memory.update(rounds=t + 1, centre=centre, z=z)
        return (rows @ z).argmax()[None]
