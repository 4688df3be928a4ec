"""What a defense is, and what it may see."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context, Method, with_parts

if TYPE_CHECKING:
    from fl.models.network import Network

Kind = Literal["filter", "map", "reduce"]
Trait = Literal["drops_share", "coordinate_wise", "bounds_model", "starts_late"]

_ARGUMENTS = {
    "weights": "the global model (model=)",
    "network": "the global model (model=)",
    "auxiliary": "one example of each class (auxiliary=(x, y))",
    "pool": "labelled examples (auxiliary=(x, y))",
    "train": "an update of the server's own (server_update=, or model= and auxiliary=)",
    "malicious": "to be told who is malicious, which only a simulation knows",
}
"""What a server outside the simulator may lack, and how `fl.aggregate` takes it."""


@dataclass
class ServerData:
    """The server's labelled examples, and a record of how a defense has used them."""

    auxiliary: tuple[torch.Tensor, torch.Tensor] | None = None
    pool: tuple[torch.Tensor, torch.Tensor] | None = None
    auxiliary_read: bool = False
    pool_read: bool = False
    pool_sizes: list[int] = field(default_factory=list)
    """The answers that `Server.pool_size` gave."""
    train_sizes: list[int] = field(default_factory=list)
    """The numbers of examples that `Server.train` was asked to train on."""

    def examples_used(self) -> int:
        """Return the most used at once. The whole pool counts if it is read with no `pool_size`."""
        held = len(self.pool[0]) if self.pool else 0
        counts = [0, *self.pool_sizes, *(min(size, held) for size in self.train_sizes)]
        if self.auxiliary and self.auxiliary_read:
            counts.append(len(self.auxiliary[0]))
        if self.pool_read and not self.pool_sizes:
            counts.append(held)
        return max(counts)


@dataclass(frozen=True)
class Server:
    """What a real server has in a round. Batches are as the model takes them."""

    round: int
    """From 1."""
    clients: torch.Tensor
    """(n,) lasting identities of the round's clients."""
    sizes: torch.Tensor
    """(n,) their example counts."""
    weights: torch.Tensor | None
    """(d,) the global parameters."""
    stats: torch.Tensor
    """(s,) the global BatchNorm statistics."""
    rng: np.random.Generator
    """This round's stream."""
    memory: dict[str, Any] = field(default_factory=dict)
    """All that lasts across rounds: tensors, numbers, and lists and dicts of them."""
    notes: list[str] = field(default_factory=list)
    """Notes on this round, such as a lowered f. They reach rounds.csv and the log."""
    network: Network | None = None
    data: ServerData = field(default_factory=ServerData)
    """The examples behind `auxiliary` and `pool`."""
    train: Callable[[int], torch.Tensor] | None = None
    """The (d,) update from training as a client would on that many examples of the pool."""
    malicious: torch.Tensor | None = None
    """(n,) the truth. Only a defense with `omniscient` set receives it."""
    by_size: bool = False
    """Whether the updates arrive weighted by their clients' example counts."""
    remarks: list[str] = field(default_factory=list)
    """Lines to show with the cell's result. One that is made in many rounds is shown once."""
    query_cache: dict[str, Any] | None = None
    """Results that an attack's queries of the defense share in a round. None outside a query."""

    @property
    def auxiliary(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Inputs and labels `(x, y)`, with one example of each class that the server has."""
        self.data.auxiliary_read = True
        return self.data.auxiliary

    @property
    def pool(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """All the server's examples `(x, y)`. For any k, the first k are balanced over classes."""
        self.data.pool_read = True
        return self.data.pool

    def need(self, what: str) -> Any:
        """The optional field of that name, or an error that says how to supply it."""
        value = getattr(self, what)
        if value is None:
            raise InputError(f"This defense needs {_ARGUMENTS[what]}.")
        return value

    def pool_size(self, wanted: int) -> int:
        """How many of the wanted examples the pool has. A shortfall is noted."""
        held = wanted if self.pool is None else len(self.pool[0])
        if held < wanted:
            self.notes.append(f"the server holds {held} examples, not {wanted}")
            self.remarks.append(f"The defense asks for {wanted} examples; the server has {held}.")
        self.data.pool_sizes.append(min(held, wanted))
        return min(held, wanted)

    def update(self, examples: int | None = None) -> torch.Tensor:
        """The server's own update, trained on that many examples; by default on one a class."""
        return self.need("train")(examples or len(self.need("auxiliary")[0]))

    def shares(self, updates: Updates) -> torch.Tensor:
        """(r,) float64, for a rule that weights clients by size on request, and else equally."""
        weights = updates.weights.double()
        return weights / weights.sum() if self.by_size else torch.ones_like(weights) / len(weights)


class Defense(Method):
    """A stage, or a whole defense: one whose output is a single row, the aggregate."""

    role: ClassVar[str] = "defense"
    omniscient: ClassVar[bool] = False
    kind: ClassVar[Kind | None] = None
    """Its place in a chain. A `filter` compares rows and passes rows on, a `reduce` leaves one
    row, and a `map` may stand anywhere. Left unset, a misplaced stage shows only in a round."""
    origin_free: ClassVar[bool] = False
    """Whether adding one vector to every row just adds it to the result. Such a defense gives the
    same model from clients' models as from their updates."""
    ignores_weights: ClassVar[bool] = False
    """True for a rule that goes by order or picks one row, so that weights mean nothing to it."""
    traits: ClassVar[tuple[Trait, ...]] = ()
    """Facts about the defense from which remarks on a cell follow. A subclass does not inherit them.

    - `drops_share`: it rejects the share `drop` of the updates.
    - `coordinate_wise`: it takes a median or a trimmed mean in each coordinate.
    - `bounds_model`: it bounds the norm of the global model, as CRFL does.
    - `starts_late`: it rejects nobody before round `start`, plus its `window` if it has one.
    """

    def __call__(self, updates: Updates, server: Server) -> Updates | torch.Tensor:
        """The next record, or simply the (d,) aggregate. There is at least one row, all finite."""
        raise NotImplementedError

    @property
    def broadcasts(self) -> bool:
        """Whether it has a `broadcast`, for which a server outside the simulator has no place."""
        return type(self).broadcast is not Defense.broadcast

    def broadcast(self, server: Server) -> torch.Tensor | None:
        """Called before the clients train. It may return parameters to replace the global ones.

        Clients, attackers and the round's `server.weights` then have those. Buffers never change
        here: under `update_vector: state_dict`, their columns are ignored and may be left off.
        """
        return None

    @property
    def counts_rounds(self) -> bool:
        """Whether it follows a schedule by `server.round`."""
        return False

    def survivors(self, n: int) -> int:
        """The most rows that leave when n arrive."""
        return 1 if self.kind == "reduce" else n

    def voters(self, weights: torch.Tensor, rng: np.random.Generator) -> torch.Tensor | None:
        """(k, d) models whose majority vote stands for the final model in its evaluation."""
        return None

    @classmethod
    def build_stage(cls, given: Mapping[str, Any], context: Context) -> Self:
        """Build it as a part of a chain, where it need not leave a single row."""
        stage = super().build(given, context)
        blind = [part for part in with_parts([stage]) if getattr(part, "ignores_weights", False)]
        if blind and context.weighting == "size":
            raise InputError(
                f"weighting: size has no meaning for {blind[0].name}, which goes by the order of "
                "the updates and not by their weights. Set weighting: equal for this defense."
            )
        if getattr(stage, "broadcasts", False) and not context.can_broadcast:
            raise InputError(
                f"{cls.name} changes the global model before the clients train, and this server "
                "only combines their updates afterwards. Run it in a simulation, as with fl.run."
            )
        return stage

    @classmethod
    def build(cls, given: Mapping[str, Any], context: Context) -> Self:
        if cls.kind in ("filter", "map"):
            raise InputError(
                f"'{cls.name}' is a stage, not a whole defense: it leaves several updates. "
                f"Follow it with a rule that combines them, as in {cls.name}+fedavg."
            )
        return cls.build_stage(given, context)
