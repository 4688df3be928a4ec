"""The same cell with no attack. A learned trigger's success on it is that of a mere patch."""

import copy

import torch

from fl.engine.clients import Clients
from fl.engine.round import Draws, Round
from fl.engine.server import FederatedServer
from fl.engine.state import State

_LASTING = (
    *("weights", "stats", "counters", "diverged", "aggregate"),
    *("defense_memory", "client_memory", "server_memory"),
)


class ControlRun:
    def __init__(
        self, wanted: bool, draws: Draws, clients: Clients, coordinator: FederatedServer
    ) -> None:
        self._wanted = wanted
        self._draws, self._clients, self._coordinator = draws, clients, coordinator

    def advance(self, attacked: Round, original: State) -> None:
        """Play the round with honest clients. Until one attacks, the original is its own twin."""
        if self._wanted and not original.twin and attacked.malicious.any():
            original.twin = copy.deepcopy({key: getattr(original, key) for key in _LASTING})
        if not original.twin or original.twin["diverged"]:
            return
        state, round = State(**original.twin), self._draws.unattacked(attacked.number)
        self._coordinator.broadcast(round, state)
        self._clients.train(round, state, None)
        model = self._coordinator.step(round, state, self._coordinator.screen(round, state))
        state.diverged = not torch.cat(model).isfinite().all()
        if not state.diverged:
            state.model = model
        original.twin = {key: getattr(state, key) for key in _LASTING}
