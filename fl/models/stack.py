"""k versions of a model as one model, k times as wide.

Activations are (batch, k * channels, height, width), so a convolution becomes a grouped one and
BatchNorm over the wide channels is each client's own. Layers without parameters need no change.
A model opts in with `stackable = True`, which promises that its forward pass never mixes channels
or features outside Conv2d and Linear.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from fl.errors import InputError
from fl.models import grouped
from fl.models.architectures import Block, Norm, Plain, ResNet
from fl.models.fast_paths import FastPath
from fl.models.probe import HARDWARE_ERRORS, Layout, in_mode, is_running_statistic


@dataclass
class _CallState:
    """What the stacked layers share in one call. Each tensor has a first axis of k clients."""

    kernels: FastPath
    tensors: dict[str, Tensor] = field(default_factory=dict)
    embedding: Tensor | None = None


class _Layer(nn.Module):
    def __init__(self, name: str, call: _CallState) -> None:
        super().__init__()
        self.name, self.call = name, call

    def tensor(self, kind: str) -> Tensor:
        return self.call.tensors[f"{self.name}.{kind}"]


class _Conv(_Layer):
    def __init__(self, name: str, call: _CallState, layer: nn.Conv2d) -> None:
        super().__init__(name, call)
        self.stride, self.padding = (
            sides[0] if sides[0] == sides[1] else sides for sides in (layer.stride, layer.padding)
        )
        self.biased, self.folded = layer.bias is not None, False

    def arguments(self, x: Tensor) -> dict[str, Any]:
        bias = self.tensor("bias").to(x.dtype).flatten() if self.biased else None
        tensors = {"x": x, "weight": self.tensor("weight"), "bias": bias}
        return {**tensors, "stride": self.stride, "padding": self.padding}

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return grouped.convolve(self.call.kernels, **self.arguments(x))
        return x if self.folded else grouped.infer(self.call.kernels, **self.arguments(x))


class _Norm(_Layer):
    def __init__(self, name: str, call: _CallState, layer: nn.BatchNorm2d) -> None:
        super().__init__(name, call)
        self.momentum, self.eps = layer.momentum or 0.0, layer.eps
        self.relu = isinstance(layer, Norm) and layer.relu
        self.convolution: Callable[[Tensor], dict[str, Any]] | None = None
        """Gives the arguments of the preceding convolution. In eval mode this layer runs both."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        weight, bias = self.tensor("weight"), self.tensor("bias")
        running = {"mean": self.tensor("running_mean"), "variance": self.tensor("running_var")}
        path, options = self.call.kernels, {"eps": self.eps, "relu": self.relu}
        if self.convolution and not self.training:
            norm = {"shortcut": shortcut, "scale": weight, "shift": bias, **running}
            return grouped.infer(path, **self.convolution(x), **norm, **options)
        norm = {"shortcut": shortcut, "weight": weight, "bias": bias, **running}
        momentum = self.momentum if self.training else None
        return grouped.normalize(path, x=x, **norm, momentum=momentum, **options)


def _pair_for_folding(module: nn.Module) -> None:
    """Find each convolution whose output is known to go only to the BatchNorm after it."""
    for parent in module.modules():
        if type(parent).forward in (nn.Sequential.forward, Block.forward, ResNet.forward):
            for first, second in pairwise(parent._modules.values()):
                if isinstance(first, _Conv) and isinstance(second, _Norm):
                    first.folded, second.convolution = True, first.arguments


class _Linear(_Layer):
    def __init__(self, name: str, call: _CallState, layer: nn.Linear) -> None:
        super().__init__(name, call)
        self.biased = layer.bias is not None

    def forward(self, x: Tensor) -> Tensor:
        weight = self.tensor("weight").to(x.dtype)
        self.call.embedding = x.unflatten(1, (len(weight), -1)).transpose(0, 1)
        out = self.call.embedding @ weight.mT
        if self.biased:
            out = out + self.tensor("bias").to(x.dtype)[:, None]
        return out.transpose(0, 1).flatten(1)


class _Average(nn.Module):
    """Global average pooling whose gradient stays channels-last."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).mean((1, 2))[:, :, None, None]


class Stack:
    def __init__(self, module: nn.Module, layout: Layout, kernels: FastPath | None = None) -> None:
        """`kernels` says whether the GPU kernels in `kernels/` may be used."""
        self._call = _CallState(kernels or FastPath())
        self._parameters = layout.parameters
        self._stats = {name: shape.numel() for name, shape in layout.statistics.items()}
        self._module = copy.deepcopy(module)
        for name, layer in list(self._module.named_modules()):
            if stacked := self._stacked(name, layer):
                self._module.set_submodule(name, stacked)
        _pair_for_folding(self._module)
        self._module.train()  # The new layers and the old must be in one mode.
        self._flattens = isinstance(module, Plain) and isinstance(module[0], nn.Flatten)

    def _stacked(self, name: str, layer: nn.Module) -> nn.Module | None:
        match layer:
            case nn.Conv2d(groups=1, dilation=(1, 1), padding_mode="zeros"):
                return _Conv(name, self._call, layer)
            case nn.BatchNorm2d(affine=True, track_running_stats=True, momentum=float()):
                return _Norm(name, self._call, layer)
            case nn.Linear():
                return _Linear(name, self._call, layer)
            case nn.AdaptiveAvgPool2d(output_size=1):
                return _Average()
        if list(layer.parameters(recurse=False)):
            raise InputError(f"its layer '{name}' is a {layer}")
        return None

    def __call__(
        self, weights: Tensor, stats: Tensor, x: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Logits (k, B, K) and embeddings (k, B, E) of k models, each on its own batch.

        `weights` is (k, d) and `x` is (k, B, ...), whose type sets the arithmetic. In training,
        the running statistics `stats` (k, s) move in place.
        """
        k = len(weights)
        pieces = weights.split([shape.numel() for shape in self._parameters.values()], dim=1)
        tensors = {
            name: piece.view(k, *shape)
            for (name, shape), piece in zip(self._parameters.items(), pieces, strict=True)
        }
        if self._stats:
            tensors.update(zip(self._stats, stats.split([*self._stats.values()], 1), strict=True))
        if x.dim() == 5 and not self._flattens:
            wide = x.permute(1, 3, 4, 0, 2).contiguous().flatten(3).movedim(-1, 1)
        else:
            wide = x.transpose(0, 1).flatten(1)
        if self._module.training != training:
            self._module.train(training)
        self._call.tensors = tensors
        logits = self._module(wide).unflatten(1, (k, -1)).transpose(0, 1)
        embeddings = self._call.embedding
        assert embeddings is not None
        self._call.tensors, self._call.embedding = {}, None
        return logits, embeddings


@torch.no_grad()
def why_not_stackable(module: nn.Module, layout: Layout, x: Tensor) -> str | None:
    """Return why the model cannot be stacked, or None if it can.

    A user's model that sets `stackable = True` is run on the batch `x`, both stacked and alone, and
    the outputs must agree.
    """
    if not getattr(module, "stackable", False):
        return "it does not set stackable = True"
    names = [name for name, _ in module.named_parameters(remove_duplicate=False)]
    if names != list(layout.parameters):
        return "it has frozen or tied parameters"
    if not all(map(is_running_statistic, layout.statistics)):
        return "it has buffers that learn, other than BatchNorm's"
    if type(module).__module__.startswith("fl.models."):
        return None
    tensors = [*module.parameters(), *map(module.get_buffer, layout.statistics)]
    twice = torch.cat([tensor.reshape(-1) for tensor in tensors]).repeat(2, 1)
    size = sum(shape.numel() for shape in layout.parameters.values())
    batches = torch.stack([x, 1 - x])
    try:
        stacked, _ = Stack(module, layout)(twice[:, :size], twice[:, size:], batches, False)
        with in_mode(module, training=False):
            alone = torch.stack([module(batch) for batch in batches])
        same = torch.allclose(stacked, alone, rtol=1e-3, atol=1e-4)
    except HARDWARE_ERRORS:
        raise
    except Exception as error:  # Whatever the model's own code raises on a wider input.
        return str(error).splitlines()[0].rstrip(".")
    return None if same else "its forward pass mixes channels outside Conv2d and Linear"
