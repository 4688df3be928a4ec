"""Everything that a cell carries from round to round. A checkpoint stores exactly this."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fl.defenses.numerics import finite_rows


class Model(NamedTuple):
    """The global model as three flat vectors. `State` describes each."""

    weights: Tensor
    stats: Tensor
    counters: Tensor


@dataclass
class State:
    """A simulation between two rounds. Checkpoints store the fields by name, so none is renamed."""

    weights: Tensor
    """The global model's parameters."""
    stats: Tensor
    """Its buffers that training changes, such as BatchNorm's running means and variances."""
    counters: Tensor
    """BatchNorm's counts of batches. They change only under `update_vector: state_dict`."""
    diverged: bool = False
    aggregate: Tensor | None = None
    """The last round's aggregate, before the server's optimiser was applied to it."""
    attack_memory: dict[str, Any] = field(default_factory=dict)
    defense_memory: dict[str, Any] = field(default_factory=dict)
    has_secrets: bool = False
    """Whether the defense has used server data or random numbers, which its memory may reflect."""
    copied_memory: dict[str, Any] = field(default_factory=dict)
    """The memory of the attackers' copy of the defense, where they may not have the real one."""
    client_memory: dict[str, Any] = field(default_factory=dict)
    server_memory: dict[str, Tensor] = field(default_factory=dict)
    """The moments of the server's optimiser."""
    twin: dict[str, Any] = field(default_factory=dict)
    """The model and the memories of the control run, if a learned trigger has one."""
    rounds: list[dict[str, Any]] = field(default_factory=list)
    """The rows of rounds.csv."""
    clients: dict[str, list[Any]] = field(default_factory=dict)
    """The arrays of clients.npz. Each is a list with one array for each round."""
    records: dict[str, list[Any]] = field(default_factory=dict)
    """The arrays of records.npz, in the same form."""
    remarks: list[str] = field(default_factory=list)
    """The remarks made so far by the defense, and about fast paths that failed their check."""
    judged: bool = False
    """Whether the defense has accepted or rejected clients in any round."""
    server_examples: int = 0
    """The largest number of the server's examples that the defense has used at once."""
    server_state_mb: float = 0.0
    """The largest size so far of `defense_memory` and `server_memory` together."""
    score_signs: list[int] = field(default_factory=list)
    """For each round, 1 if the defense suspected high scores, and -1 if low ones."""
    timings: list[dict[str, float]] = field(default_factory=list)
    """Each round's seconds by phase. `cold` is 1 in the first round after a start or a resume."""
    precisions: list[str] = field(default_factory=list)
    """The precisions used. There are several only if release 0.1.0 trained on several machines."""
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
        """Return the global model as attacks and defenses see it: with its buffers, if `whole`."""
        return torch.cat(self.model) if whole else self.weights

    @property
    def round(self) -> int:
        """The number of finished rounds."""
        return len(self.rounds)

    @property
    def seconds(self) -> float:
        return sum(timing["round"] for timing in self.timings)


class ClientMemory:
    """One vector for each client that lasts between its rounds, such as its momentum.

    The vectors are stored in `State`, so checkpoints hold them. A client that has not taken part
    yet has the vector `first`.
    """

    def __init__(self, state: State, kind: str, first: Tensor) -> None:
        self._rows: dict[int, Tensor] = state.client_memory.setdefault(kind, {})
        self._first = first

    def read(self, clients: list[int]) -> Tensor:
        return torch.stack([self._rows.get(client, self._first) for client in clients])

    def write(self, clients: list[int], rows: Tensor) -> None:
        """Store each client's row. A row that is not finite is skipped, and the old one stays."""
        for client, row, finite in zip(clients, rows, finite_rows(rows).tolist(), strict=True):
            if finite:
                self._rows[client] = row.clone()

    def smooth(self, clients: list[int], rows: Tensor, beta: float) -> None:
        """Replace each row u by its client's momentum, `β·m + (1 − β)·u`, and keep that."""
        for client, row in zip(clients, rows, strict=True):
            row.lerp_(self._rows.get(client, self._first), beta)
        self.write(clients, rows)
