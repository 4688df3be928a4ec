"""The local training of a group of clients. Both engines run `take_step` from this file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fl.models.training.objectives import StackObjective, Step, cross_entropies
from fl.models.training.optimizers import Optimizer


class Batch(NamedTuple):
    """Each field is (k, B) for one step of k clients, or (steps, k, B) for a round."""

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
    """The (d,) parameters that all clients start from."""
    stats: Tensor
    """The (k, s) statistics that each client starts from."""
    lr: float
    batches: Batch
    """The round's batches, padded to the largest number of steps that a client takes."""
    steps: list[int]
    """Each client's number of steps. A client with no step sends a zero update."""
    seeds: list[int]
    """Each client's seed for dropout."""
    inputs: Callable[[Tensor, Tensor | None], Tensor]
    """Turns a batch's `examples` and `crops` into the model's inputs."""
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
        """Return the (k, d) updates so far. They are differentiable."""

    def descend(self, directions: dict[int, Tensor]) -> None:
        """Subtract the learning rate times each direction. Keys are indices of `parameters`."""

    def move_to(self, updates: Tensor) -> None: ...


class Engine(Protocol):
    def train(self, task: LocalTraining) -> tuple[Tensor, Tensor]:
        """The clients' (k, d) updates and (k, s) statistics."""

    def predict(self, weights: Tensor, stats: Tensor, x: Tensor) -> Tensor:
        """One model's float32 logits in eval mode, computed at the training precision."""


def take_step(
    task: LocalTraining, models: Models, batch: Batch, step: Tensor, steps: Tensor
) -> None:
    """Take one optimiser step for k clients.

    No line reads a tensor's value in Python, so a GPU can replay the step as one CUDA graph.
    """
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
