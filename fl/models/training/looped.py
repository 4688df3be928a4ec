"""The engine that trains one client at a time, on one reused model. It takes any nn.Module."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fl.errors import InputError
from fl.models.architectures import Norm
from fl.models.network import Network, flatten
from fl.models.precision import bf16_products
from fl.models.probe import slot_of
from fl.models.training.local import LocalTraining, take_step
from fl.settings.values import in_float32
from fl.streams import seed_torch


class Looped:
    def __init__(self, network: Network, bf16: bool = False, cpu_kernel: bool = False) -> None:
        self._network, self._bf16 = network, bf16
        self._fusable = [m for m in network.module.modules() if cpu_kernel and isinstance(m, Norm)]
        self._unshared = {
            name: (*slot_of(network.module, name), buffer.clone())
            for name, buffer in network.module.named_buffers()
            if name not in network.layout.statistics
        }
        """Buffers that are not federated, so no client may pass them on to the next."""
        stored = network.module.state_dict().keys()
        self._constants = (self._unshared.keys() & stored) - network.layout.counters.keys()
        """The stored buffers that did not change in the probe's training step."""

    def train(self, task: LocalTraining) -> tuple[Tensor, Tensor]:
        network, device = self._network, task.weights.device
        rows, stats = task.weights.new_zeros(len(task.steps), len(task.weights)), task.stats.clone()
        counts = torch.arange(max(task.steps) + 1, dtype=torch.float64, device=device)
        network.module.train()
        for client, steps in enumerate(task.steps):
            if not steps:
                continue
            seed_torch(task.seeds[client], device)
            network.load(task.weights, stats[client])
            model = _OneModel(network, task, self._bf16)
            # The kernel has no second derivative, which a loss of one's own may take.
            with _fused([] if task.objective.loss else self._fusable):
                for step in range(steps):
                    batch = task.batches.at(step, slice(client, client + 1))
                    take_step(task, model, batch, counts[step], counts[steps])
            with torch.no_grad():
                torch._foreach_copy_(network.unflatten(rows[client]), network.parameters)
                self._reset_unshared()
            rows[client] -= task.weights
            stats[client] = network.stats()
        return rows, stats

    def _reset_unshared(self) -> None:
        for name, (layer, key, initial) in self._unshared.items():
            if name in self._constants and not getattr(layer, key).equal(initial):
                raise InputError(
                    f"The buffer '{name}' changed in training but not in a first step, so the "
                    "clients' values would be lost. Write to it in every step."
                )
            setattr(layer, key, initial.clone())

    @torch.no_grad()
    def predict(self, weights: Tensor, stats: Tensor, x: Tensor) -> Tensor:
        self._network.load(weights, stats)
        self._network.module.eval()
        with _fused(self._fusable):
            return _forward(self._network, x, self._bf16, embed=False)[0]


class _OneModel:
    """Presents the network's module to `take_step` as the models of k = 1 clients."""

    def __init__(self, network: Network, task: LocalTraining, bf16: bool) -> None:
        self._network, self._task, self._bf16 = network, task, bf16
        self.parameters = network.parameters
        self.starts = network.unflatten(task.weights)
        self.moments = [task.optimizer.moments(parameter) for parameter in self.parameters]

    def forward(self, x: Tensor, embed: bool) -> tuple[Tensor, Tensor]:
        embed = embed and self._network.embedding_layer is not None
        logits, *embeddings = _forward(self._network, x[0], self._bf16, embed)
        return logits[None], (embeddings[0] if embed else logits[:, :0])[None]

    def updates(self) -> Tensor:
        return (flatten(self.parameters) - self._task.weights)[None]

    def descend(self, directions: dict[int, Tensor]) -> None:
        moving = [self.parameters[place] for place in directions]
        torch._foreach_add_(moving, list(directions.values()), alpha=-in_float32(self._task.lr))

    def move_to(self, updates: Tensor) -> None:
        self._network.load(self._task.weights + updates[0], self._network.stats())


@contextmanager
def _fused(layers: list[Norm]) -> Iterator[None]:
    """Use the CPU kernel only inside the block. Attacks and defenses get PyTorch's layers."""
    for layer in layers:
        layer.cpu_kernel = True
    try:
        yield
    finally:
        for layer in layers:
            layer.cpu_kernel = False


def _forward(network: Network, x: Tensor, bf16: bool, embed: bool) -> list[Tensor]:
    # Inside a caller's autocast, the cache would go on serving the first step's weights.
    autocast = torch.autocast(x.device.type, torch.bfloat16, bf16, cache_enabled=False)
    with autocast, bf16_products(x.device, bf16):
        outputs = network.forward(x, embed)
    return [output.to(network.parameters[0].dtype) for output in outputs]
