"""Runs the cell's attack: shows it what it may know, and checks and applies what it sends."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.defenses.apply import Outcome
from fl.defenses.base import Defense, Server
from fl.engine.attackers.defense_copy import DefenseCopy
from fl.engine.attackers.triggers import Triggers
from fl.engine.attackers.workshop import Workshops
from fl.engine.clients import Clients
from fl.engine.data.batches import to_device
from fl.engine.round import Round, RoundUpdates
from fl.engine.server import FederatedServer
from fl.engine.state import State
from fl.errors import InputError
from fl.models.network import Network
from fl.settings import registry
from fl.settings.schema import Settings
from fl.streams import stream

_HUGE = 1e30
"""The value that replaces an infinity. It destroys any model, yet a row's sum stays finite."""


class Attackers:
    """Calls the attack's hooks before and after local training."""

    def __init__(
        self,
        settings: Settings,
        network: Network,
        clients: Clients,
        server: FederatedServer,
        workshops: Workshops,
        triggers: Triggers,
    ) -> None:
        assert isinstance(settings.attack, Attack)
        self._settings, self._attack, self._network = settings, settings.attack, network
        self._clients, self._server = clients, server
        self._workshops, self._triggers = workshops, triggers
        self._federation = workshops.federation
        self._whole = settings.update_vector == "state_dict"

    def receive(self, round: Round, state: State) -> View:
        """Show the broadcast model to the attack, and return what it knows in this round."""
        s = self._settings
        view = View(
            round=round.number,
            n=len(round.clients),
            network=self._network,
            weights=state.vector(self._whole),
            stats=state.stats,
            rng=stream(s.seed, "attack", round.number),
            seed=s.seed,
            memory=state.attack_memory,
            notes=round.notes,
            server_lr=s.server_lr,
            aggregate=state.aggregate,
            workshop=self._workshops.open(round, state, "workshop"),
        )
        if s.attack_start <= round.number <= (s.attack_stop or round.number):
            self._attack.observe(view)
        self._triggers.learn(round, state, view)
        return view

    def rewrite(
        self, updates: RoundUpdates, round: Round, state: State, view: View, server_view: Server
    ) -> RoundUpdates:
        """Return the round's updates with the attackers' rows replaced by the attack.

        The attack sees only what the `knowledge` setting allows. To save memory, the `updates`
        that were passed in are released, and must not be used again.
        """
        if not round.malicious.any() or type(self._attack).rewrite is Attack.rewrite:
            return updates
        sees_benign = self._settings.knowledge != "own"
        sent, malicious = updates.release(), round.malicious
        clients = owners = round.clients
        known = ~malicious if sees_benign else malicious
        if not sees_benign and self._attack.searches:
            sent, clients, owners = self._with_simulated_clients(sent, round, state)
            known = np.arange(len(clients)) >= len(malicious)
        elif not sees_benign and self._attack.reads_updates():
            sent, clients = self._with_absent_attackers(sent, round, state)
            known, owners = np.append(known, np.ones(len(clients) - len(known), bool)), clients
        # The server drops an update that is not finite, so the attackers leave it out too.
        finite = (sent.rows.sum(1) + sent.stats.sum(1)).isfinite().cpu().numpy()
        seen, attackers = np.flatnonzero(finite & known), np.flatnonzero(malicious)
        first, k, device = np.concatenate([seen, attackers]), len(seen), sent.rows.device
        order = np.concatenate([first, np.setdiff1d(range(len(malicious)), first)])
        # With the known rows first and the attackers' next, each group is a slice and not a copy.
        sent = sent.take(to_device(order, device))
        origin = self._origin(updates, round, state)
        counters = state.counters if self._whole else None
        draft = _Draft(self._attack, sent.take(slice(len(first))), k, view, origin, counters)
        # The defense's parameters suit the real round's size, so a query uses no more rows.
        tried = slice(max(0, len(first) - max(len(malicious), 2 * len(attackers))), None)
        ids = clients[first]
        if not sees_benign and not self._attack.searches:  # An attacker is among both groups.
            ids = np.append(np.arange(k) + self._settings.clients, ids[k:])
        parties = self._server, self._clients, self._federation
        copy = DefenseCopy(*parties, state, server_view, ids[tried], owners[first][tried])
        ours = torch.arange(len(first), device=device)[tried] >= k

        def simulate(candidate: ClientUpdates, defense: Defense | None) -> tuple[Outcome, Tensor]:
            draft.write(candidate)
            return copy.query(draft.sent.take(tried), defense, ours), ours.clone()

        trained = UpdatesView(
            draft.own,
            draft.known,
            sees_benign,
            simulate,
            copy.server_update,
            to_device(clients[seen], device),
            copy.references,
        )
        crafted = self._attack.rewrite(trained, draft.view)
        hostile = updates.hostile.clone()
        changed = draft.finish(draft.own if crafted is None else crafted)
        hostile[to_device(attackers, device)] |= changed
        copy.follow(draft.sent.take(tried), ours)
        if crafted and self._attack.crafts:
            self._keep_buffers(round, state, draft.sent.take(slice(k, None)))
        # Restore the round's order. Under `knowledge: own` an attacker has a known row and a later
        # one of its own, and sends the later one.
        back = np.zeros(len(clients), np.int64)
        np.maximum.at(back, order, np.arange(len(order)))
        sent = sent.take(to_device(back[: len(malicious)], device))
        return RoundUpdates(sent, hostile, updates.start_buffers)

    def _with_absent_attackers(
        self, sent: ClientUpdates, round: Round, state: State
    ) -> tuple[ClientUpdates, np.ndarray]:
        """Append honest updates of the attackers outside the round. Also return each row's id."""
        absent = np.setdiff1d(self._federation.attackers, round.clients)
        if len(absent):
            theirs = self._clients.train_absent(absent.tolist(), round.number, state)
            sent = ClientUpdates(*map(torch.cat, zip(sent, theirs, strict=True)))
        return sent, np.concatenate([round.clients, absent])

    def _with_simulated_clients(
        self, sent: ClientUpdates, round: Round, state: State
    ) -> tuple[ClientUpdates, np.ndarray, np.ndarray]:
        """Append a simulated update for each honest client of the round.

        Also return each row's id, and the client whose data it comes from. The attackers take
        turns to lend their data, and the ids are ones that no real client has.
        """
        count = int((~round.malicious).sum())
        owners = np.resize(self._federation.attackers, count)
        if count:
            simulated = self._clients.train_simulated(owners, round.number, state)
            sent = ClientUpdates(*map(torch.cat, zip(sent, simulated, strict=True)))
        ids = self._settings.clients + np.arange(count)
        return sent, np.append(round.clients, ids), np.append(round.clients, owners)

    def _origin(self, updates: RoundUpdates, round: Round, state: State) -> Tensor | None:
        """Return the model that the attackers measure from, as an offset from the server's.

        It is None where the two are the same. Under `client_buffers: own`, attackers never receive
        the server's buffers, so an attack that crafts updates uses those of the first attacker.
        """
        if not (self._whole and self._attack.crafts and self._settings.client_buffers == "own"):
            return None
        first = updates.start_buffers[int(round.malicious.argmax())]
        return torch.cat([torch.zeros_like(state.weights), first - state.buffers])

    def _keep_buffers(self, round: Round, state: State, sent: ClientUpdates) -> None:
        """An attacker loads the model that it crafted, so it keeps that model's buffers."""
        if self._whole:
            buffers = sent.rows[:, len(state.weights) :] + state.buffers
        else:
            buffers = torch.cat([sent.stats, state.counters.expand(len(sent.stats), -1)], 1)
        self._clients.keep_buffers(state, round.clients[round.malicious].tolist(), buffers)


def _kept_finite(rows: Tensor) -> Tensor:
    """Replace the infinities in rows that have overflowed.

    The server would drop such a row, so a stronger attack would do less harm than a weaker one.
    """
    overflowed = rows.isinf().any(1, keepdim=True)  # NaNs in such a row come from inf * 0.
    return torch.where(overflowed, rows.nan_to_num(0.0).clamp_(-_HUGE, _HUGE), rows)


class _Draft:
    """The rows that an attack works on: k known updates, followed by the attackers' own.

    Each candidate overwrites the attackers' rows, so a query of the defense copies no other row.
    """

    def __init__(
        self,
        attack: Attack,
        sent: ClientUpdates,
        k: int,
        view: View,
        origin: Tensor | None,
        counters: Tensor | None,
    ) -> None:
        """Split the rows into the known ones and the attackers'.

        Args:
            attack: The attack, for error messages.
            sent: The known updates, followed by the attackers'.
            k: The number of known updates.
            view: What the attackers know of the round.
            origin: The offset from which the attack measures updates, if there is one.
            counters: The server's BatchNorm counters, if the rows end with counters.
        """
        self._attack, self._origin, self._counters = attack, origin, counters
        self.sent, self.known, self.view = sent, sent.take(slice(k)), view
        self._slots = own = sent.take(slice(k, None))
        if origin is not None:
            own, self.known = (
                ClientUpdates(part.rows - origin, part.stats) for part in (own, self.known)
            )
            self.view = replace(view, weights=view.weights + origin)
        self.own, self._honest = (
            ClientUpdates(own.rows.clone(), own.stats.clone()) for _ in range(2)
        )
        self._versions = self._borrowed_versions()

    def write(self, candidate: ClientUpdates) -> ClientUpdates:
        """Write a candidate into the attackers' rows, and return it with a row for each."""
        if self._versions != self._borrowed_versions():
            raise self._fault("wrote into others' updates or the global model. Use a .clone()")
        candidate = self._checked(candidate)
        rows, stats = self._slots
        rows.copy_(candidate.rows if self._origin is None else candidate.rows + self._origin)
        stats.copy_(candidate.stats)
        if self._counters is not None:  # A state dict holds them as integers.
            last = rows[:, rows.shape[1] - len(self._counters) :]
            last.add_(self._counters).trunc_().sub_(self._counters)
        self._versions = self._borrowed_versions()
        return candidate

    def finish(self, crafted: ClientUpdates) -> Tensor:
        """Write the final rows. Return a mask of the attackers whose update has changed."""
        rows, stats = self.write(ClientUpdates(*map(_kept_finite, self._checked(crafted))))
        return (rows != self._honest.rows).any(1) | (stats != self._honest.stats).any(1)

    def _borrowed_versions(self) -> list[int]:
        """Return PyTorch's counts of in-place changes to the tensors that the attack borrows."""
        return [tensor._version for tensor in (*self.sent, self.view.weights, self.view.stats)]

    def _checked(self, crafted: ClientUpdates) -> ClientUpdates:
        own = self._honest
        (m, d), s = own.rows.shape, own.stats.shape[1]
        parts = crafted if isinstance(crafted, tuple) else ()
        if self._counters is not None and len(parts) == 2:
            parts = ClientUpdates(parts[0], own.stats)  # The rows hold the statistics.
        if len(parts) == 2 and all(
            isinstance(part, Tensor) and part.shape in ((size,), (1, size), (m, size))
            for part, size in zip(parts, (d, s), strict=True)
        ):
            return ClientUpdates(*(a.to(b).expand_as(b) for a, b in zip(parts, own, strict=True)))
        shapes = f"({m}, {d}) and ({m}, {s})"
        raise self._fault(f"must send (rows, stats) of shapes {shapes}, or one row of each for all")

    def _fault(self, problem: str) -> InputError:
        plugin = registry.lookup("attack", self._attack.name).plugin
        home = f" of plugin {plugin}" if plugin else ""
        return InputError(f"The attack '{self._attack.name}'{home} {problem}.")
