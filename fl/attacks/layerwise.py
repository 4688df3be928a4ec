from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from fl.attacks.backdoor import Epochs
from fl.attacks.base import ClientUpdates, DataView, UpdatesView, View
from fl.attacks.crafted import note_fallback, with_mean_stats
from fl.attacks.trigger import Trigger
from fl.attacks.workshop import Data, Sgd
from fl.data.examples import Examples
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import Share

ANALYSIS = Sgd(0.1, 0.5)
CHECK_EVERY = 4
"""The number of epochs between two checks of the clean model's accuracy."""


@register
class Layerwise(Trigger):
    """Poison only the few tensors that carry the backdoor, and look honest in all others.

    Attackers train on their data beside a stamped copy, with the mark of `trigger`; `m` is their
    mean update. To find the tensors, they pool their data, fit a clean model `B` to the accuracy
    `fit` (SGD at 0.1, momentum 0.5), and train it on for a poisoned epoch into `M`. Success is
    measured on a held-out quarter of the stamped inputs. Tensors are ranked by how far it falls
    when `M` gets `B`'s tensor, and `B` takes `M`'s in that order until it has `tau` of `M`'s
    success. All send `λ·m + max(0, 1 − λ)·μ` in those tensors and `μ` in the rest.

    `λ` starts at `strength`. If a copy of the defense rejects that, a bisection finds the largest
    `λ` that it accepts. If it rejects even the smallest, the least critical tensors are dropped
    until it accepts.

    Source: Zhuang, Yu, Wang, Hua, Li and Yuan, "Backdoor Federated Learning by Poisoning
    Backdoor-Critical Layers", ICLR 2024, as in its code
    (zhmzm/Poisoning_Backdoor-critical_Layers_Attack).

    - The authors imitate honest updates on the attackers' data, and try Krum or FLAME on them. Our
      attackers see the real ones and try the cell's own defense, which favours the attack.
    - After dropping a tensor, their code sends the last rejected set. We send the accepted one,
      or the most critical tensor alone if none is.
    - Their code gives up a round in which `B` stays under 80%. We go on. Their `fit` on CIFAR-10 is
      0.93, and their `λ` on other data 0.5.
    - Only this round's attackers pool their data, and `B` sees the held-out inputs unstamped.
    """

    name: ClassVar[str] = "layerwise"
    version: ClassVar[int] = 2
    blind: ClassVar[bool] = False
    searches: ClassVar[bool] = True

    share: Annotated[Share, Field(gt=0)] = 1.0
    strength: NonNegativeFloat = 1.0
    """The largest `λ`."""
    tau: Share = 0.95
    """The share of `M`'s success that the chosen tensors must give."""
    fit: Share = 0.9
    """The training accuracy at which `B` is done."""
    epochs: PositiveInt = 32
    """The most epochs that `B` trains."""
    poison_epochs: Epochs = "auto"
    """How long attackers train on their poisoned data, as `epochs` says for `trigger`."""
    bisections: Annotated[int, Field(ge=0, le=30)] = 5
    """The steps of the search for `λ`. With 0, as under `protocol: authors` and `preset: xmam`, `λ`
    stays fixed.
    """

    @classmethod
    def constants(cls) -> dict[str, Any]:
        return super().constants() | {"poison_epochs": "honest", "bisections": 0}

    @property
    def own_epochs(self) -> Epochs:
        return self.poison_epochs

    def check(self, context: Context) -> None:
        super().check(context)
        self.require_mode("black_box")

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples]:
        self._check_data(data_view)
        return self._targeted(self.mixture(local, rank, data_view)[0]), local

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if not len(trained.known.rows):
            note_fallback(self, view, sent="what they trained")
            return None
        honest, poisoned = trained.known.rows.mean(0), trained.own.rows.mean(0)
        critical = self.critical(view)

        def candidate(strength: float) -> ClientUpdates:
            mixed = strength * poisoned + max(0, 1 - strength) * honest
            return with_mean_stats(_grafted(honest, mixed, critical), trained.known)

        def accepted(strength: float) -> bool:
            outcome, ours = trained.simulate(candidate(strength), None)
            return bool(outcome.kept[ours].any())

        low, high = 0.0, self.strength
        if accepted(high):
            return candidate(high)
        for _ in range(self.bisections):
            middle = (low + high) / 2
            low, high = (middle, high) if accepted(middle) else (low, middle)
        if low:
            return candidate(low)
        while len(critical) > 1:
            critical.pop()
            if accepted(high):
                break
        return candidate(high)

    def critical(self, view: View) -> list[slice]:
        """The tensors that carry the backdoor, the most critical first."""
        workshop, spans = view.workshop, list(view.network.trainable.values())
        streams = (workshop.poisoned(client)[0] for client in workshop.clients)
        x, y = map(torch.cat, zip(*streams, strict=True))
        order = view.rng.permutation(len(y))
        held, rest = np.split(order, [max(1, len(y) // 4)])
        seen = rest if len(rest) else held
        pooled = workshop.examples(*workshop.clients)
        clean = self._fitted(pooled, view)
        bad = workshop.train(
            Data(x[seen], y[seen]), pooled, start=clean, epochs=1, optimizer=ANALYSIS
        )

        def success(base: ClientUpdates, donor: ClientUpdates, chosen: Sequence[slice]) -> float:
            row = _grafted(base.rows[0], donor.rows[0], chosen)
            return workshop.accuracy(Data(x[held], y[held]), ClientUpdates(row[None], base.stats))

        ranked = sorted(spans, key=lambda span: success(bad, clean, [span]))
        needed = self.tau * success(bad, clean, [])
        prefixes = (ranked[:count] for count in range(1, len(ranked)))
        return next((one for one in prefixes if success(clean, bad, one) >= needed), ranked)

    def _fitted(self, data: Data, view: View) -> ClientUpdates:
        model = None
        for done in range(0, self.epochs, CHECK_EVERY):
            epochs = min(CHECK_EVERY, self.epochs - done)
            model = view.workshop.train(data, start=model, epochs=epochs, optimizer=ANALYSIS)
            if view.workshop.accuracy(data, model) >= self.fit:
                break
        assert model is not None
        return model


def _grafted(base: torch.Tensor, donor: torch.Tensor, spans: Sequence[slice]) -> torch.Tensor:
    row = base.clone()
    for span in spans:
        row[span] = donor[span]
    return row
