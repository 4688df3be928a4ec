"""What attackers can do on their own machines in a round."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fl.lazy import torch

if TYPE_CHECKING:
    from fl.attacks.base import ClientUpdates, Objective, StackObjective


class Data(NamedTuple):
    x: torch.Tensor
    """Images are (N, C, H, W) from 0 to 1, whatever `normalize` says."""
    y: torch.Tensor


class Sgd(NamedTuple):
    """An optimiser in place of the cell's."""

    lr: float
    momentum: float = 0.0
    weight_decay: float = 0.0


class Workshop(Protocol):
    """A `model` is one row of `ClientUpdates`: an update and its BatchNorm statistics."""

    clients: list[int]
    """The ids of this round's attackers, in the order of their rows."""
    everyone: list[int]
    """The ids of all attackers."""
    lr: float
    """The honest clients' rate in this round."""
    classes: int
    stats: torch.Tensor
    """(s,) the global model's statistics."""

    def examples(self, *clients: int, most: int | None = None) -> Data:
        """These attackers' own examples with their true labels, or a random `most` of them."""

    def poisoned(self, client: int) -> list[Data]:
        """The streams that `poison` gave this attacker."""

    def batches(self, data: Data, epochs: int = 1) -> Iterator[Data]:
        """Full batches of the cell's size, from shuffled passes."""

    def logits(self, x: torch.Tensor, model: ClientUpdates | None = None) -> torch.Tensor:
        """The global model's, or another's, in eval mode. Gradients reach `x` and the update."""

    def accuracy(self, data: Data, model: ClientUpdates | None = None) -> float: ...

    def train(
        self,
        *streams: Data,
        start: ClientUpdates | None = None,
        epochs: int | None = None,
        optimizer: Sgd | None = None,
        rate: float = 1.0,
        objective: Objective | StackObjective | None = None,
    ) -> ClientUpdates:
        """A model trained as a client's is, but with no augmentation. Nobody else sees it.

        Each step joins a batch of each stream. `rate` is a factor on the optimiser's. The
        objective's updates count from the global model, whatever the `start`.
        """
