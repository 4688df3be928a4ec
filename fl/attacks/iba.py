from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from fl.attacks.backdoor import Epochs
from fl.attacks.base import ClientUpdates, StackObjective, UpdatesView, View
from fl.attacks.learned import LearnedBackdoor, StampedShare, loss_of
from fl.attacks.workshop import Data
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import Share, in_float32
from fl.streams import torch_seed

_PAPERS_DECAY = 0.999

GeneratorTrigger = dict[str, Any]
"""IBA's trigger. `state` holds the generator's weights, and `epsilon` the current `ε`. `since` is
the round in which poisoning began, or None. `rests` says that the generator does not train in this
round.
"""


@register
class Iba(LearnedBackdoor):
    """A generator makes a faint trigger for each image: `T(x) = clip(x + ε·g(x))`.

    `g` is a U-Net that ends in tanh. At first attackers send honest updates, while the first of
    them trains `g` for `epochs` on `CE(T(x), target)` under its own honestly trained model (SGD,
    momentum 0.9, decay 1e-4). From the round in which `T` fools that model on `ready` of its
    images, attackers train on `0.5·CE(x, y) + 0.5·CE(T(x), target)`. `ε` then shrinks by `decay` a
    round down to `floor`, and in every second attacked round `g` trains on under a poisoned model.

    Source: Nguyen et al., "IBA: Towards Irreversible Backdoor Attacks in Federated Learning",
    NeurIPS 2023, as in its code (sail-research/iba).

    - The authors' pixels are normalised and span about 4, so their `ε` of 0.3 and 0.05 are 0.075
      and 0.0125 here. With their `decay` of 0.999, `ε` needs 1,790 rounds to reach the floor, so a
      short run would test a stronger trigger than the paper's. Our default follows the run.
    - Their code judges `ready` on test images. Attackers here have only their own.
    - `g` enlarges by nearest neighbours, since the bilinear gradient is not repeatable on a GPU.
    - Their optional gradient mask is left out, as in their CIFAR-10 script. For their PGD variant
      set `mode: pgd` and `radius: 2`.
    """

    name: ClassVar[str] = "iba"

    target: NonNegativeInt = 1
    """The class that stamped images should get."""
    share: StampedShare = 1.0
    epsilon: PositiveFloat = 0.075
    """The largest change of a pixel at first."""
    floor: PositiveFloat = 0.0125
    """The least that `ε` shrinks to."""
    decay: Share = _PAPERS_DECAY
    """The factor on `ε` for each round of poisoning. By default `ε` reaches `floor` after half of
    the attacked rounds. 0.999 under `protocol: authors` and `preset: xmam`, and when it is watched.
    """
    ready: Share = 0.85
    """The success rate on the attacker's own model at which poisoning begins."""
    epochs: PositiveInt = 10
    """Epochs of the generator's training."""
    poison_epochs: Epochs = "auto"
    """How long attackers train on their poisoned data, as `epochs` says for `trigger`."""
    generator_lr: PositiveFloat = 1e-4
    """The generator's rate."""
    width: PositiveInt = 64
    """The channels of the generator's first level. At 64 it has 7.8 million parameters."""

    @classmethod
    def constants(cls) -> dict[str, Any]:
        return super().constants() | {"poison_epochs": "honest", "decay": _PAPERS_DECAY}

    @classmethod
    def build(cls, given: Mapping[str, Any], context: Context) -> Self:
        iba, rounds = super().build(given, context), context.attacked_rounds
        if "decay" in iba.model_fields_set:
            return iba
        decay = (iba.floor / iba.epsilon) ** (2 / max(2, rounds.step * len(rounds)))
        # It is rounded since it enters the cell's id, which must be the same on every machine.
        return super().build({**given, "decay": math.floor(1e6 * decay) / 1e6}, context)

    @property
    def own_epochs(self) -> Epochs:
        return self.poison_epochs

    def check(self, context: Context) -> None:
        super().check(context)
        if self.floor > self.epsilon:
            raise InputError("The backdoor iba's 'floor' is above its 'epsilon'.")

    def initial(self, x: torch.Tensor, view: View) -> GeneratorTrigger:
        from fl.models.unet import UNet

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(torch_seed(view.rng))
            state = UNet(x.shape[1], self.width).to(x.device).state_dict()
        return {"state": dict(state), "epsilon": self.epsilon, "since": None, "rests": False}

    def stamp(self, x: torch.Tensor, trigger: GeneratorTrigger) -> torch.Tensor:
        return _perturbed(x, self._generator(x, trigger).eval(), trigger["epsilon"])

    def learn(self, trigger: GeneratorTrigger, view: View) -> GeneratorTrigger:
        workshop, victims = view.workshop, self.victims(view)
        first = workshop.clients[0]
        if trigger["since"] is None:
            model = workshop.train(workshop.examples(first))
            self._train_generator(trigger, victims, model, view)
            stamped = Data(self.stamped(victims.x, trigger), victims.y)
            if workshop.accuracy(stamped, model) >= self.ready:
                trigger["since"] = view.round
            return trigger
        shrunk = self.epsilon * self.decay ** (view.round - trigger["since"])
        trigger["epsilon"], trigger["rests"] = max(self.floor, shrunk), not trigger["rests"]
        if not trigger["rests"]:
            model = workshop.train(*self.streams(first, view), objective=self.objective(view))
            self._train_generator(trigger, victims, model, view)
        return trigger

    def streams(self, client: int, view: View) -> list[Data]:
        return [self.draw(client, view)[0], view.workshop.examples(client)]

    def local_updates(self, view: View) -> Sequence[ClientUpdates] | None:
        if self._waits(view):
            view.notes.append("iba's trigger is not ready: attackers sent honest updates")
            return None
        return super().local_updates(view)

    def objective(self, view: View) -> StackObjective | None:
        return None if self._waits(view) else super().objective(view)

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        return None if self._waits(view) else super().rewrite(trained, view)

    def _waits(self, view: View) -> bool:
        return view.memory.get("trigger", {}).get("since") is None

    def _generator(self, x: torch.Tensor, trigger: GeneratorTrigger) -> torch.nn.Module:
        """Build the generator on the trigger's own tensors, so that training it updates them."""
        from fl.models.unet import UNet

        with torch.device("meta"):
            generator = UNet(x.shape[1], self.width)
        generator.load_state_dict(trigger["state"], assign=True)
        return generator

    def _train_generator(
        self, trigger: GeneratorTrigger, victims: Data, model: ClientUpdates, view: View
    ) -> None:
        generator = self._generator(victims.x, trigger)
        optimizer = torch.optim.SGD(
            generator.parameters(), in_float32(self.generator_lr), momentum=0.9, weight_decay=1e-4
        )
        for x, wanted in view.workshop.batches(victims, self.epochs):
            optimizer.zero_grad()
            stamped = _perturbed(x, generator, trigger["epsilon"])
            loss_of(view, Data(stamped, wanted), model).backward()
            optimizer.step()


def _perturbed(x: torch.Tensor, generator: torch.nn.Module, epsilon: float) -> torch.Tensor:
    return (x + epsilon * generator(x)).clamp(0, 1)
