"""Custom losses and projections, which attackers use in place of plain cross-entropy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fl.lazy import torch


@dataclass(frozen=True)
class Step:
    """One local step. For a `StackObjective`, each tensor has a first axis of k clients."""

    logits: torch.Tensor
    """(B, K)."""
    embeddings: torch.Tensor
    """(B, E). E is 0 for a model with no embedding."""
    labels: torch.Tensor
    """(B,). With several streams of data, one batch of each, in order."""
    update: Callable[[], torch.Tensor]
    """The (d,) update so far, differentiable."""
    given: tuple[torch.Tensor, ...] = ()
    """The objective's `given`."""


@dataclass(frozen=True)
class StackObjective:
    """A loss and a projection for k clients at once, which either engine can run.

    On a GPU the training step is captured once as a CUDA graph and replayed, so the Python code in
    these functions does not run again. They must not read a tensor's value in Python, and anything
    that changes from round to round must be passed in `given`.
    """

    loss: Callable[[Step], torch.Tensor] | None = None
    """The (k,) losses; by default cross-entropy."""
    project: Callable[..., torch.Tensor] | None = None
    """(updates, step, steps, *given) -> the (k, d) updates to go on from, after every step.

    `step`, from 0, and each client's number of `steps` are tensors that broadcast to (k, 1).
    """
    given: tuple[torch.Tensor, ...] = ()
    """Tensors that are the same for all k clients."""


@dataclass(frozen=True)
class Objective:
    """A loss and a projection for one client.

    The functions may run any Python code, so clients that use them train one after another.
    """

    loss: Callable[[Step], torch.Tensor] | None = None
    project: Callable[[torch.Tensor, int, int], torch.Tensor] | None = None
    """(update, step from 0, steps) -> the update to go on from. Called after every step."""

    def for_one(self) -> StackObjective:
        """Return this objective as a `StackObjective` for k = 1 clients."""
        return StackObjective(
            self._loss if self.loss else None, self._project if self.project else None
        )

    def _loss(self, step: Step) -> torch.Tensor:
        assert self.loss is not None
        return self.loss(
            Step(step.logits[0], step.embeddings[0], step.labels[0], lambda: step.update()[0])
        )

    def _project(
        self, updates: torch.Tensor, step: torch.Tensor, steps: torch.Tensor
    ) -> torch.Tensor:
        assert self.project is not None
        update = updates[0]
        projected = self.project(update, int(step), int(steps))
        return updates if projected is update else projected[None]


def cross_entropies(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the (k, B) losses of (k, B, K) logits."""
    flat = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), reduction="none"
    )
    return flat.view_as(labels)
