"""Each client's BatchNorm, shortcut and ReLU in few passes over memory.

Activations are a (pixels, k * channels) matrix, and every column is normalised on its own.
Sums are in float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_SPLITS = 64
"""The number of Triton programs that share the sum over one column."""
_TILE = 4096


def fused(
    x: Tensor,
    shortcut: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
    relu: bool,
) -> Tensor:
    """relu(norm(x) + shortcut) for (B, k * C, H, W) and (k, C) views of the flat vectors.

    This is training: the batch's statistics are used, and the running ones move in place.
    """
    x = x.movedim(1, -1).contiguous()
    if shortcut is not None:
        shortcut = shortcut.movedim(1, -1).contiguous()
    y = _Fused.apply(x, shortcut, weight, bias, (mean, variance), momentum, eps, relu)
    return y.movedim(-1, 1)


class _Tiling:
    def __init__(self, x: Tensor) -> None:
        self.pixels, self.width = x.shape[:3].numel(), x.shape[3]
        columns = min(64, triton.next_power_of_2(self.width))
        rows = _TILE // columns
        self.shape = self.pixels, self.width, rows, columns
        across, down = triton.cdiv(self.width, columns), triton.cdiv(self.pixels, rows)
        self.every_tile, self.splits = (across * down,), (across, _SPLITS)
        self.columns = (triton.cdiv(self.width, 32),)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        running: tuple[Tensor, Tensor],
        momentum: float,
        eps: float,
        relu: bool,
    ) -> Tensor:
        tiling = _Tiling(x)
        sums = weight.new_empty(2, _SPLITS, tiling.width)
        _moments[tiling.splits](x, sums, *tiling.shape, _SPLITS)
        columns = weight.new_empty(4, tiling.width)
        _coefficients[tiling.columns](
            *(x, sums, weight, bias, *running, columns, weight.stride(0), running[0].stride(0)),
            *(tiling.pixels, momentum, eps, tiling.width, weight.shape[1], _SPLITS),
        )
        y = torch.empty_like(x)
        _apply[tiling.every_tile](x, shortcut, columns, y, *tiling.shape, relu)
        # Without a shortcut, x alone tells where the ReLU was open.
        ctx.save_for_backward(x, y if relu and shortcut is not None else None, columns)
        ctx.options = relu, shortcut is not None, weight.shape
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, y, columns = ctx.saved_tensors
        relu, joined, shape = ctx.options
        tiling, dy = _Tiling(x), dy.contiguous()
        parts = columns.new_empty(2, _SPLITS, tiling.width)
        _gradient_sums[tiling.splits](x, y, dy, columns, parts, *tiling.shape, relu, _SPLITS)
        sums = parts.sum(1)
        dx, dshortcut = torch.empty_like(x), torch.empty_like(x) if joined else None
        _gradient[tiling.every_tile](x, y, dy, columns, sums, dx, dshortcut, *tiling.shape, relu)
        return dx, dshortcut, sums[1].view(shape), sums[0].view(shape), None, None, None, None


@triton.jit
def _tile(
    down: tl.tensor,
    c: tl.tensor,
    pixels: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and mask of block `down` of the columns c."""
    m = down * ROWS + tl.arange(0, ROWS)
    return m.to(tl.int64)[:, None] * WIDTH + c[None, :], (m < pixels)[:, None] & (c < WIDTH)[
        None, :
    ]


@triton.jit
def _row(table: tl.tensor, row: tl.constexpr, c: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(table + row * WIDTH + c, c < WIDTH, 0.0).to(tl.float32)[None, :]


@triton.jit
def _store_sums(
    sums: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    c: tl.tensor,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    tl.store(sums + tl.program_id(1) * WIDTH + c, tl.sum(first, 0), c < WIDTH)
    tl.store(sums + (SPLITS + tl.program_id(1)) * WIDTH + c, tl.sum(second, 0), c < WIDTH)


@triton.jit
def _moments(
    x: tl.tensor,
    sums: tl.tensor,
    pixels: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Sums and sums of squares, measured from the first pixel so that they do not cancel."""
    c = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    origin = _row(x, 0, c, WIDTH)
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for down in range(tl.program_id(1), tl.cdiv(pixels, ROWS), SPLITS):
        at, inside = _tile(down, c, pixels, WIDTH, ROWS)
        values = tl.where(inside, tl.load(x + at, inside).to(tl.float32) - origin, 0.0)
        first += values
        second += values * values
    _store_sums(sums, first, second, c, WIDTH, SPLITS)


_VIEWS = ["weight", "bias", "running_mean", "running_variance", "weight_stride", "running_stride"]
"""These arguments are views of a flat vector, so Triton must not assume that they are aligned."""


@triton.jit(do_not_specialize=_VIEWS)
def _coefficients(
    x: tl.tensor,
    sums: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    running_mean: tl.tensor,
    running_variance: tl.tensor,
    columns: tl.tensor,
    weight_stride: tl.tensor,
    running_stride: tl.tensor,
    pixels: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Fill the rows of `columns`: mean, 1 / deviation, scale and bias."""
    c = tl.program_id(0) * 32 + tl.arange(0, 32)
    inside, client = c < WIDTH, (c // CHANNELS).to(tl.int64)
    at = client * running_stride + c % CHANNELS
    mean = tl.load(running_mean + at, inside, 0.0)
    variance = tl.load(running_variance + at, inside, 1.0)
    parts = sums + tl.arange(0, SPLITS)[:, None] * WIDTH + c[None, :]
    offset = tl.sum(tl.load(parts, inside[None, :], 0.0), 0) / pixels
    squares = tl.sum(tl.load(parts + SPLITS * WIDTH, inside[None, :], 0.0), 0) / pixels
    batch_mean = tl.load(x + c, inside, 0.0).to(tl.float32) + offset
    spread = squares - offset * offset
    spread = tl.where(spread < 0, 0.0, spread)
    unbiased = spread * pixels / (pixels - 1)
    tl.store(running_mean + at, mean + momentum * (batch_mean - mean), inside)
    tl.store(running_variance + at, variance + momentum * (unbiased - variance), inside)
    inverse = 1 / tl.sqrt(spread + eps)
    at = client * weight_stride + c % CHANNELS
    tl.store(columns + c, batch_mean, inside)
    tl.store(columns + WIDTH + c, inverse, inside)
    tl.store(columns + 2 * WIDTH + c, inverse * tl.load(weight + at, inside), inside)
    tl.store(columns + 3 * WIDTH + c, tl.load(bias + at, inside), inside)


@triton.jit
def _apply(
    x: tl.tensor,
    shortcut: tl.tensor,
    columns: tl.tensor,
    y: tl.tensor,
    pixels: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    across = tl.cdiv(WIDTH, COLUMNS)
    c = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    at, inside = _tile(tl.program_id(0) // across, c, pixels, WIDTH, ROWS)
    centred = tl.load(x + at, inside).to(tl.float32) - _row(columns, 0, c, WIDTH)
    out = centred * _row(columns, 2, c, WIDTH) + _row(columns, 3, c, WIDTH)
    if shortcut is not None:
        out += tl.load(shortcut + at, inside).to(tl.float32)
    if RELU:
        out = tl.where(out < 0, 0.0, out)  # Unlike a maximum, this passes NaN on.
    tl.store(y + at, out.to(y.dtype.element_ty), inside)


@triton.jit
def _upstream(
    x: tl.tensor,
    y: tl.tensor,
    dy: tl.tensor,
    columns: tl.tensor,
    at: tl.tensor,
    inside: tl.tensor,
    c: tl.tensor,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The gradient behind the ReLU, and the normalised input."""
    centred = tl.load(x + at, inside, 0.0).to(tl.float32) - _row(columns, 0, c, WIDTH)
    gradient = tl.load(dy + at, inside, 0.0).to(tl.float32)
    if y is not None:
        gradient = tl.where(tl.load(y + at, inside, 0.0) <= 0, 0.0, gradient)
    elif RELU:
        out = centred * _row(columns, 2, c, WIDTH) + _row(columns, 3, c, WIDTH)
        gradient = tl.where(out <= 0, 0.0, gradient)
    return gradient, centred * _row(columns, 1, c, WIDTH)


@triton.jit
def _gradient_sums(
    x: tl.tensor,
    y: tl.tensor,
    dy: tl.tensor,
    columns: tl.tensor,
    sums: tl.tensor,
    pixels: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RELU: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Parts of the gradients of the bias and of the weight."""
    c = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for down in range(tl.program_id(1), tl.cdiv(pixels, ROWS), SPLITS):
        at, inside = _tile(down, c, pixels, WIDTH, ROWS)
        gradient, normalised = _upstream(x, y, dy, columns, at, inside, c, WIDTH, RELU)
        first += gradient
        second += gradient * normalised
    _store_sums(sums, first, second, c, WIDTH, SPLITS)


@triton.jit
def _gradient(
    x: tl.tensor,
    y: tl.tensor,
    dy: tl.tensor,
    columns: tl.tensor,
    sums: tl.tensor,
    dx: tl.tensor,
    dshortcut: tl.tensor,
    pixels: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    across = tl.cdiv(WIDTH, COLUMNS)
    c = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    at, inside = _tile(tl.program_id(0) // across, c, pixels, WIDTH, ROWS)
    gradient, normalised = _upstream(x, y, dy, columns, at, inside, c, WIDTH, RELU)
    explained = _row(sums, 0, c, WIDTH) / pixels + normalised * (_row(sums, 1, c, WIDTH) / pixels)
    out = (gradient - explained) * _row(columns, 2, c, WIDTH)
    tl.store(dx + at, out.to(dx.dtype.element_ty), inside)
    if dshortcut is not None:
        tl.store(dshortcut + at, gradient.to(dx.dtype.element_ty), inside)
