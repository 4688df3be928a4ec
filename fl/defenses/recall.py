"""Sparing the work that an attack's queries share: the honest rows are the same in each."""

from __future__ import annotations

from collections.abc import Callable

from fl.defenses.base import Server
from fl.defenses.updates import Updates
from fl.lazy import torch


def by_row(
    key: str,
    measure: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    updates: Updates,
    server: Server,
) -> torch.Tensor:
    """`measure(rows, stats)`, which must treat each row apart and alike throughout the round."""
    rows, stats, cache = updates.rows, updates.stats, server.query_cache
    if cache is None:
        return measure(rows, stats)
    if key not in cache or cache[key][0].shape != rows.shape:
        cache[key] = rows.clone(), stats.clone(), measure(rows, stats)
        return cache[key][2].clone()
    old_rows, old_stats, values = cache[key]
    new = ((rows != old_rows).any(1) | (stats != old_stats).any(1)).nonzero()[:, 0]
    if len(new):
        old_rows[new], old_stats[new] = rows[new], stats[new]
        values[new] = measure(rows[new], stats[new])
    return values.clone()
