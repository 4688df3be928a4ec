"""BackdoorIndicator: plant a task before the broadcast, and see whose training leaves it intact."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.inspection import noise_inputs
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.models.training.objectives import StackObjective, Step, cross_entropies
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share, in_float32
from fl.streams import torch_seed

BATCH, MOMENTUM, WEIGHT_DECAY = 64, 0.9, 5e-4
MILESTONES, RATE_FACTOR = (10, 20, 30, 160), 0.8


class _Planting(Defense):
    """The parameters that BackdoorIndicator shares with its filter."""

    start: PositiveInt = 1
    """The first round with a planted task. Before it, nobody is screened."""
    batches: PositiveInt = 12
    """The size of the task, in batches of 64 inputs."""
    epochs: PositiveInt = 200
    """Passes over the task before each broadcast."""
    lr: PositiveFloat = 0.005
    """The server's initial learning rate."""
    distance_weight: NonNegativeFloat = 0.2
    """The factor on the distance from the global model in the server's loss."""
    threshold: Annotated[Share, Field(gt=0), Range(0.5, 0.95)] = 0.95
    """The score at which a client is rejected."""


@register
class IndicatorFilter(_Planting):
    """BackdoorIndicator's filter: reject the models that keep a task which the server planted.

    The task is a fixed set of noise inputs with balanced random labels. Before each broadcast, the
    server trains the global model on it, with the loss `CE + distance_weight · ‖w' − w‖`. It uses
    SGD with momentum 0.9 and decay 5e-4, and the rate times 0.8 after epochs 10, 20, 30 and 160.
    The new parameters become the global ones; the new BatchNorm statistics stay on the server.

    Honest training tends to erase the task, while training a backdoor tends to keep the part of it
    that has the backdoor's label. So each returned model is run on the task with those statistics,
    and its score is its highest accuracy on any one label. A model that gives all noise one label
    scores 1.

    Source: Li and Dai, *BackdoorIndicator: Leveraging OOD Data for Proactive Backdoor Detection in
    Federated Learning*, USENIX Security 2024, with the values of its code for CIFAR-10.

    - That configuration takes its inputs from CIFAR-100. Noise is the code's other choice, and our
      only one.
    - It starts in round 1100, on a trained ResNet-18 whose clients run two epochs, and has
      `server_lr: 0.5`. Clients that train too little to erase the task are all rejected.
    - Our momentum starts afresh whenever the rate changes.
    """

    name = "indicator_filter"
    kind = "filter"
    traits = ("starts_late",)

    def broadcast(self, server: Server) -> torch.Tensor | None:
        if server.round < self.start:
            return None
        server.memory.setdefault("seed", torch_seed(server.rng))
        weights, stats = self._trained(server)
        sound = bool(torch.cat([weights, stats]).isfinite().all())
        server.memory["stats"] = stats if sound else None
        if not sound:
            server.notes.append("indicator's training diverged: it screened nobody")
            server.remarks.append(
                "indicator could not plant its task in some rounds. Lower its lr."
            )
        return weights if sound else None

    def __call__(self, updates: Updates, server: Server) -> Updates:
        if server.round < self.start:
            return updates
        if "stats" not in server.memory:
            raise InputError(
                "indicator can screen only as the cell's defense, which plants its task."
            )
        if server.memory["stats"] is None:
            return updates
        network, weights, (x, y) = (
            server.need("network"),
            server.need("weights"),
            self._task(server),
        )
        stats = server.memory["stats"].expand(len(updates), -1)
        guesses = [
            network.logits(updates.rows, stats, b, weights).argmax(2) for b in x.split(BATCH)
        ]
        labels = torch.nn.functional.one_hot(y).double()
        scores = ((torch.cat(guesses, 1) == y).double() @ labels / labels.sum(0)).amax(1)
        return updates.scored(scores).keep(scores < self.threshold)

    def _task(self, server: Server) -> tuple[torch.Tensor, torch.Tensor]:
        rng, count = np.random.default_rng(server.memory["seed"]), self.batches * BATCH
        x = noise_inputs(server, count, rng)
        labels = rng.permutation(count) % server.need("network").classes
        return x, torch.from_numpy(labels).to(x.device)

    def _trained(self, server: Server) -> tuple[torch.Tensor, torch.Tensor]:
        """The global parameters and statistics after training on the task."""
        from fl.models.network import Network, copied
        from fl.models.training.local import Batch, LocalTraining
        from fl.models.training.looped import Looped
        from fl.models.training.optimizers import Optimizer

        shared, (x, y) = server.need("network"), self._task(server)
        network = Network(copied(shared.module), layout=shared.layout, classes=shared.classes)
        first = server.need("weights")[: network.size]
        weights, stats = first, server.stats[None]
        ends = [0, *(epoch for epoch in MILESTONES if epoch < self.epochs), self.epochs]
        for cuts, (begin, end) in enumerate(pairwise(ends)):
            index = torch.arange(len(y), device=y.device).repeat(end - begin).view(-1, 1, BATCH)
            task = LocalTraining(
                weights=weights,
                stats=stats,
                lr=self.lr * RATE_FACTOR**cuts,
                batches=Batch(index, y[index]),
                steps=[len(index)],
                seeds=[torch_seed(server.rng)],
                inputs=lambda examples, _: x[examples],
                optimizer=Optimizer(momentum=MOMENTUM, weight_decay=WEIGHT_DECAY),
                objective=StackObjective(loss=self._loss, given=(weights - first,)),
            )
            rows, stats = Looped(network).train(task)
            weights = weights + rows[0]
        return weights, stats[0]

    def _loss(self, step: Step) -> torch.Tensor:
        (moved_before,) = step.given
        distance = torch.linalg.vector_norm(moved_before + step.update(), dim=1)
        fit = cross_entropies(step.logits, step.labels).mean(1)
        return fit + in_float32(self.distance_weight) * distance


@register
class Indicator(Composite, _Planting):
    """BackdoorIndicator: plant a task in the global model, and average the models that forget it.

    It is `indicator_filter+fedavg`; `indicator_filter` has the steps and the departures from the
    code. By default the server trains for 2,400 steps in every round. Since it changes the model
    before the broadcast, it runs only in a simulation.

    With no attack it falls behind FedAvg, on IID or skewed data, if clients take only a few steps.
    They then keep the planted task, or give all its inputs one label, and are rejected.

    Source: Li and Dai, *BackdoorIndicator: Leveraging OOD Data for Proactive Backdoor Detection in
    Federated Learning*, USENIX Security 2024.

    Family: model probes.
    """

    name = "indicator"
    traits = ("starts_late",)

    def parts(self) -> tuple[Defense, ...]:
        return IndicatorFilter(**self.model_dump()), FedAvg()
