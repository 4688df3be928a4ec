from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import clip_factors, column_blocks, norms
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register
from fl.settings.values import Share, floor_share


@register
class LASA(Defense):
    """Sparsify the updates, and in each tensor average those of usual length and usual signs.

    1. Clip each update to the lower median norm.
    2. In each update, pool the tensors with two or more axes. Only values larger in magnitude than
       the `floor((1 − sparsity) · size)`-th largest stay; the others become 0.
    3. In each tensor, take every client's norm and its balance of signs,
       `(positives − negatives) / non-zeros`.
    4. Turn both into `|x − median| / deviation` across the clients. Average the tensor over those
       below both radii or, if there are none, over everyone.

    A client is left out tensor by tensor, so LASA has no detection rates. The score is the share of
    the tensors that left it out. It needs no f.

    Source: Xu, Zhang and Hu, *Achieving Byzantine-Resilient Federated Learning via Layer-Adaptive
    Sparsified Model Aggregation*, WACV 2025, as its code has it.

    In that code, one client's zero tensor or a measure on which all agree gives NaN, and turns off
    both tests for the tensor. Here the first has the balance 0, and everyone passes the second. The
    code screens BatchNorm statistics like other tensors, and so does `update_vector: state_dict`;
    otherwise they become their median.

    Family: outlier filters.
    """

    name = "lasa"
    kind = "reduce"

    sparsity: Annotated[Share, Field(lt=1), Range(0, 0.7)] = 0.3
    """The share of each update's weights that becomes 0."""
    norm_radius: Annotated[PositiveFloat, Range(0.5, 3, log=True)] = 1.0
    """The deviations by which a tensor's norm may differ from the median."""
    sign_radius: Annotated[PositiveFloat, Range(0.5, 3, log=True)] = 1.0
    """The same for its balance of signs."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        network, rows = server.need("network"), updates.rows
        sparse = {n: span for n, span in network.layers.items() if len(network.shapes[n]) > 1}
        floors, lengths = self._floors(rows, list(sparse.values())), norms(rows)
        factors = clip_factors(lengths, lengths.median())
        update, misses = torch.empty_like(rows[0]), torch.zeros_like(lengths)
        for name, span in network.layers.items():
            layer, floor = rows[:, span], floors if name in sparse else torch.zeros_like(floors)
            usual = self._usual(_prepared(layer, floor, factors))
            shares = updates.weights.double() * usual
            for columns, block in _prepared(layer, floor, factors):
                update[span][columns] = shares @ block / shares.sum()
            misses += ~usual
        return updates.scored(misses / len(network.layers)).reduced_to(update)

    def _floors(self, rows: torch.Tensor, spans: list[slice]) -> torch.Tensor:
        """(n,) the magnitude that a value of those spans must exceed to stay."""
        size = sum(span.stop - span.start for span in spans)
        if not (size and self.sparsity):
            return rows.new_zeros(len(rows))
        rank = size + 1 - max(1, floor_share(1 - self.sparsity, size))
        pooled = (torch.cat([row[span] for span in spans]).abs_() for row in rows)
        return torch.stack([values.kthvalue(rank).values for values in pooled])

    def _usual(self, blocks: Iterator[tuple[slice, torch.Tensor]]) -> torch.Tensor:
        """(n,) the clients whose version of this tensor is averaged."""
        sums = [
            torch.stack([block.square().sum(1), block.sign().sum(1), block.sign().abs().sum(1)])
            for _, block in blocks
        ]
        squares, signs, counts = torch.stack(sums).sum(0)
        usual = _within(squares.sqrt(), self.norm_radius)
        usual &= _within(signs / counts.clamp(min=1), self.sign_radius)
        return usual | ~usual.any()


def _prepared(
    layer: torch.Tensor, floors: torch.Tensor, factors: torch.Tensor
) -> Iterator[tuple[slice, torch.Tensor]]:
    """The tensor, sparsified and clipped, in float64 blocks of columns."""
    for columns in column_blocks(layer):
        block = layer[:, columns]
        yield columns, block * (block.abs() > floors[:, None]) * factors[:, None]


def _within(values: torch.Tensor, radius: float) -> torch.Tensor:
    gaps = (values - values.quantile(0.5)).abs()
    return (gaps < radius * values.std(correction=0)) | (gaps == 0)
