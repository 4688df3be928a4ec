"""One client's BatchNorm, shortcut and ReLU in bf16 on a CPU, through cpu_norm.c."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from fl.models.kernels.trial import compiler

_LANES = 16


@cache
def library() -> ctypes.CDLL:
    """Compile and load the kernel. Each process does so, since a cluster's CPUs differ."""
    with TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "cpu_norm.so")
        options = ["-O3", "-march=native", "-shared", "-fPIC", "-o", str(built), str(source), "-lm"]
        subprocess.run([compiler() or "cc", *options], check=True, capture_output=True, text=True)
        loaded = ctypes.CDLL(str(built))
    whole, real, pointer = ctypes.c_long, ctypes.c_double, ctypes.c_void_p
    loaded.forward.argtypes = [whole] * 4 + [real] * 2 + [pointer] * 8
    loaded.backward.argtypes = [whole] * 3 + [pointer] * 8
    return loaded


@cache
def fault() -> str | None:
    """Return why the kernel cannot be built on this machine, or None if it can."""
    if not compiler():
        return "there is no C compiler"
    try:
        library()
    except subprocess.CalledProcessError as error:
        return error.stderr.strip().partition("\n")[0][:200] or str(error)
    except OSError as error:
        return str(error)
    return None


def suits(layer: nn.BatchNorm2d, x: Tensor, shortcut: Tensor | None) -> bool:
    """Return whether the kernel can take these inputs.

    The C code does not check its arguments, and it computes no gradient in eval mode.
    """
    alike = shortcut is None or (shortcut.dtype, shortcut.shape) == (x.dtype, x.shape)
    width = layer.num_features
    fits = x.dim() == 4 and x.shape[1] == width and width % _LANES == 0 and x.numel() > width
    differentiable = layer.training or not torch.is_grad_enabled()
    return x.is_cpu and x.dtype == torch.bfloat16 and alike and fits and differentiable


def fused(layer: nn.BatchNorm2d, x: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    if layer.training and layer.num_batches_tracked is not None:
        layer.num_batches_tracked += 1
    return _Fused.apply(x, shortcut, layer.weight, layer.bias, layer, relu)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        layer: nn.BatchNorm2d,
        relu: bool,
    ) -> Tensor:
        x, shortcut = _by_pixel(x), None if shortcut is None else _by_pixel(shortcut)
        y, columns = torch.empty_like(x), weight.new_empty(4, len(weight))
        ctx.sizes = x.numel() // len(weight), len(weight), relu
        tensors = x, shortcut, weight, bias, layer.running_mean, layer.running_var, columns, y
        library().forward(*ctx.sizes, layer.training, layer.momentum, layer.eps, *_at(*tensors))
        ctx.save_for_backward(x, None if shortcut is None else y, columns)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, y, columns = ctx.saved_tensors
        dy, dx, dshortcut = _by_pixel(dy), torch.empty_like(x), None
        if y is not None:
            dshortcut = torch.empty_like(x)
        dweight, dbias = torch.empty_like(columns[:2])
        library().backward(*ctx.sizes, *_at(x, y, dy, columns, dweight, dbias, dx, dshortcut))
        return dx, dshortcut, dweight, dbias, None, None


def _by_pixel(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _at(*tensors: Tensor | None) -> list[int | None]:
    return [None if tensor is None else tensor.data_ptr() for tensor in tensors]
