"""Grouped convolution as one implicit matrix product a client.

cuDNN is slow on many narrow groups, above all for the weight gradient. Activations are
channels-last: a pixel holds the channels of every client, one client after another.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from fl.models.kernels import CHANNEL_MULTIPLE

_PROGRAMS = 1024
"""Roughly the number of Triton programs that keeps a large GPU busy."""


def grouped(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    """Convolve (B, k * in, H, W) with each client's square filters; `out` is a multiple of 16."""
    k, _, inputs = weight.shape[:3]
    x = x.movedim(1, -1)
    if missing := -inputs % CHANNEL_MULTIPLE:
        x = F.pad(x.unflatten(3, (k, inputs)), (0, missing)).flatten(3)
        weight = F.pad(weight, (0, 0, 0, 0, 0, missing))
    return _Grouped.apply(x.contiguous(), weight, bias, stride, padding).movedim(-1, 1)


def _tile(channels: int, most: int) -> int:
    """The largest power of two that divides `channels`, up to `most`."""
    return min(most, channels & -channels)


class _Grouped(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
    ) -> Tensor:
        k, outputs, _, size, _ = weight.shape
        packed = weight.movedim(2, -1).to(x.dtype, memory_format=torch.contiguous_format)
        packed = packed.contiguous()
        height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])
        y = x.new_empty(len(x), height, width, k * outputs)
        _launch(x, packed, bias, y, stride, padding, backward=False)
        ctx.save_for_backward(x, packed)
        ctx.geometry = stride, padding
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, packed = ctx.saved_tensors
        stride, padding = ctx.geometry
        dy = dy.contiguous()
        dx = None
        if ctx.needs_input_grad[0]:
            dx = torch.empty_like(x)
            _launch(dy, packed, None, dx, stride, padding, backward=True)
        dbias = dy.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None
        return dx, _weight_gradient(x, dy, packed.shape, stride, padding), dbias, None, None


def _launch(
    source: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    target: Tensor,
    stride: int,
    padding: int,
    backward: bool,
) -> None:
    k, size = packed.shape[0], packed.shape[2]
    reads, writes = source.shape[3] // k, target.shape[3] // k
    pixels, block_n = target.shape[:3].numel(), _tile(writes, 256 // source.element_size())
    block_m = 128 if pixels > 64 else 64
    grid = (k * (writes // block_n) * triton.cdiv(pixels, block_m),)
    _convolve[grid](
        *(source, packed, bias, target, pixels, k, *source.shape[1:3], *target.shape[1:3]),
        *(reads, writes, size, stride, padding, backward),
        *(
            block_m,
            block_n,
            _tile(reads, 128 // source.element_size()),
            max(source.numel(), target.numel()) >= 2**31,
        ),
        num_warps=8 if block_n == 128 else 4,
        num_stages=3,
    )


def _weight_gradient(x: Tensor, dy: Tensor, shape: torch.Size, stride: int, padding: int) -> Tensor:
    k, outputs, size, _, inputs = shape
    taps, pixels = size * size * inputs, dy.shape[:3].numel()
    block_m, block_j = 128 // x.element_size(), 64 if taps < 512 else 128
    block_n = _tile(outputs, 256 // x.element_size())
    tiles = k * triton.cdiv(taps, block_j) * (outputs // block_n)
    span = block_m * triton.cdiv(triton.cdiv(pixels, block_m), triton.cdiv(_PROGRAMS, tiles))
    splits = triton.cdiv(pixels, span)
    parts = x.new_empty(splits, *shape, dtype=torch.float32)
    _correlate[(tiles, splits)](
        *(x, dy, parts, pixels, span, k, *x.shape[1:3], *dy.shape[1:3]),
        *(inputs, outputs, size, stride, padding),
        *(block_m, block_j, block_n, max(x.numel(), dy.numel()) >= 2**31),
        num_warps=8 if block_n == 128 else 4,
        num_stages=3,
    )
    return (parts.sum(0) if splits > 1 else parts[0]).movedim(-1, 2)


@triton.jit
def _convolve(
    source: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    target: tl.tensor,
    pixels: tl.tensor,
    K: tl.constexpr,
    SOURCE_H: tl.constexpr,
    SOURCE_W: tl.constexpr,
    TARGET_H: tl.constexpr,
    TARGET_W: tl.constexpr,
    READS: tl.constexpr,
    WRITES: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    HUGE: tl.constexpr,
) -> None:
    """The convolution or, BACKWARD, its input gradient. `weight` is (K, out, size, size, in)."""
    program = tl.program_id(0)
    if HUGE:
        program = program.to(tl.int64)
    n = program % (WRITES // BLOCK_N) * BLOCK_N + tl.arange(0, BLOCK_N)
    client = program // (WRITES // BLOCK_N) % K
    m = program // (WRITES // BLOCK_N * K) * BLOCK_M + tl.arange(0, BLOCK_M)
    image, row, column = m // (TARGET_H * TARGET_W), m // TARGET_W % TARGET_H, m % TARGET_W
    source += client * READS
    weight += client.to(tl.int64) * (READS * WRITES * SIZE * SIZE)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for block in range(SIZE * SIZE * (READS // BLOCK_K)):
        tap = block // (READS // BLOCK_K)
        c = block % (READS // BLOCK_K) * BLOCK_K + tl.arange(0, BLOCK_K)
        if BACKWARD:
            h, w = row + PADDING - tap // SIZE, column + PADDING - tap % SIZE
            inside = (h >= 0) & (w >= 0) & (h % STRIDE == 0) & (w % STRIDE == 0)
            h, w = h // STRIDE, w // STRIDE
            at = (c[:, None] * (SIZE * SIZE) + tap) * WRITES + n[None, :]
        else:
            h, w = row * STRIDE - PADDING + tap // SIZE, column * STRIDE - PADDING + tap % SIZE
            inside = (h >= 0) & (w >= 0)
            at = (n[None, :] * (SIZE * SIZE) + tap) * READS + c[:, None]
        inside = inside & (h < SOURCE_H) & (w < SOURCE_W) & (m < pixels)
        pixel = ((image * SOURCE_H + h) * SOURCE_W + w) * (K * READS)
        values = tl.load(source + pixel[:, None] + c[None, :], inside[:, None], 0.0)
        total = tl.dot(values, tl.load(weight + at), total, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + client * WRITES + n).to(tl.float32)[None, :]
    out = target + (m[:, None] * K + client) * WRITES + n[None, :]
    tl.store(out, total.to(target.dtype.element_ty), (m < pixels)[:, None])


@triton.jit
def _correlate(
    x: tl.tensor,
    dy: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    span: tl.tensor,
    K: tl.constexpr,
    X_H: tl.constexpr,
    X_W: tl.constexpr,
    Y_H: tl.constexpr,
    Y_W: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_J: tl.constexpr,
    BLOCK_N: tl.constexpr,
    HUGE: tl.constexpr,
) -> None:
    """The weight gradient from `span` pixels; j runs over (row tap, column tap, input)."""
    TAPS: tl.constexpr = SIZE * SIZE * INPUTS
    J_TILES: tl.constexpr = (TAPS + BLOCK_J - 1) // BLOCK_J
    program, split = tl.program_id(0), tl.program_id(1)
    if HUGE:
        split = split.to(tl.int64)
    j = program % J_TILES * BLOCK_J + tl.arange(0, BLOCK_J)
    n = program // J_TILES % (OUTPUTS // BLOCK_N) * BLOCK_N + tl.arange(0, BLOCK_N)
    client = program // (J_TILES * (OUTPUTS // BLOCK_N))
    down, across = j // INPUTS // SIZE - PADDING, j // INPUTS % SIZE - PADDING
    shift = (down * X_W + across) * (K * INPUTS) + client * INPUTS + j % INPUTS
    total = tl.zeros((BLOCK_J, BLOCK_N), tl.float32)
    for first in range(0, span, BLOCK_M):
        m = split * span + first + tl.arange(0, BLOCK_M)
        image, row, column = m // (Y_H * Y_W), m // Y_W % Y_H * STRIDE, m % Y_W * STRIDE
        h, w = row[:, None] + down[None, :], column[:, None] + across[None, :]
        inside = (h >= 0) & (h < X_H) & (w >= 0) & (w < X_W)
        inside = inside & (m < pixels)[:, None] & (j < TAPS)[None, :]
        pixel = ((image * X_H + row) * X_W + column) * (K * INPUTS)
        values = tl.load(x + pixel[:, None] + shift[None, :], inside, 0.0)
        at = (m[:, None] * K + client) * OUTPUTS + n[None, :]
        gradient = tl.load(dy + at, (m < pixels)[:, None], 0.0)
        total = tl.dot(tl.trans(values), gradient, total, input_precision="ieee")
    parts += (split.to(tl.int64) * K + client) * (OUTPUTS * TAPS)
    tl.store(parts + n[None, :] * TAPS + j[:, None], total, (j < TAPS)[:, None])
