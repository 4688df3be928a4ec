"""The base class of attacks, and the three views that an attack gets.

A `DataView` is what it has before round 1. A `View` is what it knows as a round begins. An
`UpdatesView` is what it sees once the clients have trained.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import numpy as np

from fl.attacks.workshop import Workshop
from fl.data.examples import Dataset, Examples
from fl.lazy import torch
from fl.models.training.objectives import Objective, StackObjective, Step
from fl.settings.method import Method

__all__ = [
    "Attack",
    "DataView",
    "Objective",
    "ClientUpdates",
    "StackObjective",
    "Step",
    "UpdatesView",
    "View",
]

if TYPE_CHECKING:
    from fl.defenses.apply import Outcome
    from fl.defenses.base import Defense
    from fl.models.network import Network


@dataclass(frozen=True)
class DataView:
    """What an attack has when it prepares data, before the first round."""

    dataset: Dataset
    extra: dict[str, Dataset]
    """The data sets that the attack's `files` named."""
    available: np.ndarray
    """The positions of the training examples that clients hold. That leaves out the server's pool,
    the validation set and the examples that the attack withheld.
    """
    seed: int
    attackers_hold: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The positions of the training examples that attackers hold."""


@dataclass(frozen=True)
class View:
    """What the attackers know in a round. Every hook that runs during training gets one.

    In the shapes, d is the length of an update and s the number of BatchNorm statistics.
    """

    round: int
    """The round's number, counted from 1."""
    n: int
    """The number of clients in the round, attackers included."""
    network: Network
    """The model's architecture. `network.logits` runs it with any parameters."""
    weights: torch.Tensor
    """(d,) the global parameters."""
    stats: torch.Tensor
    """(s,) the global BatchNorm statistics."""
    rng: np.random.Generator
    """The attack's random generator for this round."""
    seed: int
    """The cell's seed, for draws that must be the same in every round."""
    memory: dict[str, Any] = field(default_factory=dict)
    """The attack's state between rounds, which checkpoints store. It may hold tensors, numbers, and
    lists and dicts of them.
    """
    notes: list[str] = field(default_factory=list)
    """Append a line here to show it for this round in rounds.csv and the log."""
    server_lr: float = 1.0
    """The server's learning rate, by which it multiplies the aggregate."""
    aggregate: torch.Tensor | None = None
    """(d,) the last round's aggregate, before the server's optimiser. None in round 1."""
    workshop: Workshop = cast(Workshop, None)
    """Gives the attackers' ids and examples, and runs and trains copies of the model."""

    @property
    def parameters(self) -> slice:
        """The part of `weights` that is parameters: all, unless `update_vector: state_dict`."""
        buffers = self.network.stat_columns if self.network else None
        return slice(buffers.start if buffers else None)


class ClientUpdates(NamedTuple):
    """The updates of k clients, with their BatchNorm statistics."""

    rows: torch.Tensor
    """(k, d) updates."""
    stats: torch.Tensor
    """(k, s) BatchNorm statistics."""

    def take(self, index: torch.Tensor | slice) -> ClientUpdates:
        """Select clients. A slice gives views, and a tensor of positions gives copies."""
        if isinstance(index, slice):
            return ClientUpdates(self.rows[index], self.stats[index])
        return ClientUpdates(self.rows.index_select(0, index), self.stats.index_select(0, index))


@dataclass(frozen=True)
class UpdatesView:
    """What the attackers see after local training. An attack must not change `known` in place."""

    own: ClientUpdates
    """The updates that the round's m attackers have trained. m is at least 1."""
    known: ClientUpdates
    """The round's benign updates. Under `knowledge: own`, these are instead the updates of all
    attackers, sampled or not, on their own data, or simulated ones if the attack `searches`. There
    may be no rows.
    """
    sees_benign: bool
    """Whether `known` holds the benign updates."""
    simulate: Callable[[ClientUpdates, Defense | None], tuple[Outcome, torch.Tensor]]
    """`simulate(candidate, defense)` runs a defense on the `known` rows and the m candidate rows.

    If `defense` is None, it runs a copy of the cell's, which holds only what `knowledge` grants. It
    returns the `Outcome`, and a mask of the attackers' positions in it.
    """
    server_update: Callable[[int | None], torch.Tensor] | None = None
    """`server_update(count)` is the update that the server trains on that many of its examples, or
    on one of each class if `count` is None. Below `knowledge: all`, the attackers' own examples
    stand in for the server's.
    """
    known_clients: torch.Tensor | None = None
    """The client id of each `known` row."""
    references: Mapping[int, torch.Tensor] = field(default_factory=dict)
    """The server's updates that this round's queries have needed so far, by their `count`."""


class Attack(Method):
    """The base class of attacks. Subclass it, set `name`, and decorate it with `fl.register`.

    Typed fields of the subclass are the attack's parameters. Override any of the hooks:

    - `poison` and `backdoor_test` prepare data, once before round 1.
    - `relabeller`, `objective` and `local_updates` change the attackers' local training.
    - `observe` watches the global model, and `rewrite` replaces the finished updates.

    Keep state in `view.memory`, never on `self`, so that checkpoints hold it.
    """

    role: ClassVar[str] = "attack"
    hostile: ClassVar[bool] = True
    """False if no client attacks, whatever the `malicious` setting says."""
    crafts: ClassVar[bool] = False
    """True if the attackers discard the model that they trained, and load the one that they send.
    """
    reads_own: ClassVar[bool] = True
    """False if `rewrite` ignores the values of `trained.own` once it knows two benign updates. The
    engine may then skip the attackers' training.
    """
    trains_honestly: ClassVar[bool] = False
    """True if the attackers' training ignores the poisoned data, so that only `rewrite` attacks."""
    searches: ClassVar[bool] = False
    """True if `rewrite` tries candidates on a defense, and so needs a whole round of updates. Under
    `knowledge: own`, `known` then holds one simulated update for each honest client.
    """
    blind: ClassVar[bool] = False
    """True if `rewrite` uses neither `known.rows` nor `simulate`. A plugin must set it itself."""

    @classmethod
    def plants_backdoor(cls, given: Mapping[str, Any]) -> bool:
        """Whether it is judged by a backdoor's success, with these parameters."""
        return cls.backdoor_test is not Attack.backdoor_test

    @classmethod
    def reads_updates(cls) -> bool:
        """Whether what its attackers send may depend on `known` updates or on `simulate`."""
        trusted = cls.__module__.startswith("fl.") or "blind" in vars(cls)
        return cls.rewrite is not Attack.rewrite and not (cls.blind and trusted)

    def withheld(self) -> Sequence[int]:
        """Return the positions of training examples that no benign client or server may hold."""
        return ()

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples] | None:
        """Return the data that an attacker trains on in attacked rounds.

        Args:
            local: The attacker's own examples, as NumPy arrays `(x, y)`.
            rank: The attacker's number among all attackers, counted from 0.
            data_view: The whole data set, and who holds which part of it.

        Returns:
            A sequence of `Examples`, usually of one, or None to keep `local`. With several, each
                training step joins one batch of each, and an epoch ends with the shortest.
        """
        return None

    def backdoor_test(self, data_view: DataView) -> Examples | None:
        """Return the examples on which attack success is measured.

        Args:
            data_view: The whole data set, and who holds which part of it.

        Returns:
            Inputs with the labels that the attacker wants, or None if this is no backdoor.
        """
        return None

    def relabeller(self, view: View) -> Callable[[torch.Tensor], torch.Tensor] | None:
        """Return a function that gives the attackers' labels for this round.

        Args:
            view: What the attackers know in this round.

        Returns:
            A function from a batch of inputs to their labels, or None to keep the labels.
        """
        return None

    def objective(self, view: View) -> Objective | StackObjective | None:
        """Return the attackers' own loss, or a projection to apply after each training step.

        Args:
            view: What the attackers know in this round.

        Returns:
            An `Objective` or a `StackObjective`, or None to train on plain cross-entropy.
        """
        return None

    def local_updates(self, view: View) -> Sequence[ClientUpdates] | None:
        """Replace the attackers' local training altogether.

        Args:
            view: What the attackers know in this round.

        Returns:
            One model from `view.workshop.train` for each of `view.workshop.clients`, or None to let
                them train as usual.
        """
        return None

    def observe(self, view: View) -> None:
        """Watch the start of each round from `attack_start` to `attack_stop`.

        It is called even if the round has no attacker.

        Args:
            view: What the attackers know in this round. Store what is needed in `view.memory`.
        """

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        """Return what the attackers send. It is called in each attacked round with an attacker.

        Args:
            trained: The attackers' own updates, those that they know, and a copy of the defense.
            view: What the attackers know in this round.

        Returns:
            `(rows, stats)` with one row for each attacker, or one row that all of them send. None
                sends what they trained.
        """
        return None

    def describe_portable(self) -> dict[str, Any]:
        """Return `describe()` as results store it, with file names in place of local paths."""
        return self.describe()
