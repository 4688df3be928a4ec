"""The clients' side of a round: from the broadcast model to the updates that they send."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import Attack, ClientUpdates, View
from fl.defenses.numerics import finite_rows
from fl.engine.data.batches import Schedule, gather, schedule, to_device
from fl.engine.data.federation import Federation
from fl.engine.hardware import Choice
from fl.engine.memory import ClientMemory
from fl.engine.round import Round
from fl.engine.state import State
from fl.errors import InputError
from fl.models.fast_paths import FastPaths
from fl.models.network import Network
from fl.models.training.local import Engine, LocalTraining
from fl.models.training.looped import Looped
from fl.models.training.objectives import Objective, StackObjective
from fl.models.training.optimizers import Optimizer
from fl.models.training.stacked import Stacked
from fl.settings.schema import Settings
from fl.settings.values import power
from fl.streams import stream

_RECORDED_SIZES = 4
"""A GPU compiles and records each size of stack, so the attackers' is padded to a multiple."""


class Clients:
    def __init__(
        self,
        settings: Settings,
        federation: Federation,
        network: Network,
        choice: Choice,
        paths: FastPaths,
    ) -> None:
        s = self._settings = settings
        assert isinstance(s.attack, Attack)
        self._attack, self._federation, self._device = s.attack, federation, choice.device
        self._optimizer = Optimizer(s.optimizer, s.momentum, s.weight_decay, s.proximal)
        self.looped = Looped(network, choice.precision == "bf16", choice.cpu_kernel)
        self.engine: Engine = self.looped
        if choice.engine == "stacked":
            examples = choice.chunk * s.batch_size
            self.engine = Stacked(network, examples, choice.dtype, paths)
        # A GPU's stack keeps its shape, so there an idle client costs as much as one that trains.
        self._keeps_shape = choice.engine == "stacked" and choice.device.type != "cpu"
        discarded = not s.attack.reads_own and s.knowledge == "benign" and not s.worker_momentum
        self._attackers_may_rest = discarded and not self._keeps_shape
        self._multiple = _RECORDED_SIZES if self._keeps_shape and not network.pretrained else 1
        self._rises = network.counters().new_tensor([*network.layout.counters.values()])

    def train(self, round: Round, state: State, view: View | None) -> None:
        """Fill in the round's `buffers`, `sent` and `hostile`. Only attackers need the view."""
        s, clients = self._settings, round.clients.tolist()
        poisoned = round.malicious & np.isin(round.clients, self._federation.tainted)
        round.hostile = to_device(poisoned, self._device)
        round.buffers = self._start_buffers(state, clients)
        rows, stats = self._train_groups(round, state, view)
        if self._attack.trains_honestly:
            round.hostile.zero_()
        if s.worker_momentum:
            momentum = ClientMemory(state, "momentum", torch.zeros_like(state.weights))
            momentum.smooth(clients, rows, s.worker_momentum)
        round.sent = self._send(
            state, clients, round.schedules, round.buffers, ClientUpdates(rows, stats)
        )

    def train_server(self, number: int, state: State, size: int) -> Tensor:
        """The update of a client that holds the first `size` examples of the server's pool."""
        s, client = self._settings, -size  # No real client has this id.
        rng = stream(s.seed, "server batches", number)
        schedules = [schedule([self._federation.pool[:size]], rng, s)]
        buffers = self._start_buffers(state, [client])
        trained = ClientUpdates(*self.engine.train(self._task(number, state, schedules, buffers)))
        return self._send(state, [client], schedules, buffers, trained).rows[0]

    def train_absent_attackers(
        self, round: Round, state: State
    ) -> tuple[np.ndarray, ClientUpdates]:
        """Those outside the round, and what they would send if honest. They keep nothing of it."""
        s, federation = self._settings, self._federation
        absent = np.setdiff1d(federation.attackers, round.clients)
        clients = absent.tolist()
        if not clients:
            return absent, round.sent.take(slice(0))
        rngs = (stream(s.seed, "batches", round.number, client) for client in clients)
        schedules = [
            schedule([federation.own[c]], rng, s) for c, rng in zip(clients, rngs, strict=True)
        ]
        buffers = self._start_buffers(state, clients)
        size = len(federation.attackers) if self._keeps_shape else 0
        trained = self.engine.train(self._task(round.number, state, schedules, buffers, size))
        rows, stats = (part[: len(clients)] for part in trained)
        return absent, self._send(state, [], schedules, buffers, ClientUpdates(rows, stats))

    def rate(self, number: int) -> float:
        return self._settings.lr * power(self._settings.lr_decay, number - 1)

    def keep_buffers(self, state: State, clients: list[int], buffers: Tensor) -> None:
        if self._settings.client_buffers == "own" and clients:
            self._own_buffers(state).write(clients, buffers)

    def _own_buffers(self, state: State) -> ClientMemory:
        first = state.client_memory.setdefault("first buffers", state.buffers)
        return ClientMemory(state, "buffers", first)

    def _start_buffers(self, state: State, clients: list[int]) -> Tensor:
        if self._settings.client_buffers == "own" and clients:
            return self._own_buffers(state).read(clients)
        return state.buffers.expand(len(clients), -1)

    def _send(
        self,
        state: State,
        clients: list[int],
        schedules: list[Schedule],
        start: Tensor,
        own: ClientUpdates,
    ) -> ClientUpdates:
        """Let the clients keep their new buffers, and give their updates the form that is sent."""
        s = self._settings
        if (s.client_buffers, s.update_vector) == ("global", "parameters"):
            return own
        steps = to_device(np.array([len(one.index) for one in schedules], np.int64), self._device)
        counters = start[:, len(state.stats) :] + steps[:, None] * self._rises
        buffers = torch.cat([own.stats, counters], 1)
        self.keep_buffers(state, clients, buffers)
        if s.update_vector == "parameters":
            return own
        return ClientUpdates(torch.cat([own.rows, buffers - state.buffers], 1), own.stats[:, :0])

    def _train_groups(self, round: Round, state: State, view: View | None) -> tuple[Tensor, Tensor]:
        """Attackers are a group apart if they train otherwise, or may not need to train."""
        n, width = len(round.schedules), self._settings.batch_size
        attackers = np.flatnonzero(round.malicious).tolist()
        made = self._attack.local_updates(view) if attackers and view else None
        objective = relabel = None
        if attackers and view and made is None:
            objective, relabel = self._attack.objective(view), self._attack.relabeller(view)
        wider = any(one.index.shape[1] != width for one in round.schedules)
        apart = (
            attackers if made is not None or objective or wider or self._attackers_may_rest else []
        )

        if len(apart) == n:
            rows, stats = state.weights.new_zeros(n, len(state.weights)), state.stats.repeat(n, 1)
        elif apart and not self._keeps_shape:
            rows, stats = state.weights.new_zeros(n, len(state.weights)), state.stats.repeat(n, 1)
            others = [position for position in range(n) if position not in apart]
            rows[others], stats[others] = self._train_apart(round, state, others, None, None)
        else:
            # Those who train apart or have dropped out stand idle, so the stack keeps its shape.
            most = [one.idle(width) if i in apart else one for i, one in enumerate(round.schedules)]
            task = self._task(round.number, state, most, round.buffers, self._settings.per_round)
            if relabel and not apart:
                round.hostile[attackers] |= _relabel(task, attackers, relabel)
            rows, stats = (part[:n] for part in self.engine.train(task))
        if made is not None:
            rows[apart], stats[apart] = self._joined(made, rows[apart].shape)
            round.hostile[apart] = True
            return rows, stats
        if apart and self._attackers_may_rest:
            finite = (finite_rows(rows) & finite_rows(stats)).cpu().numpy()
            apart = [] if finite[~round.malicious].sum() >= 2 else apart
        if apart:
            rows[apart], stats[apart] = self._train_apart(round, state, apart, objective, relabel)
        return rows, stats

    def _joined(self, models: Sequence[ClientUpdates], shape: torch.Size) -> tuple[Tensor, Tensor]:
        if [model.rows.shape for model in models] != [(1, shape[1])] * shape[0]:
            raise InputError(
                f"local_updates of the attack '{self._attack.name}' must give a model from "
                f"view.workshop.train for each of the round's {shape[0]} attackers."
            )
        rows, stats = (torch.cat(parts).detach() for parts in zip(*models, strict=True))
        return rows, stats

    def _train_apart(
        self,
        round: Round,
        state: State,
        group: list[int],
        objective: Objective | StackObjective | None,
        relabel: Callable[[Tensor], Tensor] | None,
    ) -> list[Tensor]:
        m, engine = len(group), self.engine
        if isinstance(objective, Objective):
            objective, engine = objective.for_one(), self.looped
        schedules = [round.schedules[position] for position in group]
        size = self._multiple * math.ceil(m / self._multiple)
        task = self._task(round.number, state, schedules, round.buffers[group], size)
        if relabel:
            round.hostile[group] |= _relabel(task, list(range(m)), relabel)
        if objective and (objective.loss or objective.project):
            round.hostile[group] = True
            task = replace(task, objective=objective)
        return [part[:m] for part in engine.train(task)]

    def _task(
        self, number: int, state: State, schedules: list[Schedule], buffers: Tensor, size: int = 0
    ) -> LocalTraining:
        """The group's training, filled up to `size` with idle clients."""
        bank, spare = self._federation.bank, max(0, size - len(schedules))
        schedules = schedules + [schedules[0].idle(schedules[0].index.shape[1])] * spare
        return LocalTraining(
            weights=state.weights,
            stats=torch.cat([buffers[:, : len(state.stats)], state.stats.expand(spare, -1)]),
            lr=self.rate(number),
            batches=gather(schedules, bank),
            steps=[len(one.index) for one in schedules],
            seeds=[one.seed for one in schedules],
            inputs=bank.inputs,
            optimizer=self._optimizer,
        )


def _relabel(
    task: LocalTraining, clients: list[int], relabel: Callable[[Tensor], Tensor]
) -> Tensor:
    """Give these clients new labels. Returns whether any of each one's has changed."""
    examples, old, crops = (part if part is None else part[:, clients] for part in task.batches)
    assert examples is not None and old is not None
    labels = relabel(task.inputs(examples, crops).flatten(0, 2)).view_as(old)
    task.batches.labels[:, clients] = labels
    return (labels != old).any(2).any(0)
