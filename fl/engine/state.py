"""All that a cell carries from round to round. A checkpoint is this and nothing else."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fl.defenses.numerics import finite_rows


class Model(NamedTuple):
    weights: Tensor
    stats: Tensor
    counters: Tensor


@dataclass
class State:
    weights: Tensor
    """The global model's parameters."""
    stats: Tensor
    """Its buffers that learn."""
    counters: Tensor
    """Its counts of batches, which move only under `update_vector: state_dict`."""
    diverged: bool = False
    aggregate: Tensor | None = None
    """The last round's, before the server's optimiser."""
    attack_memory: dict[str, Any] = field(default_factory=dict)
    defense_memory: dict[str, Any] = field(default_factory=dict)
    client_memory: dict[str, Any] = field(default_factory=dict)
    server_memory: dict[str, Tensor] = field(default_factory=dict)
    """That of the server's optimiser."""
    twin: dict[str, Any] = field(default_factory=dict)
    """Beside a learned trigger, the model and memories of the same cell with no attack."""
    rounds: list[dict[str, Any]] = field(default_factory=list)
    """The rows of rounds.csv."""
    clients: dict[str, list[Any]] = field(default_factory=dict)
    """The arrays of clients.npz, each as a list with an array a round."""
    records: dict[str, list[Any]] = field(default_factory=dict)
    """Likewise records.npz."""
    remarks: list[str] = field(default_factory=list)
    """Those on the defense, and on fast paths that failed their check."""
    judged: bool = False
    """Whether the defense has given verdicts."""
    server_examples: int = 0
    """The most of the server's examples that the defense has used."""
    score_signs: list[int] = field(default_factory=list)
    """For each round, 1 if the defense suspected high scores, and -1 if low ones."""
    timings: list[dict[str, float]] = field(default_factory=list)
    """Seconds by phase of each round; `cold` is 1 for the first round of an attempt."""
    precisions: list[str] = field(default_factory=list)
    """More than one only from release 0.1.0, in which each machine chose its own."""
    start: str = ""
    """Under `init_from`, a digest of the weights that the cell started from."""

    @property
    def model(self) -> Model:
        return Model(self.weights, self.stats, self.counters)

    @model.setter
    def model(self, model: Model) -> None:
        self.weights, self.stats, self.counters = model

    def adopt(self, model: Model, diverged: bool) -> None:
        """Make a round's new model the global one. If it has diverged, the last one stays."""
        self.diverged = diverged
        if not diverged:
            self.model = model

    @property
    def buffers(self) -> Tensor:
        return torch.cat([self.stats, self.counters])

    def vector(self, whole: bool) -> Tensor:
        """The global model as attacks and defenses see it."""
        return torch.cat(self.model) if whole else self.weights

    @property
    def round(self) -> int:
        """Rounds finished."""
        return len(self.rounds)

    @property
    def seconds(self) -> float:
        return sum(timing["round"] for timing in self.timings)


class ClientMemory:
    """A row for each client, made when it first takes part. A row never becomes non-finite."""

    def __init__(self, state: State, kind: str, first: Tensor) -> None:
        self._rows: dict[int, Tensor] = state.client_memory.setdefault(kind, {})
        self._first = first

    def read(self, clients: list[int]) -> Tensor:
        return torch.stack([self._rows.get(client, self._first) for client in clients])

    def write(self, clients: list[int], rows: Tensor) -> None:
        for client, row, finite in zip(clients, rows, finite_rows(rows).tolist(), strict=True):
            if finite:
                self._rows[client] = row.clone()

    def smooth(self, clients: list[int], rows: Tensor, beta: float) -> None:
        """Replace each row u by its client's momentum, `β·m + (1 − β)·u`, and keep that."""
        for client, row in zip(clients, rows, strict=True):
            row.lerp_(self._rows.get(client, self._first), beta)
        self.write(clients, rows)
