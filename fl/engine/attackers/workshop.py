"""Implements `fl.attacks.workshop.Workshop`, where the methods are documented."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.attacks.workshop import Data, Effort, Sgd, Workshop
from fl.engine.clients import Clients
from fl.engine.data.batches import schedule, to_device
from fl.engine.data.federation import Federation
from fl.engine.round import Round, with_effort
from fl.engine.state import State
from fl.errors import InputError
from fl.models.network import Network
from fl.models.training.local import Batch, LocalTraining
from fl.models.training.objectives import Objective, StackObjective, Step
from fl.models.training.optimizers import Optimizer
from fl.streams import stream

_AT_ONCE = 256
"""The number of examples in one forward pass of `accuracy`."""


@dataclass(frozen=True)
class Workshops:
    """Makes the `view.workshop` of each round."""

    federation: Federation
    network: Network
    clients: Clients

    def open(self, round: Round, state: State, purpose: str) -> Workshop:
        """Return a workshop for this round. `purpose` names its random stream."""
        return _Workshop(self, round, state, purpose)


class _Workshop:
    def __init__(self, parts: Workshops, round: Round, state: State, purpose: str) -> None:
        federation = self._federation = parts.federation
        self._network, self._engine = parts.network, parts.clients.looped
        self._settings, self._global, self.stats = federation.settings, state.model, state.stats
        self._stream = purpose, round.number
        # `round.malicious` would not do here: a watched backdoor learns although nobody attacks.
        theirs = federation.is_attacker[round.clients] & federation.due(round.number)
        self.clients: list[int] = round.clients[theirs].tolist()
        self.everyone: list[int] = federation.attackers.tolist()
        self.lr, self.classes = parts.clients.rate(round.number), parts.network.classes or 0

    @cached_property
    def _rng(self) -> np.random.Generator:
        return stream(self._settings.seed, *self._stream)

    def examples(self, *clients: int, most: int | None = None) -> Data:
        if not clients or not set(clients) <= set(self.everyone):
            raise InputError(f"An attack asked for the examples of {clients}. Name its attackers.")
        held = np.concatenate([self._federation.own[client] for client in clients])
        return self._read(held if most is None else self._rng.permutation(held)[:most])

    def poisoned(self, client: int) -> list[Data]:
        if client not in self._federation.poisoned:
            return [self.examples(client)]
        return [self._read(part) for part in self._federation.poisoned[client]]

    def batches(self, data: Data, epochs: int = 1) -> Iterator[Data]:
        x, y = data
        for index in self._schedule([len(y)], Effort(epochs))[0]:
            yield Data(x[index], y[index])

    def logits(self, x: Tensor, model: ClientUpdates | None = None) -> Tensor:
        return self._network.differentiable(*self._tensors(model), self.prepared(x))

    def accuracy(self, data: Data, model: ClientUpdates | None = None) -> float:
        x, y = data
        tensors = self._tensors(model)
        logits = [self._engine.predict(*tensors, self.prepared(b)) for b in x.split(_AT_ONCE)]
        return float((torch.cat(logits).argmax(1) == y).double().mean())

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
        s = self._settings
        x, y = (torch.cat(parts).detach() for parts in zip(*streams, strict=True))
        index, seed = self._schedule([len(labels) for _, labels in streams], Effort(epochs, times))
        rule = Optimizer(s.optimizer, s.momentum, s.weight_decay, s.proximal)
        if optimizer:
            rule = Optimizer("sgd", optimizer.momentum, optimizer.weight_decay)
        if isinstance(objective, Objective):
            objective = objective.for_one()
        weights, stats = self._tensors(start)
        offset = (weights - self._global.weights).detach()
        task = LocalTraining(
            weights=weights.detach(),
            stats=stats[None],
            lr=rate * (lr or (optimizer.lr if optimizer else self.lr)),
            batches=Batch(index[:, None], y[index[:, None]]),
            steps=[len(index)],
            seeds=[seed],
            inputs=lambda examples, _: self.prepared(x[examples]),
            optimizer=rule,
            objective=_shifted(objective or StackObjective(), offset),
        )
        with torch.enable_grad():
            rows, stats = self._engine.train(task)
        return ClientUpdates(rows + offset, stats)

    def _read(self, positions: np.ndarray) -> Data:
        train = self._federation.train
        index = to_device(positions, train.y.device)
        return Data(train.raw(index), train.y[index])

    def prepared(self, x: Tensor) -> Tensor:
        return self._federation.train.prepared(x)

    def _tensors(self, model: ClientUpdates | None) -> tuple[Tensor, Tensor]:
        weights, stats, _ = self._global
        return (weights, stats) if model is None else (weights + model.rows[0], model.stats[0])

    def _schedule(self, sizes: list[int], effort: Effort) -> tuple[Tensor, int]:
        """Draw (steps, B) positions in the concatenated data sets, and a seed for dropout."""
        if not all(sizes):
            raise InputError("An attack asked for batches of no examples.")
        s = with_effort(self._settings, effort).model_copy(update={"augment": False})
        drawn = schedule(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), self._rng, s)
        return to_device(drawn.index, self._global.weights.device), drawn.seed


def _shifted(objective: StackObjective, offset: Tensor) -> StackObjective:
    """Adapt an objective to a training that starts at the global model plus `offset`.

    The objective's functions still get updates that are measured from the global model.
    """

    def loss(step: Step) -> Tensor:
        assert objective.loss is not None
        return objective.loss(replace(step, update=lambda: step.update() + offset))

    def project(updates: Tensor, *rest: Tensor) -> Tensor:
        assert objective.project is not None
        return objective.project(updates + offset, *rest) - offset

    return StackObjective(
        loss if objective.loss else None, project if objective.project else None, objective.given
    )
