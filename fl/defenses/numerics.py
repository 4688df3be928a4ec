"""Arithmetic on (n, d) updates that stays accurate and needs little memory.

The functions work on blocks of columns. Sums of squares are taken in float64, where the square of a
float32 cannot overflow. On a CPU, long rows take a faster path in float32 if their values are in a
safe range.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fl.lazy import torch

_CPU_BLOCK = 2**17
"""The number of values in a block on a CPU. It is small enough for a core's cache."""
_GPU_BLOCK = 2**23
"""The same on a GPU. All updates of a small model fit in one block."""
_RUN = 512
"""The number of values that the fast path sums in float32, before it continues in float64."""
_SAFE = 1e-15, 1e15
"""Between these, a float32 square neither overflows nor loses digits."""
CLOSE = {"float32": 0.1, "float64": 1e-6}
"""A squared distance from inner products is too inexact below this share of the squared norms."""
_BAND = 64
"""The number of rows whose products are taken at once. Bands skip most of the lower triangle."""


def column_blocks(rows: torch.Tensor) -> Iterator[slice]:
    """Yield slices that cut the last dimension into blocks."""
    height = max(1, rows.shape[:-1].numel())
    width = max(1, (_CPU_BLOCK if rows.is_cpu else _GPU_BLOCK) // height)
    return (slice(start, start + width) for start in range(0, rows.shape[-1], width))


def by_columns(
    rows: torch.Tensor, function: Callable[[torch.Tensor], torch.Tensor], *lead: int
) -> torch.Tensor:
    """Apply a function that treats each column separately. The result has the shape (*lead, d)."""
    result = rows.new_empty((*lead, rows.shape[1]))
    if 0 < rows.numel() <= _CPU_BLOCK:
        return result.copy_(function(rows))
    for columns in column_blocks(rows):
        result[..., columns] = function(rows[:, columns])
    return result


def finite_rows(rows: torch.Tensor) -> torch.Tensor:
    """(n,) whether a row is free of NaN and infinity."""
    if rows.shape[1] == 0:
        return rows.new_ones(len(rows), dtype=torch.bool)
    if rows.is_cpu and math.isfinite(rows.detach().sum()):
        return rows.new_ones(rows.shape[0], dtype=torch.bool)
    return torch.maximum(rows.amax(1), -rows.amin(1)) < torch.inf


def sort_columns(block: torch.Tensor) -> torch.Tensor:
    if block.is_cpu:  # NumPy's vectorised sort is many times faster on short columns.
        return torch.from_numpy(np.sort(block.detach().numpy(), axis=0))
    return block.sort(0).values


def lowest(block: torch.Tensor, count: int) -> torch.Tensor:
    """The mask of each column's `count` lowest values. Of tied ones, the earlier are taken."""
    limit = sort_columns(block)[count - 1]
    below, tied = block < limit, block == limit
    return below | (tied & (tied.cumsum(0) <= count - below.sum(0)))


def trimmed_mean(rows: torch.Tensor, cut: int) -> torch.Tensor:
    """(d,) each column's mean without its `cut` lowest and `cut` highest values."""
    middle = slice(cut, len(rows) - cut)
    return by_columns(rows, lambda block: sort_columns(block)[middle].double().mean(0))


def median(rows: torch.Tensor) -> torch.Tensor:
    """(d,) each column's median; of an even number of rows, the mean of the middle two."""
    return trimmed_mean(rows, (len(rows) - 1) // 2)


def _is_long(rows: torch.Tensor) -> bool:
    return rows.is_cpu and rows.dtype == torch.float32 and rows.shape[1] >= 8 * _RUN


def _is_safe(values: torch.Tensor) -> bool:
    return bool(((values > _SAFE[0]) & (values < _SAFE[1])).all())


def norms(rows: torch.Tensor, centre: torch.Tensor | None = None) -> torch.Tensor:
    """(n,) float64 distances from a (d,) centre, by default the origin."""
    if _is_long(rows) and (centre is None or centre.dtype == rows.dtype):
        parts = rows.split(max(1, _CPU_BLOCK // rows.shape[1]))
        offsets = [rows] if centre is None else (part - centre for part in parts)
        if _is_safe(lengths := torch.cat([_norms_by_run(part) for part in offsets])):
            return lengths
    total = rows.new_zeros(len(rows), dtype=torch.float64)
    for columns in column_blocks(rows):
        block = rows[:, columns].double()
        if centre is not None:
            block = block - centre[columns]
        total += torch.linalg.vector_norm(block, dim=1).square()
    return total.sqrt()


def _norms_by_run(rows: torch.Tensor) -> torch.Tensor:
    whole = rows.shape[1] // _RUN * _RUN
    runs = rows[:, :whole].unflatten(1, (-1, _RUN)).norm(dim=2)
    return torch.cat([runs, rows[:, whole:]], 1).double().norm(dim=1)


def scaled(rows: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """Each row times its float64 factor, which may be too small for float32."""
    if _is_long(rows) and _is_safe(factors):
        out = None if rows.requires_grad or factors.requires_grad else _empty_like(rows)
        return torch.mul(rows, factors.float()[:, None], out=out)
    return by_columns(rows, lambda block: block * factors[:, None], len(rows))


def _empty_like(rows: torch.Tensor) -> torch.Tensor:
    """Allocate float32 rows on the CPU. NumPy asks for huge pages, which fill several times faster.

    They are aligned as torch's own are, since the order of a product's sums can depend on that.
    """
    memory = torch.from_numpy(np.empty(rows.numel() + 16, np.float32))
    first = -memory.data_ptr() % 64 // 4
    return memory[first : first + rows.numel()].view(rows.shape)


def scale_in_place(rows: torch.Tensor, factors: torch.Tensor) -> None:
    """As `scaled`, with no copy."""
    if _is_long(rows) and _is_safe(factors):
        factors = factors.float()
    for columns in column_blocks(rows):
        rows[:, columns] *= factors[:, None]


def combination(rows: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """(d,) the sum of the rows, each times its float64 factor."""
    ordinary = _is_long(rows) and _is_safe(factors[factors != 0].abs())
    if ordinary and (total := factors.float() @ rows).sum().isfinite():
        return total
    return by_columns(rows, lambda block: factors @ block.double())


def sign_sums(rows: torch.Tensor) -> torch.Tensor:
    """(d,) the sum of the signs in each column."""
    return by_columns(rows, lambda block: block.sign().sum(0))


def clip_factors(lengths: torch.Tensor, bound: torch.Tensor | float) -> torch.Tensor:
    """min(1, bound / length), and 1 for a zero vector."""
    return torch.where(lengths > bound, bound / lengths, 1.0)


def squared_distances(rows: torch.Tensor) -> torch.Tensor:
    """(n, n) float64 squared distances. They are symmetric, and exactly 0 between equal rows.

    Computing them from inner products is fast, but loses precision for close rows. Those are
    measured again.
    """
    if not _is_long(rows):
        return _summed_by_pair(rows, lambda block: torch.pdist(block).square())
    if (products := float32_products(rows)) is not None:
        distances = _from_products(rows, products, CLOSE["float32"])
    else:
        distances = _from_products(rows, inner_products(rows), CLOSE["float64"])
    first = (distances == 0).byte().argmax(1)  # Equal rows must tie exactly.
    return distances[first][:, first]


def float32_products(rows: torch.Tensor) -> torch.Tensor | None:
    """A faster `inner_products`, or None if the rows rule it out. `CLOSE` gives its accuracy."""
    if not _is_long(rows):
        return None
    n = len(rows)
    total = rows.new_zeros(n, n, dtype=torch.float64)
    for block in rows.split(4 * _RUN, 1):
        for first in range(0, n, _BAND):
            total[first : first + _BAND, first:] += block[first : first + _BAND] @ block[first:].T
    return total.triu() + total.triu(1).T if _is_safe(total.diagonal().sqrt()) else None


def _from_products(rows: torch.Tensor, products: torch.Tensor, least: float) -> torch.Tensor:
    """Turn products into distances. Close rows are measured again, centred on one of them."""
    from scipy.sparse.csgraph import connected_components

    sizes = products.diagonal()[:, None] + products.diagonal()
    distances = (sizes - products - products.T).triu(1)
    distances = distances + distances.T
    close = (distances < least * sizes).fill_diagonal_(False)
    if close.any():
        groups = torch.from_numpy(connected_components(close.numpy())[1])
        for group in groups[close.any(1)].unique():
            members = (groups == group).nonzero()[:, 0]
            own = rows if len(members) == len(rows) else rows.index_select(0, members)
            about = inner_products(own, own[0])
            distances[members[:, None], members] = _from_products(own, about, CLOSE["float64"])
    return distances


def manhattan_distances(rows: torch.Tensor) -> torch.Tensor:
    """(n, n) float64 sums of absolute differences."""
    return _summed_by_pair(rows, lambda block: torch.pdist(block, 1))


def _summed_by_pair(
    rows: torch.Tensor, function: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    n = len(rows)
    first, second = torch.triu_indices(n, n, 1, device=rows.device).unbind()
    pairs = rows.new_zeros(first.shape, dtype=torch.float64)
    for columns in column_blocks(rows):
        pairs += function(rows[:, columns].double())
    upper = pairs.new_zeros(n, n).index_put_((first, second), pairs)
    return upper + upper.T


def inner_products(rows: torch.Tensor, centre: torch.Tensor | None = None) -> torch.Tensor:
    """(n, n) float64 inner products of the rows, taken about a (d,) centre if one is given."""
    total = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    for columns in column_blocks(rows):
        block = rows[:, columns].double()
        if centre is not None:
            block = block - centre[columns]
        total.addmm_(block, block.T)
    return total


def cosines(rows: torch.Tensor, centre: torch.Tensor | None = None) -> torch.Tensor:
    """(n, n) float64 cosines between rows, about a centre if given; 0 where either is zero."""
    products = inner_products(rows, centre)
    lengths = products.diagonal().sqrt()
    return _cosine(products, lengths[:, None] * lengths)


def cosines_with(rows: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    """(n,) float64 cosines with a (d,) vector; 0 where either is zero."""
    lengths, size = norms(rows), norms(vector[None])
    short = _is_long(rows) and vector.dtype == rows.dtype and _is_safe(torch.cat([lengths, size]))
    products = rows.new_zeros(len(rows), dtype=torch.float64)
    for columns in column_blocks(rows):
        block, aim = rows[:, columns], vector[columns]
        products += block @ aim if short else block.double() @ aim.double()
    return _cosine(products, lengths * size)


def _cosine(products: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    return torch.where(lengths > 0, products / lengths, 0.0).clamp(-1, 1)


def hessian_product(
    steps: Sequence[torch.Tensor], changes: Sequence[torch.Tensor], v: torch.Tensor
) -> torch.Tensor:
    """`Hv`, from k steps S of the parameters and the changes Y of the gradient that they caused.

    `Hv = cv − [cS, Y]·[[cSᵀS, L], [Lᵀ, −D]]⁻¹·[cSᵀv; Yᵀv]`, where `c = yᵀs / sᵀs` for the newest
    pair, and L and D are the strict lower triangle and the diagonal of `SᵀY`. All must be finite.
    """
    k, vectors = len(steps), [*steps, *changes, v]
    products = v.new_zeros(len(vectors), len(vectors), dtype=torch.float64)
    for columns in column_blocks(v.expand(len(vectors), -1)):
        block = torch.stack([vector[columns] for vector in vectors]).double()
        products.addmm_(block, block.T)
    ss, sy = products[:k, :k], products[:k, k:-1]
    c = torch.where(ss[-1, -1] > 0, sy[-1, -1] / ss[-1, -1], 0.0)
    lower = sy.tril(-1)
    middle = torch.cat([torch.cat([c * ss, lower], 1), torch.cat([lower.T, -sy.diag().diag()], 1)])
    scale = torch.cat([c.expand(k), c.new_ones(k)])
    factors = scale * (torch.linalg.pinv(middle, hermitian=True) @ (scale * products[:-1, -1]))
    product = c * v.double()
    for factor, vector in zip(factors, vectors[:-1], strict=True):
        product -= factor * vector.double()
    return product
