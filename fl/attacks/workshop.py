"""The interface through which attackers read their data, and run and train private models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fl.lazy import torch

if TYPE_CHECKING:
    from fl.attacks.base import ClientUpdates, Objective, StackObjective


class Data(NamedTuple):
    """Inputs and their labels, on the device."""

    x: torch.Tensor
    """The inputs. Images are (N, C, H, W) from 0 to 1, whatever `normalize` says."""
    y: torch.Tensor


class Sgd(NamedTuple):
    """The settings of an SGD optimiser that replaces the cell's optimiser."""

    lr: float
    momentum: float = 0.0
    weight_decay: float = 0.0


class Effort(NamedTuple):
    """How long and how fast an attacker trains. The defaults are those of an honest client."""

    epochs: int | None = None
    """The passes over the data. None stands for the cell's `local_steps` or `local_epochs`."""
    times: int = 1
    """A factor on that length."""
    lr: float | None = None
    """A learning rate in place of the cell's."""


class Workshop(Protocol):
    """What attackers can compute on their own machines in a round.

    A `model` is a `ClientUpdates` of one row: an update from the global model, and its BatchNorm
    statistics. None stands for the global model itself.
    """

    clients: list[int]
    """The ids of this round's attackers, in the order of their rows."""
    everyone: list[int]
    """The ids of all attackers."""
    lr: float
    """The honest clients' learning rate in this round."""
    classes: int
    stats: torch.Tensor
    """(s,) the global model's statistics."""

    def examples(self, *clients: int, most: int | None = None) -> Data:
        """Return these attackers' examples with their true labels, or `most` random ones."""

    def poisoned(self, client: int) -> list[Data]:
        """Return the data sets that `Attack.poison` gave this attacker."""

    def batches(self, data: Data, epochs: int = 1) -> Iterator[Data]:
        """Yield full batches of the cell's batch size, from `epochs` shuffled passes."""

    def prepared(self, x: torch.Tensor) -> torch.Tensor:
        """Return the inputs as the model takes them, for use with `view.network`."""

    def logits(self, x: torch.Tensor, model: ClientUpdates | None = None) -> torch.Tensor:
        """Run a model on the inputs in eval mode. Gradients reach both `x` and the update."""

    def accuracy(self, data: Data, model: ClientUpdates | None = None) -> float:
        """Return the share of the examples that a model classifies correctly."""

    def train(
        self,
        *streams: Data,
        start: ClientUpdates | None = None,
        epochs: int | None = None,
        times: int = 1,
        lr: float | None = None,
        optimizer: Sgd | None = None,
        rate: float = 1.0,
        objective: Objective | StackObjective | None = None,
    ) -> ClientUpdates:
        """Train a private model as a client would, but without augmentation, and return it.

        Args:
            *streams: The data. With several data sets, each step joins one batch of each.
            start: The model to start from. By default it is the global model.
            epochs: The passes over the data. By default it trains as long as a client does.
            times: A factor on the number of steps.
            lr: A learning rate in place of the optimiser's.
            optimizer: An optimiser in place of the cell's.
            rate: A factor on the learning rate.
            objective: A loss or a projection. The updates that it gets are measured from the global
                model, whatever `start` is.
        """
