"""Measuring updates against the directions in which training on real examples varies."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from fl.defenses.inspection import span_of
from fl.defenses.numerics import norms
from fl.lazy import torch

if TYPE_CHECKING:
    from fl.models.network import Network

_DAMPING = 0.1
_SMOOTHING = 0.1
"""The loss's label smoothing. Without it, a few misclassified examples give all gradients."""
_MOST_SAMPLES = 400
"""A convolution or a sequence has many positions in each example. This many are sampled."""


class _Moment(NamedTuple):
    """The matrix `M = I + C / (0.1 · mean eigenvalue of C)`, for a second moment C."""

    axes: torch.Tensor
    values: torch.Tensor
    """The eigenvalues of M along the columns of `axes`. In all other directions they are 1."""

    @classmethod
    def of(cls, samples: torch.Tensor) -> Self:
        # A GPU is slow at such small eigenproblems.
        wide = samples.cpu().double().nan_to_num(0, 0, 0)
        few = len(wide) < wide.shape[1]
        values, axes = torch.linalg.eigh(wide @ wide.T if few else wide.T @ wide)
        if few:
            axes = torch.nn.functional.normalize(wide.T @ axes, dim=0, eps=1e-300)
        values = values.clamp(min=0)
        floor = (_DAMPING * values.sum() / wide.shape[1]).clamp(min=1e-300)
        return cls(axes.to(samples), (1 + values / floor).to(samples))

    def times(self, vectors: torch.Tensor, power: float) -> torch.Tensor:
        """Multiply the last dimension by `M^power`."""
        return vectors + (vectors @ self.axes * (self.values**power - 1)) @ self.axes.T


class _Layer(NamedTuple):
    spans: list[slice]
    """Where its weight lies in an update, and its bias if it trains one."""
    inputs: _Moment
    gradients: _Moment


@dataclass(frozen=True)
class Whitening:
    """The inverse root of a model's Fisher matrix, in the Kronecker form of K-FAC.

    The update U of a linear layer or a plain convolution, with its bias as a last column, becomes
    `G^(−1/2)·U·A^(−1/2)`. A and G are the damped second moments of the layer's inputs, and of the
    loss's gradients at its outputs. All other parameters stay as they are, and form one block.
    """

    layers: list[_Layer]
    blocks: list[list[slice]]
    """The columns of each layer, and then those of all other parameters."""

    @classmethod
    def of(
        cls,
        network: Network,
        weights: torch.Tensor,
        stats: torch.Tensor,
        x: torch.Tensor,
        y: torch.Tensor,
    ) -> Self:
        """Estimate it for the model `weights` on labelled examples."""
        layers = []
        for name, (inputs, gradients) in _samples(network, weights, stats, x, y).items():
            spans = [span for part in ("weight", "bias") if (span := span_of(network, name, part))]
            if len(spans) == 2:
                inputs = torch.nn.functional.pad(inputs, (0, 1), value=1.0)
            layers.append(_Layer(spans, _Moment.of(inputs), _Moment.of(gradients)))
        blocks = [layer.spans for layer in layers]
        others = [one for one in network.trainable.values() if all(one not in b for b in blocks)]
        return cls(layers, [*blocks, others] if others else blocks)

    def applied(self, rows: torch.Tensor, power: float = -0.5) -> torch.Tensor:
        """Return the (r, d) updates, whitened. The power 0.5 undoes that."""
        rows = rows.clone()
        for spans, inputs, gradients in self.layers:
            parts = [rows[:, span].unflatten(1, (len(gradients.axes), -1)) for span in spans]
            matrices = gradients.times(inputs.times(torch.cat(parts, 2), power).mT, power).mT
            new = matrices.split([part.shape[2] for part in parts], 2)
            for part, values in zip(parts, new, strict=True):
                part.copy_(values)
        return rows

    def lengths(self, whitened: torch.Tensor) -> torch.Tensor:
        """Return the (r, blocks) lengths of each row's blocks."""
        parts = (torch.stack([norms(whitened[:, span]) for span in spans]) for spans in self.blocks)
        return torch.stack([part.norm(dim=0) for part in parts], 1)

    def scales(self, lengths: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        """Return (d,) factors that make each block's median length 1. `like` is any update.

        A block that most rows leave as it is gets the factor 0, as do columns of statistics.
        """
        scales = torch.zeros_like(like)
        factors = lengths.quantile(0.5, dim=0).reciprocal().to(like).nan_to_num(0, 0, 0)
        for spans, factor in zip(self.blocks, factors, strict=True):
            for span in spans:
                scales[span] = factor
        return scales


def _samples(
    network: Network, weights: torch.Tensor, stats: torch.Tensor, x: torch.Tensor, y: torch.Tensor
) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Return rows of inputs and of output gradients for each layer that the loss depends on."""
    seen: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def note(name: str, layer: Any, given: Any, named: Any, output: torch.Tensor) -> torch.Tensor:
        seen[name] = _inputs(layer, [*given, *named.values()][0].detach()), output
        return output.clone()  # The next layer may work in place.

    modules = dict(network.module.named_modules())
    with ExitStack() as hooks, torch.inference_mode(False), torch.enable_grad():
        for name, layer in modules.items():
            plain = isinstance(layer, torch.nn.Conv2d) and layer.groups == 1
            if (plain or isinstance(layer, torch.nn.Linear)) and span_of(network, name, "weight"):
                hook = layer.register_forward_hook(partial(note, name), with_kwargs=True)
                hooks.enter_context(hook)
        logits = network.differentiable(weights.detach().clone().requires_grad_(), stats, x.clone())
        if not seen:
            return {}
        loss = torch.nn.functional.cross_entropy(logits, y.clone(), label_smoothing=_SMOOTHING)
        found = torch.autograd.grad(loss, [out for _, out in seen.values()], allow_unused=True)
    samples = {}
    for (name, (inputs, _)), gradient in zip(seen.items(), found, strict=True):
        if gradient is not None:
            channels = -3 if isinstance(modules[name], torch.nn.Conv2d) else -1
            samples[name] = inputs, _spread(gradient.movedim(channels, -1), 1)
    return samples


def _inputs(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """Return some inputs of a layer as rows. Those of a convolution are patches."""
    if isinstance(layer, torch.nn.Linear):
        return _spread(x, 1)
    (down, across), (height, width) = layer.dilation, layer.kernel_size
    height, width = down * (height - 1) + 1, across * (width - 1) + 1
    if layer.padding not in ("valid", (0, 0)):
        x = torch.nn.functional.pad(x, (width // 2, width // 2, height // 2, height // 2))
    patches = x.unfold(-2, height, layer.stride[0]).unfold(-2, width, layer.stride[1])
    return _spread(patches[..., ::down, ::across].movedim(-5, -3), 3)


def _spread(values: torch.Tensor, dimensions: int) -> torch.Tensor:
    """Return rows that hold the last `dimensions`, from positions spread over the others."""
    shape = values.shape[:-dimensions]
    if shape.numel() <= _MOST_SAMPLES:
        return values.reshape(shape.numel(), -1).clone()
    # Equal steps could meet every image at the same place. The golden ratio's multiples cannot.
    fractions = torch.arange(_MOST_SAMPLES, dtype=torch.float64) * (5**0.5 - 1) / 2 % 1
    return values[torch.unravel_index((fractions * shape.numel()).long(), shape)].flatten(1)
