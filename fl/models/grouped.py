"""Convolution and BatchNorm for k clients at once.

Each function uses our GPU kernel if that has passed its check, and PyTorch's layers otherwise. `x`
is (B, k * channels, H, W). Filters are (k, out, in, height, width), a convolution's bias is (k *
out,), and BatchNorm's four vectors are (k, channels).
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fl.models.fast_paths import FastPath
from fl.models.kernels import CHANNEL_MULTIPLE
from fl.models.kernels.trial import compare


def convolve(path: FastPath, **conv: Any) -> Tensor:
    """Apply a convolution in training mode. The arguments are those of `_convolve`."""
    if path.on and _is_square(conv) and conv["weight"].shape[1] % CHANNEL_MULTIPLE == 0:
        return _checked(path, "conv.grouped", _convolve, conv)
    return _convolve(**conv)


def normalize(path: FastPath, **norm: Any) -> Tensor:
    """Apply BatchNorm, the shortcut and the ReLU. The arguments are those of `_normalize`."""
    if path.on and norm["momentum"] is not None:
        return _checked(path, "norm.fused", _normalize, norm)
    return _normalize(**norm)


def infer(path: FastPath, **layers: Any) -> Tensor:
    """A convolution in eval mode and the BatchNorm after it, with the arguments of `_infer`."""
    if path.on and _is_square(layers):
        return _checked(path, "inference.folded", _infer, layers)
    return _infer(**layers)


def _is_square(conv: dict[str, Any]) -> bool:
    height, width = conv["weight"].shape[3:]
    return height == width and isinstance(conv["stride"], int) and isinstance(conv["padding"], int)


def _checked(
    path: FastPath, name: str, plain: Callable[..., Tensor], given: dict[str, Any]
) -> Tensor:
    """Run the kernel `name` if it agrees with `plain` at these shapes, and `plain` otherwise.

    Both take the values of `given` as their arguments, in that order.
    """

    def kernel(*arguments: Any) -> Tensor:
        module, function = name.split(".")  # Triton is imported only here, since it may be absent.
        return getattr(import_module(f"fl.models.kernels.{module}"), function)(*arguments)

    case = [(t.shape, t.dtype) if isinstance(t, Tensor) else t for t in given.values()]
    gradient = torch.is_grad_enabled() and given["x"].requires_grad
    sound = path.passes((name, gradient, *case), lambda: compare(kernel, plain, **given))
    return (kernel if sound else plain)(*given.values())


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
    packed = weight.movedim(2, -1).to(x.dtype, memory_format=torch.contiguous_format)
    packed = packed.flatten(0, 1).movedim(-1, 1)
    return F.conv2d(x, packed, bias, stride, padding, groups=len(weight))


def _normalize(
    x: Tensor,
    shortcut: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float | None,
    eps: float,
    relu: bool,
) -> Tensor:
    """A `momentum` means training mode, in which the running statistics are updated in place."""
    running, training = (mean.flatten().clone(), variance.flatten().clone()), momentum is not None
    out = F.batch_norm(x, *running, weight.flatten(), bias.flatten(), training, momentum or 0, eps)
    if training:
        mean.copy_(running[0].view_as(mean))
        variance.copy_(running[1].view_as(variance))
    if shortcut is not None:
        out += shortcut
    return out.relu_() if relu else out


def _infer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    shortcut: Tensor | None = None,
    scale: Any = None,
    shift: Any = None,
    mean: Any = None,
    variance: Any = None,
    eps: float = 0.0,
    relu: bool = False,
) -> Tensor:
    out = _convolve(x, weight, bias, stride, padding)
    if scale is None:
        return out
    return _normalize(out, shortcut, scale, shift, mean, variance, None, eps, relu)
