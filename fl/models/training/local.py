"""Local training of a group of clients, described once. An engine only holds their models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fl.models.training.objectives import StackObjective, Step, cross_entropies
from fl.models.training.optimizers import Optimizer


class Batch(NamedTuple):
    """(k, B) each for one step of k clients, or (steps, k, B) for a round."""

    examples: Tensor
    """Positions in the data."""
    labels: Tensor
    crops: Tensor | None = None
    """The augmentations."""

    def at(self, *index: int | slice) -> "Batch":
        crops = None if self.crops is None else self.crops[index]
        return Batch(self.examples[index], self.labels[index], crops)


@dataclass(frozen=True)
class LocalTraining:
    weights: Tensor
    """(d,) the parameters that all start from."""
    stats: Tensor
    """(k, s) the statistics that each starts from."""
    lr: float
    batches: Batch
    """Padded to the longest client's steps."""
    steps: list[int]
    """Each client's. With none, it sends a zero update."""
    seeds: list[int]
    """Each client's, for dropout."""
    inputs: Callable[[Tensor, Tensor | None], Tensor]
    """From a batch's examples and crops to what the model takes."""
    optimizer: Optimizer = Optimizer()
    objective: StackObjective = StackObjective()


class Models(Protocol):
    """k clients' models in training. The three lists have an entry for each tensor."""

    parameters: list[Tensor]
    starts: list[Tensor]
    moments: list[list[Tensor]]

    def forward(self, x: Tensor, embed: bool) -> tuple[Tensor, Tensor]:
        """Logits (k, B, K) and embeddings (k, B, E). E may be 0 unless they are asked for."""

    def updates(self) -> Tensor:
        """(k, d) so far, differentiable."""

    def descend(self, directions: dict[int, Tensor]) -> None:
        """Move the parameters at these places in the list, at the round's rate."""

    def move_to(self, updates: Tensor) -> None: ...


class Engine(Protocol):
    def train(self, task: LocalTraining) -> tuple[Tensor, Tensor]:
        """The clients' (k, d) updates and (k, s) statistics."""

    def predict(self, weights: Tensor, stats: Tensor, x: Tensor) -> Tensor:
        """One model's float32 logits in eval mode, computed at the training precision."""


def take_step(
    task: LocalTraining, models: Models, batch: Batch, step: Tensor, steps: Tensor
) -> None:
    """No line reads a tensor's value, so a GPU can replay the whole step as one graph."""
    optimizer, objective = task.optimizer, task.objective
    x = task.inputs(batch.examples, batch.crops)
    logits, embeddings = models.forward(x, embed=objective.loss is not None)
    if objective.loss is None:
        losses = cross_entropies(logits, batch.labels).mean(1)
    else:
        losses = objective.loss(
            Step(logits, embeddings, batch.labels, models.updates, objective.given)
        )
    gradients = torch.autograd.grad(
        losses.sum(), models.parameters, allow_unused=True, materialize_grads=optimizer.proximal > 0
    )
    with torch.no_grad():
        parts = zip(gradients, models.parameters, models.starts, models.moments, strict=True)
        directions = {
            place: optimizer.direction(gradient.to_dense(), parameter, start, moments, step)
            for place, (gradient, parameter, start, moments) in enumerate(parts)
            if gradient is not None  # As in torch.optim, an unused tensor does not even decay.
        }
        models.descend(directions)
    if objective.project:
        updates = models.updates().detach()
        version = updates._version
        projected = objective.project(updates, step, steps, *objective.given)
        if projected is not updates or updates._version != version:
            models.move_to(projected.detach())
