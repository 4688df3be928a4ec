"""The server's side of a round: screening the updates, and stepping the global model."""

import copy
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.defenses.apply import Outcome, defend
from fl.defenses.base import Defense, Server
from fl.defenses.stages import run_broadcast
from fl.engine.clients import Clients
from fl.engine.data.batches import to_device
from fl.engine.data.federation import Federation
from fl.engine.privacy import Mechanism
from fl.engine.round import Round
from fl.engine.state import Model, State
from fl.engine.tally import tallied
from fl.models.network import Network
from fl.settings.schema import Settings
from fl.settings.server import ServerOptimizer
from fl.streams import stream


class FederatedServer:
    def __init__(
        self, settings: Settings, federation: Federation, network: Network, clients: Clients
    ) -> None:
        assert isinstance(settings.defense, Defense)
        self._settings, self._defense = settings, settings.defense
        self._federation, self._network, self._clients = federation, network, clients
        self._whole = settings.update_vector == "state_dict"
        self._privacy = Mechanism(settings, network) if settings.dp else None

    def server(self, round: Round, state: State) -> Server:
        """What the defense sees in this round."""
        if round.server is None:
            federation, device = self._federation, state.weights.device
            round.server = Server(
                round=round.number,
                clients=to_device(round.clients, device),
                sizes=to_device(federation.sizes[round.clients], device),
                weights=state.vector(self._whole),
                stats=state.stats,
                rng=stream(self._settings.seed, "defense", round.number),
                memory=state.defense_memory,
                notes=round.notes,
                network=self._network,
                auxiliary=federation.auxiliary,
                pool=federation.pool_batch,
                train=cache(partial(self._clients.train_server, round.number, state)),
                by_size=self._settings.weighting == "size",
            )
        return round.server

    def broadcast(self, round: Round, state: State) -> None:
        """Let the defense change the global parameters before anyone receives them."""
        if not self._defense.broadcasts:
            return
        rng = stream(self._settings.seed, "broadcast", round.number)
        before = replace(self.server(round, state), rng=rng)
        with tallied(before, state) as server:
            state.weights = run_broadcast(self._defense, server)[: len(state.weights)]
        round.server = None  # It showed the old parameters, and may have trained from them.
        self.server(round, state).remarks.extend(before.remarks)

    def screen(self, round: Round, state: State) -> Outcome:
        round.recalled.clear()
        truth = to_device(round.malicious, state.weights.device)
        with tallied(self.server(round, state), state) as server:
            return self._defend(self._defense, round.sent, server, truth)

    def rehearse(
        self,
        round: Round,
        state: State,
        sent: ClientUpdates,
        clients: np.ndarray,
        defense: Defense | None,
    ) -> Outcome:
        """Run a copy of a defense on rows that stand for these clients."""
        server, device = self.server(round, state), state.weights.device
        double = replace(
            server,
            clients=to_device(clients, device),
            sizes=to_device(self._federation.sizes[clients], device),
            rng=stream(self._settings.seed, "rehearsal", round.number),
            memory={} if defense else copy.deepcopy(server.memory),
            notes=[],
            remarks=[],
            recalled=round.recalled,
        )
        truth = to_device(np.isin(clients, self._federation.attackers), device)
        return self._defend(defense or self._defense, sent, double, truth)

    def _defend(
        self, defense: Defense, sent: ClientUpdates, server: Server, truth: Tensor
    ) -> Outcome:
        told = replace(server, malicious=truth if defense.omniscient else None)
        rows = self._privacy.clipped(sent.rows) if self._privacy else sent.rows
        return defend(defense, rows, sent.stats, told)

    def step(self, round: Round, state: State, outcome: Outcome) -> Model:
        """The next global model. Only the parameters go through the server's optimiser."""
        s, aggregate = self._settings, outcome.update.clone()  # A view would keep every row alive.
        if self._privacy:
            aggregate = self._privacy.noised(outcome, round.number, state)
        elif outcome.empty:
            state.aggregate = aggregate
            return state.model
        state.aggregate = aggregate
        sizes = len(state.weights), len(state.stats), len(state.counters)
        stats, counters = outcome.stats, state.counters
        if self._whole:
            aggregate, stats, counters = aggregate.split(sizes)
            stats, counters = state.stats + stats, (state.counters + counters).trunc()
        direction = _direction(s.server_optimizer, aggregate, state.server_memory)
        model = Model(state.weights + s.server_lr * direction, stats, counters)
        return self._privacy.valid(model, state.model) if self._privacy else model


def _direction(rule: ServerOptimizer, aggregate: Tensor, memory: dict[str, Tensor]) -> Tensor:
    if rule.name == "sgd":
        return aggregate
    m = rule.beta1 * memory.get("m", torch.zeros_like(aggregate))
    if rule.name == "momentum":
        memory["m"] = m + aggregate
        return memory["m"]
    memory["m"] = m + (1 - rule.beta1) * aggregate
    v, square = memory.get("v", torch.ones_like(m) * (rule.tau * rule.tau)), aggregate.square()
    change = square - v if rule.name == "adam" else square * (square - v).sign()
    memory["v"] = v + (1 - rule.beta2) * change
    return memory["m"] / (memory["v"].sqrt() + rule.tau)
