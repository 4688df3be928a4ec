from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.numerics import CLOSE, combination, float32_products, inner_products, median
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register


class _Solution(NamedTuple):
    shares: np.ndarray
    """Each row's share in the geometric median z."""
    distances: np.ndarray
    """Each row's distance from z."""
    cancelled: bool
    """Whether z ever came so close to a row that float32 could not measure their distance."""


@register
class RFA(Defense):
    """The geometric median, by smoothed Weiszfeld steps.

    From `z = mean(u_i)`, repeat `b_i = 1 / max(nu, ‖z − u_i‖)` and `z = Σ b_i u_i / Σ b_i`. When
    every distance is below nu, that is just the mean. The score is the final distance from z. No
    client is rejected, and BatchNorm statistics become their median.

    It stops once `Σ ‖z − u_i‖` changes by at most `tolerance` of its value and z moves by at most
    `tolerance` of the median distance. The second test is ours: one huge update passes the first
    far too early.

    Source: Pillutla et al., *Robust Aggregation for Federated Learning*, IEEE Transactions on
    Signal Processing, 2022.

    The original and the XMAM paper weight clients by their examples, as `weighting: size` does
    here. The XMAM code does not. ByzFL starts from zero and takes three steps by default.

    Family: robust averages.
    """

    name = "rfa"
    aliases = ("geometric_median",)
    kind = "reduce"
    origin_free = True

    nu: Annotated[PositiveFloat, Range(1e-6, 1, log=True)] = 1e-6
    """The smoothing distance. 0.1 under `preset: xmam`."""
    steps: PositiveInt = 500
    """The most steps. 5 under `preset: xmam` with `protocol: authors`."""
    tolerance: NonNegativeFloat = 1e-5
    """The relative change at which it stops."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.preset != "xmam":
            return {}
        return {"nu": 0.1, "steps": 5} if context.protocol == "authors" else {"nu": 0.1}

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows, sizes = updates.rows, server.shares(updates).cpu().numpy()
        # z is a mix of the rows, so the steps need only their inner products.
        quick = float32_products(rows)
        solved = None if quick is None else self._solve(quick.numpy(), sizes)
        if solved is None or solved.cancelled:
            # Centred on the median, most rows are short, so their products lose few digits.
            solved = self._solve(inner_products(rows, median(rows)).cpu().numpy(), sizes)
        shares, distances = (torch.from_numpy(values).to(rows.device) for values in solved[:2])
        return updates.scored(distances).reduced_to(combination(rows, shares), shares)

    def _solve(self, products: np.ndarray, sizes: np.ndarray) -> _Solution:
        def lengths(mixes: np.ndarray) -> np.ndarray:
            return np.sqrt(((mixes @ products) * mixes).sum(-1).clip(min=0))

        def cancels(shares: np.ndarray, distances: np.ndarray) -> bool:
            squares = products.diagonal()
            terms = squares + (shares @ np.sqrt(squares)) ** 2
            return bool((distances**2 < CLOSE["float32"] * terms).any())

        each = np.eye(len(products))
        shares, weights = sizes, sizes / sizes.max()
        distances = lengths(each - shares)
        cancelled = cancels(shares, distances)
        for _ in range(self.steps):
            before, total = shares, (weights * distances).sum()
            pull = weights / np.maximum(self.nu, distances)
            shares = pull / pull.sum()
            distances = lengths(each - shares)
            cancelled |= cancels(shares, distances)
            after = (weights * distances).sum()
            flat = abs(total - after) <= self.tolerance * after
            if flat and lengths(shares - before) <= self.tolerance * np.median(distances):
                break
        return _Solution(shares, distances, cancelled)
