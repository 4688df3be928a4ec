"""Bounds on single layers and on BatchNorm statistics, which a bound on the whole norm misses."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from pydantic import PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.clipping import two_thirds
from fl.defenses.numerics import (
    clip_factors,
    column_blocks,
    median,
    norms,
    scale_in_place,
)
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class ClipLayers(Defense):
    """Clip each parameter tensor of an update to a multiple of that tensor's median norm.

    An update of ordinary length can then no longer spend all of it on one small layer, such as the
    last. No client is rejected.

    Source: this project.
    """

    name = "clip_layers"
    kind = "map"

    factor: Annotated[PositiveFloat, Range(0.5, 3, log=True)] = 1.25
    """The multiple of the median norm."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows = updates.rows.clone()
        layers = [rows[:, span] for span in server.need("network").layers.values()]
        lengths = torch.stack([norms(layer) for layer in layers])
        factors = clip_factors(lengths, self.factor * lengths.quantile(0.5, dim=1, keepdim=True))
        for layer, factor in zip(layers, factors, strict=True):
            scale_in_place(layer, factor)
        return updates.with_rows(rows)


@register
class ClipInputs(Defense):
    """In each hidden linear layer, clip what an update does with each single input.

    A backdoor works best on an input that honest data leaves constant, such as a corner's pixel or
    a dormant unit, since no honest client undoes what is planted there. For a constant input `x`,
    its column of an honest update is `x` times the bias's update `b`. So let `x` be the median,
    over the updates, of each column's least-squares factor on `b`, or 0 if there is no bias. What
    is left of a column beside `x·b` is clipped to `factor` times the norm that a third of the
    updates exceed there.

    An input that varies for under a third of the round's clients is therefore not learned from,
    whether it is a trigger or a rare category. Convolutions and the last layer are left alone. No
    client is rejected.

    Source: this project.
    """

    name = "clip_inputs"
    kind = "map"

    factor: Annotated[PositiveFloat, Range(1, 8, log=True)] = 3.0
    """The multiple of that norm."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        network, rows = server.need("network"), updates.rows.clone()
        for name, layer in network.module.named_modules():
            span = network.trainable.get(f"{name}.weight")
            if span and isinstance(layer, torch.nn.Linear) and name != network.layout.head:
                bias = network.trainable.get(f"{name}.bias")
                matrices = rows[:, span].unflatten(1, layer.weight.shape)
                self._clip(matrices, None if bias is None else rows[:, bias])
        return updates.with_rows(rows)

    def _clip(self, matrices: torch.Tensor, biases: torch.Tensor | None) -> None:
        """Clip (r, outputs, inputs) weight updates in place, given (r, outputs) bias updates."""
        for columns in column_blocks(matrices):
            left = block = matrices[:, :, columns]
            if biases is not None:
                fits = (biases[:, None] @ block)[:, 0] / biases.square().sum(1, keepdim=True)
                left = block.addcmul(biases[:, :, None], median(fits.nan_to_num(0, 0, 0)), value=-1)
            lengths = left.square().sum(1).sqrt()
            excess = 1 - clip_factors(lengths, self.factor * two_thirds(lengths))
            block.addcmul_(left, excess[:, None], value=-1)


@register
class MedianStats(Defense):
    """Give every update the median of the BatchNorm statistics.

    A mean that follows then cannot be moved by a minority's false statistics.

    Source: this project.
    """

    name = "median_stats"
    kind = "map"
    origin_free = True

    def __call__(self, updates: Updates, server: Server) -> Updates:
        return replace(updates, stats=median(updates.stats).expand_as(updates.stats))
