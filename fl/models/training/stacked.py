"""The engine that trains many clients as one batched model.

A step has static shapes and never waits for the device, so a GPU replays it as one graph.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fl.models.dropout import ClientDropout, as_keys, uses_generator
from fl.models.fast_paths import FastPath, FastPaths, require_close
from fl.models.network import Network, sample_inputs
from fl.models.precision import bf16_products
from fl.models.pretrained.shared_pass import SharedPass
from fl.models.probe import in_mode
from fl.models.stack import Stack
from fl.models.training.graphs import Recorder, without_syncs
from fl.models.training.local import Batch, LocalTraining, take_step
from fl.settings.values import in_float32
from fl.streams import seed_torch

_TRIAL_STEPS = 2
_REPLAY_TOLERANCE = 1e-2
"""A replay may differ from eager steps by this share, since some layers sum in no fixed order."""


class StackedModel:
    """A network's forward pass for k clients, at the training precision."""

    def __init__(
        self, network: Network, dtype: torch.dtype = torch.float32, kernels: FastPath | None = None
    ) -> None:
        self._dtype = None if network.pretrained else dtype
        self._bf16 = dtype == torch.bfloat16
        self._axis = 0 if network.pretrained else 1
        self._forward: Callable[..., tuple[Tensor, Tensor]] = (
            SharedPass(network.pretrained, network.layout, self._bf16)
            if network.pretrained
            else Stack(network.module, network.layout, kernels)
        )

    def __call__(
        self, weights: Tensor, stats: Tensor, x: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        """As `Stack.__call__`."""
        with bf16_products(x.device, self._bf16):
            return self._forward(weights, stats, x.to(self._dtype or x.dtype), training)

    def dropout(self, keys: Tensor, step: Tensor) -> ClientDropout:
        return ClientDropout(keys, step, self._axis)


def randomness(network: Network) -> tuple[bool, bool]:
    """Return whether training draws random numbers, and whether it does so outside dropout."""
    assert network.input_shape is not None
    model, k = StackedModel(network), 3
    weights, stats = (vector.repeat(k, 1) for vector in (network.weights(), network.stats()))
    x = sample_inputs(network.module, network.input_shape, 2 * k).unflatten(0, (k, 2))
    forward, keys = partial(model, weights, stats, x, True), as_keys(range(k)).to(x.device)
    with in_mode(network.module, training=True):
        if not uses_generator(x.device, forward):
            return False, False
        with model.dropout(keys, keys[0]):
            return True, uses_generator(x.device, forward)


class Stacked:
    def __init__(
        self,
        network: Network,
        examples: int,
        dtype: torch.dtype = torch.float32,
        paths: FastPaths | None = None,
    ) -> None:
        """`examples` is the largest number of examples in one step, over all stacked clients."""
        self._paths = paths or FastPaths.of()
        self._model = StackedModel(network, dtype, self._paths.kernels)
        device = network.parameters[0].device
        # A GPU's chunk follows its free memory, so no draw may depend on who is stacked together.
        self._has_dropout, alone = randomness(network) if device.type == "cuda" else (False, False)
        self._examples = 1 if alone else examples
        self._recorded: dict[tuple[object, ...], _Slots] = {}
        self._recorder = Recorder(device) if self._paths.graph.on else None
        self.chunk = 0
        """The most clients that have been stacked at once."""

    def train(self, task: LocalTraining) -> tuple[Tensor, Tensor]:
        _, n, width = task.batches.examples.shape
        rows, stats = task.weights.new_empty(n, len(task.weights)), task.stats.clone()
        k = math.ceil(n / math.ceil(n / max(1, self._examples // width)))
        self.chunk = max(self.chunk, k)
        slots = self._slots_for(task, k)
        steps = torch.tensor(task.steps).to(rows.device, non_blocking=True)
        for first in range(0, n, k):
            # The last chunk overlaps the one before it, so that all have one shape.
            clients = slice(min(first, n - k), min(first + k, n))
            slots.start(task, clients, steps[clients])
            for step in range(max(task.steps[clients])):
                slots.run(task.batches.at(step, clients), step)
            torch.sub(slots.weights, task.weights, out=rows[clients])
            stats[clients] = slots.stats
        return rows, stats

    def _slots_for(self, task: LocalTraining, k: int) -> "_Slots":
        paths, objective = self._paths, task.objective
        shape = k, task.batches.examples.shape[2], bool(objective.loss or objective.project)
        slots = self._recorded.get((*shape, paths.kernels.on))
        if slots and paths.graph.on and _captured(slots.task) == _captured(task):
            return slots
        slots = _Slots(self._model, task, k, self._has_dropout)
        if self._recorder and paths.graph.on:
            self._recorder.warm_up(slots.take_step)
            paths.graph.check(partial(slots.record, self._recorder, task))
            self._recorded[*shape, paths.kernels.on] = slots
        if not paths.graph.on:
            slots.graph, self._recorder, self._recorded = None, None, {}
        return slots

    @torch.no_grad()
    def predict(self, weights: Tensor, stats: Tensor, x: Tensor) -> Tensor:
        return self._model(weights[None], stats[None], x[None], False)[0][0].float()


def _captured(task: LocalTraining) -> tuple[object, ...]:
    """Return what a CUDA graph of this task has captured. If that changes, it needs a new graph."""
    objective = task.objective
    given = [(tensor.shape, tensor.dtype) for tensor in objective.given]
    return task.inputs, task.optimizer, objective.loss, objective.project, given


class _Slots:
    """The fixed tensors in which k clients train.

    A CUDA graph always reads and writes the same memory, so new values are copied into these.
    """

    def __init__(self, model: StackedModel, task: LocalTraining, k: int, drops: bool) -> None:
        self._model = model
        given = tuple(tensor.detach().clone() for tensor in task.objective.given)
        self.task = replace(task, objective=replace(task.objective, given=given))
        self.weights, self.stats = task.weights.repeat(k, 1), task.stats[:k].clone()
        self.parameters, self.starts = [self.weights], [task.weights.clone()]
        self.moments = [task.optimizer.moments(self.weights)]
        examples, labels, crops = task.batches.at(0, slice(k))
        self._batch = Batch(
            examples.clone(), labels.clone(), crops if crops is None else crops.clone()
        )
        self._lr = self.weights.new_zeros(())
        self._step = self.weights.new_zeros((), dtype=torch.float64)
        self._steps = self._step.new_zeros(k, 1)
        self._keys = self._step.new_zeros(k, dtype=torch.int32) if drops else None
        self.graph: torch.cuda.CUDAGraph | None = None

    @torch.no_grad()
    def start(self, task: LocalTraining, clients: slice, steps: Tensor) -> None:
        seed_torch(task.seeds[clients][0], self.weights.device)
        if self._keys is not None:
            self._keys.copy_(as_keys(task.seeds[clients]), non_blocking=True)
        self.weights.copy_(task.weights)
        self.starts[0].copy_(task.weights)
        self.stats.copy_(task.stats[clients])
        self._steps.copy_(steps[:, None])
        self._lr.fill_(in_float32(task.lr))
        for moment in self.moments[0]:
            moment.zero_()
        for slot, tensor in zip(self.task.objective.given, task.objective.given, strict=True):
            slot.copy_(tensor)

    def run(self, batch: Batch, step: int) -> None:
        for slot, tensor in zip(self._batch, batch, strict=True):
            if slot is not None and tensor is not None:
                slot.copy_(tensor)
        self._step.fill_(step)
        if self.graph:
            self.graph.replay()
        else:
            self.take_step()

    def record(self, recorder: Recorder, task: LocalTraining) -> None:
        """Record a step as a graph, and raise unless replaying it trains as eager steps do.

        The inputs are zeroed during the recording, so a graph that has captured their values fails
        the check.
        """
        with without_syncs():
            eager = self._trial(task)
        for slot in (self._lr, self._step, self._steps, self._batch.examples, self._batch.labels):
            slot.zero_()
        self.graph = recorder.record(self.take_step)
        for got, want in zip(self._trial(task), eager, strict=True):
            require_close(got, want, _REPLAY_TOLERANCE, "a replayed step")

    def _trial(self, task: LocalTraining) -> tuple[Tensor, Tensor]:
        """The updates and statistics after some steps in which no client is idle."""
        k = len(self.weights)
        self.start(task, slice(k), self._steps.new_full((k,), _TRIAL_STEPS))
        for step in range(_TRIAL_STEPS):
            self.run(task.batches.at(step % len(task.batches.examples), slice(k)), step)
        return self.weights - task.weights, self.stats.clone()

    def take_step(self) -> None:
        self.parameters = [self.weights.detach().requires_grad_()]
        take_step(self.task, self, self._batch, self._step, self._steps)

    @property
    def _finished(self) -> Tensor:
        """A (k, 1) mask of the clients that have taken all their steps and no longer change."""
        return self._step >= self._steps

    def forward(self, x: Tensor, embed: bool) -> tuple[Tensor, Tensor]:
        moved = self.stats.clone()
        with nullcontext() if self._keys is None else self._model.dropout(self._keys, self._step):
            logits, embeddings = self._model(self.parameters[0], moved, x, True)
        if moved.numel():
            torch.where(self._finished, self.stats, moved.detach(), out=self.stats)
        return logits.float(), embeddings.float() if embed else embeddings

    def updates(self) -> Tensor:
        return self.parameters[0] - self.starts[0]

    def descend(self, directions: dict[int, Tensor]) -> None:
        self.weights.addcmul_(directions[0].masked_fill_(self._finished, 0), self._lr, value=-1)

    def move_to(self, updates: Tensor) -> None:
        torch.where(self._finished, self.weights, self.starts[0] + updates, out=self.weights)
