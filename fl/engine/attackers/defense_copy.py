"""The attackers' copy of the cell's defense, which holds only what the cell lets them know."""

import copy
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.defenses.apply import Outcome
from fl.defenses.base import Defense, Server, ServerData
from fl.defenses.stages import run_broadcast
from fl.engine.clients import Clients
from fl.engine.data.batches import to_device
from fl.engine.data.federation import Federation
from fl.engine.server import FederatedServer
from fl.engine.state import State
from fl.frozen import changed
from fl.streams import stream


class DefenseCopy:
    """Answers one round's queries of an attack. A query changes nothing in the real defense.

    | `knowledge` | server data    | memory                                               |
    |-------------|----------------|------------------------------------------------------|
    | `own`       | the attackers' | its own                                              |
    | `benign`    | the attackers' | the real one, unless a secret may have gone into it  |
    | `all`       | the server's   | the real one                                         |

    A memory without secrets follows from the rule and the honest updates, which `benign` grants.
    The copy always has a random stream of its own, and its own draw of `secure_groups`.
    """

    def __init__(
        self,
        server: FederatedServer,
        clients: Clients,
        federation: Federation,
        state: State,
        real: Server,
        ids: np.ndarray,
        owners: np.ndarray,
    ) -> None:
        """Prepare for queries. Nothing is trained or copied before the first one.

        Args:
            server: Runs the defense.
            clients: Trains the updates that the defense asks for.
            federation: Holds the server's and the attackers' examples.
            state: The cell's state before this round.
            real: What the real defense sees in this round.
            ids: A distinct client id for each row of a query.
            owners: For each row, the client on whose data it was trained.
        """
        self._server, self._clients, self._federation = server, clients, federation
        self._state, self._real, self._ids, self._owners = state, real, ids, owners
        self._settings = federation.settings
        knowledge = self._settings.knowledge
        self._has_own_memory = knowledge == "own" or (knowledge == "benign" and state.has_secrets)
        self._queried = False
        self.references: dict[int, Tensor] = {}
        """The updates that it has trained on server data in this round, by their examples."""

    def query(self, sent: ClientUpdates, defense: Defense | None, ours: Tensor) -> Outcome:
        """Run `defense`, or else the cell's, on these rows. `ours` marks the attackers' rows."""
        if defense:
            return self._run(sent, defense, ours, {})
        self._queried = True
        memory = copy.deepcopy(self._view.memory)
        if self._settings.knowledge == "benign" and not self._has_own_memory:
            # If a secret goes into the real memory in this round, the copy goes on from here.
            self._state.copied_memory = memory
        return self._run(sent, None, ours, memory)

    def server_update(self, examples: int | None = None) -> Tensor:
        return self._view.update(examples)

    def follow(self, sent: ClientUpdates, ours: Tensor) -> None:
        """Let a copy with its own memory remember the rows that the attackers finally send."""
        if self._has_own_memory and self._queried:
            self._run(sent, None, ours, self._view.memory)

    def _run(
        self, sent: ClientUpdates, defense: Defense | None, ours: Tensor, memory: dict[str, Any]
    ) -> Outcome:
        rng = stream(self._settings.seed, "rehearsal", self._real.round)
        private = changed(self._view, rng=rng, memory=memory, notes=[], remarks=[])
        return self._server.rehearse(defense, sent, private, ours)

    @cached_property
    def _view(self) -> Server:
        s, real, device = self._settings, self._real, self._state.weights.device
        view = real if s.knowledge == "all" else self._with_attackers_data(real)
        view = changed(
            view,
            clients=to_device(self._ids, device),
            sizes=to_device(self._federation.sizes[self._owners], device),
            train=partial(_remembered, view.need("train"), self.references),
            query_cache={},
        )
        if not self._has_own_memory:
            return view
        view = changed(view, memory=self._state.copied_memory, notes=[], remarks=[])
        # A defense may fill its memory before the round. The model that it returns is not used.
        assert isinstance(s.defense, Defense)
        run_broadcast(s.defense, changed(view, rng=stream(s.seed, "copied broadcast", real.round)))
        return view

    def _with_attackers_data(self, real: Server) -> Server:
        pool, auxiliary, examples = self._federation.attackers_pool
        train_on = cache(partial(self._clients.train_on_pool, real.round, self._state, pool=pool))
        return changed(
            real,
            data=ServerData(auxiliary, examples),
            train=lambda size: train_on((tuple(range(min(size, len(pool)))),)).rows[0],
            train_on=train_on,
        )


def _remembered(train: Callable[[int], Tensor], kept: dict[int, Tensor], size: int) -> Tensor:
    kept[size] = train(size)
    return kept[size]
