"""The stacked engine for a pretrained model: k clients share one pass through its frozen part.

Their batches are joined into one. Only the trainable layers, which are LoRA's factors and the head,
use each client's own weights on that client's part of the batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl.models.pretrained.classifier import Classifier
from fl.models.pretrained.text import TextEncoder
from fl.models.probe import HARDWARE_ERRORS, Layout, in_mode


class SharedPass:
    """Has the interface of a `Stack`, but holds no copy of the model."""

    def __init__(self, module: Classifier, layout: Layout, bf16: bool = False) -> None:
        self._module, self._shapes, self._bf16 = module, layout.parameters, bf16

    def __call__(
        self, weights: Tensor, stats: Tensor, x: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        pieces = weights.split([shape.numel() for shape in self._shapes.values()], dim=1)
        tensors = {
            name: piece.view(len(weights), *shape)
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }
        head, bias = tensors.pop("head.weight"), tensors.pop("head.bias")
        self._module.train(training)
        with torch.autocast(x.device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            with self._with_factors(tensors):
                features = self._module.features(x.flatten(0, 1), one_pass=bool(tensors))
            embeddings = features.unflatten(0, x.shape[:2])
            return torch.baddbmm(bias[:, None], embeddings, head.mT), embeddings

    @contextmanager
    def _with_factors(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        layers = [self._module.get_submodule(name.removesuffix(".weight")) for name in tensors]
        for layer, weight in zip(layers, tensors.values(), strict=True):
            if isinstance(layer, nn.Conv2d):
                layer.forward = partial(_conv, layer, weight)  # type: ignore[method-assign]
            else:
                layer.forward = partial(_linear, weight)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward


def _linear(weight: Tensor, x: Tensor) -> Tensor:
    return (x.reshape(len(weight), -1, x.shape[-1]) @ weight.mT).view(*x.shape[:-1], -1)


def _conv(layer: nn.Conv2d, weight: Tensor, x: Tensor) -> Tensor:
    k = len(weight)
    wide = x.unflatten(0, (k, -1)).transpose(0, 1).flatten(1, 2)
    out = F.conv2d(wide, weight.flatten(0, 1), None, layer.stride, layer.padding, layer.dilation, k)
    return out.unflatten(1, (k, -1)).transpose(0, 1).flatten(0, 1)


@torch.no_grad()
def why_not_stackable(module: Classifier, layout: Layout) -> str | None:
    """Return why clients cannot share a pass, or None if they can.

    We run two clients together and alone, because some layers put the batch on another axis.
    """
    if not module.partly_frozen:
        return "with finetune=all, clients have no frozen part to share"
    if isinstance(module.encoder, TextEncoder) and not module.encoder.ignores_padding:
        return "padding changes its output, so texts of different lengths cannot share a pass"
    generator = torch.Generator().manual_seed(0)
    x = module.encoder.sample(4).unflatten(0, (2, 2))
    tensors = {
        name: (torch.randn(2, *shape, generator=generator) / shape[1:].numel() ** 0.5).to(x.device)
        for name, shape in layout.parameters.items()
    }
    for name in tensors:
        tensors[name] *= 0.1 if ".lora_B." in name else 1
    weights = torch.cat([tensor.flatten(1) for tensor in tensors.values()], 1)
    with in_mode(module, training=False):
        alone = [
            torch.func.functional_call(module, {n: t[at] for n, t in tensors.items()}, (x[at],))
            for at in range(2)
        ]
        try:
            together, _ = SharedPass(module, layout)(weights, weights[:, :0], x, False)
        except HARDWARE_ERRORS:
            raise
        except RuntimeError as error:
            return str(error).splitlines()[0].rstrip(".")
    same = torch.allclose(together, torch.stack(alone), rtol=1e-3, atol=1e-4)
    return None if same else "a layer with LoRA does not take the examples along its first axis"
