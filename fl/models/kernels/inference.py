"""A grouped convolution with its BatchNorm, shortcut and ReLU, in eval mode and one launch.

Activations are laid out as in `conv.py`. The number of clients and of examples may change without
a new compilation. float32 products are true float32, not TF32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


def folded(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    shortcut: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = 0.0,
    relu: bool = False,
) -> Tensor:
    """The arguments of `conv.grouped`, then those of `norm.fused` if a BatchNorm follows."""
    k, outputs, inputs, size, _ = weight.shape
    x = x.movedim(1, -1).contiguous()
    if shortcut is not None:
        shortcut = shortcut.movedim(1, -1).contiguous()
    packed = weight.movedim(2, -1).to(x.dtype, memory_format=torch.contiguous_format).contiguous()
    height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])
    y = x.new_empty(len(x), height, width, k * outputs)
    pixels, taps = y.shape[:3].numel(), size * size * inputs
    block_m, block_n = 128, _block(outputs, 256 // x.element_size())
    block_j = _block(inputs if inputs >= 16 else taps, 128 // x.element_size())
    _infer[(k * triton.cdiv(outputs, block_n) * triton.cdiv(pixels, block_m),)](
        *(x, packed, bias, shortcut, scale, shift, mean, variance, y, pixels, k, eps),
        *(0 if vector is None else vector.stride(0) for vector in (scale, mean)),
        *(*x.shape[1:3], height, width, inputs, outputs, size, stride, padding, relu),
        *(block_m, block_n, block_j, max(x.numel(), y.numel()) >= 2**31),
        num_warps=8 if block_n == 128 else 4,
        num_stages=3,
    )
    return y.movedim(-1, 1)


def _block(length: int, most: int) -> int:
    """A power of two from 16, which the matrix units need, up to `most`."""
    return min(most, max(16, triton.next_power_of_2(length)))


_VECTORS = ["scale", "shift", "mean", "variance", "scale_stride", "mean_stride"]
"""These arguments are views of a flat vector, so Triton must not assume that they are aligned."""


@triton.jit(do_not_specialize=["pixels", "clients", *_VECTORS])
def _infer(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    y: tl.tensor,
    pixels: tl.tensor,
    clients: tl.tensor,
    eps: tl.tensor,
    scale_stride: tl.tensor,
    mean_stride: tl.tensor,
    X_H: tl.constexpr,
    X_W: tl.constexpr,
    Y_H: tl.constexpr,
    Y_W: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_J: tl.constexpr,
    HUGE: tl.constexpr,
) -> None:
    """m runs over pixels, n over outputs, and j over (row tap, column tap, input)."""
    TAPS: tl.constexpr = SIZE * SIZE * INPUTS
    N_TILES: tl.constexpr = (OUTPUTS + BLOCK_N - 1) // BLOCK_N
    program = tl.program_id(0)
    if HUGE:
        program = program.to(tl.int64)
    n = program % N_TILES * BLOCK_N + tl.arange(0, BLOCK_N)
    client = program // N_TILES % clients
    m = program // (N_TILES * clients) * BLOCK_M + tl.arange(0, BLOCK_M)
    image, row, column = m // (Y_H * Y_W), m // Y_W % Y_H * STRIDE, m % Y_W * STRIDE
    x += ((((image * X_H + row) * X_W + column) * clients + client) * INPUTS)[:, None]
    weight += client.to(tl.int64) * (OUTPUTS * TAPS) + n[None, :] * TAPS
    exists = n < OUTPUTS
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for block in range((TAPS + BLOCK_J - 1) // BLOCK_J):
        j = block * BLOCK_J + tl.arange(0, BLOCK_J)
        down, across = j // INPUTS // SIZE - PADDING, j // INPUTS % SIZE - PADDING
        h, w = row[:, None] + down[None, :], column[:, None] + across[None, :]
        inside = (h >= 0) & (h < X_H) & (w >= 0) & (w < X_W)
        inside = inside & (m < pixels)[:, None] & (j < TAPS)[None, :]
        at = (down * X_W + across) * clients * INPUTS + j % INPUTS
        values = tl.load(x + at[None, :], inside, 0.0)
        filters = tl.load(weight + j[:, None], (j < TAPS)[:, None] & exists[None, :], 0.0)
        total = tl.dot(values, filters, total, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + client * OUTPUTS + n, exists).to(tl.float32)[None, :]
    if scale is not None:
        affine = client.to(tl.int64) * scale_stride + n
        running = client.to(tl.int64) * mean_stride + n
        deviation = tl.sqrt(tl.load(variance + running, exists, 1.0) + eps)
        total -= tl.load(mean + running, exists)[None, :]
        total *= (tl.load(scale + affine, exists) / deviation)[None, :]
        total += tl.load(shift + affine, exists)[None, :]
    out = (m[:, None] * clients + client) * OUTPUTS + n[None, :]
    stored = (m < pixels)[:, None] & exists[None, :]
    if shortcut is not None:
        total += tl.load(shortcut + out, stored).to(tl.float32)
    if RELU:
        total = tl.where(total < 0, 0.0, total)  # Unlike a maximum, this passes NaN on.
    tl.store(y + out, total.to(y.dtype.element_ty), stored)
