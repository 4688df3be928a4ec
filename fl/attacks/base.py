"""What an attack is, and the three views that it gets.

A `DataView` is what it has before round 1, a `View` what it knows as a round begins, and an
`UpdatesView` what it sees once the clients have trained.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    """Training indices that clients hold: not the server's, the validation or withheld ones."""
    seed: int
    attackers_hold: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Those of them that attackers hold."""


@dataclass(frozen=True)
class View:
    """What the attackers of a round know."""

    round: int
    """From 1."""
    n: int
    """Clients in the round, attackers included."""
    network: Network
    weights: torch.Tensor
    """(d,) the global parameters."""
    stats: torch.Tensor
    """(s,) the global BatchNorm statistics."""
    rng: np.random.Generator
    """This round's stream."""
    seed: int
    memory: dict[str, Any] = field(default_factory=dict)
    """All that lasts across rounds: tensors, numbers, and lists and dicts of them."""
    notes: list[str] = field(default_factory=list)
    """Notes on this round. They reach rounds.csv and the log."""
    server_lr: float = 1.0
    """The factor on the server's step."""
    aggregate: torch.Tensor | None = None
    """(d,) what the defense gave in the last round, before the server's optimiser took it."""
    workshop: Workshop = cast(Workshop, None)
    """The attackers' ids and examples, and the means to run and train copies of the model."""

    @property
    def parameters(self) -> slice:
        """Where they lie in `weights`: everywhere, unless `update_vector` is `state_dict`."""
        buffers = self.network.stat_columns if self.network else None
        return slice(buffers.start if buffers else None)


class ClientUpdates(NamedTuple):
    """What some clients send."""

    rows: torch.Tensor
    """(k, d) updates."""
    stats: torch.Tensor
    """(k, s) BatchNorm statistics."""

    def take(self, index: torch.Tensor | slice) -> ClientUpdates:
        """Views for a slice. For positions, copies, which `index_select` makes far faster."""
        if isinstance(index, slice):
            return ClientUpdates(self.rows[index], self.stats[index])
        return ClientUpdates(self.rows.index_select(0, index), self.stats.index_select(0, index))


@dataclass(frozen=True)
class UpdatesView:
    """The round after local training. Attacks never write into these tensors."""

    own: ClientUpdates
    """The m attackers' finished updates; m is at least 1."""
    known: ClientUpdates
    """The benign updates or, under `knowledge: own`, those of all attackers, sampled or not, on
    their own data. There may be none."""
    sees_benign: bool
    simulate: Callable[[ClientUpdates, Defense | None], tuple[Outcome, torch.Tensor]]
    """Try m rows on a copy of a defense (None: the cell's) beside the `known` ones.

    Returns the outcome and the mask of the attackers' positions in it. The copy has its own
    memory and random stream.
    """
    server_update: Callable[[int | None], torch.Tensor] | None = None
    """For attackers who know the server's examples: its update on that many, or on one a class."""
    known_clients: torch.Tensor | None = None
    """The lasting id of each `known` row's client."""


class Attack(Method):
    """Override any of the parts: poison the data, change local training, rewrite the updates."""

    role: ClassVar[str] = "attack"
    hostile: ClassVar[bool] = True
    """False if no client is malicious, whatever the `malicious` setting."""
    crafts: ClassVar[bool] = False
    """True if attackers discard what they trained, and load a model made from others' updates."""
    reads_own: ClassVar[bool] = True
    """False if, given two benign updates, it needs only the shape of the attackers' own."""
    trains_honestly: ClassVar[bool] = False
    """True if poison does not reach its training, so only `rewrite` makes an update hostile."""
    blind: ClassVar[bool] = False
    """True if `rewrite` uses neither `known.rows` nor `simulate`. A plugin does not inherit it."""

    @classmethod
    def reads_updates(cls) -> bool:
        """Whether what its attackers send may depend on `known` updates or on `simulate`."""
        trusted = cls.__module__.startswith("fl.") or "blind" in vars(cls)
        return cls.rewrite is not Attack.rewrite and not (cls.blind and trusted)

    def withheld(self) -> Sequence[int]:
        """Training indices that neither benign clients nor the server may train on."""
        return ()

    def poison(self, local: Examples, rank: int, data_view: DataView) -> Sequence[Examples] | None:
        """The data that attacker number `rank` trains on in place of `local`.

        Usually one stream. With several, each step joins a batch of each, and an epoch ends
        with the shortest.
        """
        return None

    def backdoor_test(self, data_view: DataView) -> Examples | None:
        """Inputs with the labels that the attacker wants. Accuracy on them is attack success."""
        return None

    def relabeller(self, view: View) -> Callable[[torch.Tensor], torch.Tensor] | None:
        """A function from a batch of inputs to the labels that attackers use this round."""
        return None

    def objective(self, view: View) -> Objective | StackObjective | None:
        """How attackers train this round, where that is not on plain cross-entropy."""
        return None

    def local_updates(self, view: View) -> Sequence[ClientUpdates] | None:
        """In place of their local training, a model from `view.workshop` for each attacker."""
        return None

    def observe(self, view: View) -> None:
        """Called as each round from `attack_start` to `attack_stop` begins, whoever is sampled."""

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        """What the attackers send: m rows, or one for all. None sends what they trained."""
        return None

    def describe_portable(self) -> dict[str, Any]:
        """`describe()` as results store it: a file by its name, without this machine's folders."""
        return self.describe()
