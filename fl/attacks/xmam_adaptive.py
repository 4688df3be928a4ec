"""XMAM's adaptive attacks: oppose the honest signs, as strongly as one defense allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted, length, projections
from fl.defenses import xmam
from fl.defenses.krum import Krum, krum_scores
from fl.defenses.numerics import norms, sign_sums, squared_distances
from fl.lazy import torch
from fl.settings.method import Context, Method
from fl.settings.registry import register

SMALLEST = 1e-10


class Shrinking(Crafted):
    searches: ClassVar[bool] = True
    sums_own_signs: ClassVar[bool]

    start: Annotated[float, Field(gt=0, le=1e30)] = 1.0
    """The first `λ`; 0.1 under `protocol: authors`."""
    signs: Literal["of_sum", "summed"] = "of_sum"
    """`s` is the sign of the sum or, under `protocol: authors`, the sum of the signs."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"start": 0.1, "signs": "summed"} if context.protocol == "authors" else {}

    def judge(self, trained: UpdatesView, view: View, p: torch.Tensor) -> Callable[[float], bool]:
        """A function that tells whether the defense keeps an attacker if all send `λ·p`."""
        raise NotImplementedError

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        own, known = trained.own.rows, trained.known.rows
        if self.signs == "of_sum":
            p = -(own.sum(0) + known.sum(0)).sign()
        else:
            p = -sign_sums(known) - (sign_sums(own) if self.sums_own_signs else 0)
        kept, size = self.judge(trained, view, p), self.start
        while size > SMALLEST and not kept(size):
            size /= 2
        return self.strength * size * p


@register
class KrumAdaptive(Shrinking):
    """Against Krum: the largest step against the honest signs that Krum would choose.

    All attackers send `−strength·λ·s`, where `s = sign(Σ uᵢ)` over all `n` honest updates, theirs
    included. `λ` is halved from `start` until Krum with `f = m` picks one of them, or until
    `λ ≤ 1e-10`. Where `n < 2m + 3`, the simulated Krum lowers `f` as the real one does. A tie
    counts as a rejection. With no benign client, they send honest updates.

    Source: XMAM (arXiv 2212.13675), after Fang, Cao, Jia and Gong, USENIX Security 2020.

    - The paper's prose halves `λ` when the attack passes. Its code, and ours, halve on rejection.
    - The code starts at 0.1 and takes `s = Σ sign(uᵢ)`, as `protocol: authors` does.
    """

    name: ClassVar[str] = "krum_adaptive"
    sums_own_signs: ClassVar[bool] = True

    def parts(self) -> tuple[Method, ...]:
        return (Krum(f=0),)

    def judge(self, trained: UpdatesView, view: View, p: torch.Tensor) -> Callable[[float], bool]:
        # Only the distances to λp change, and they follow from two numbers for each client.
        rows = trained.known.rows
        k, m = len(rows), len(trained.own.rows)
        distances = torch.zeros(k + m, k + m, dtype=torch.float64)
        distances[:k, :k] = squared_distances(rows).cpu()
        squares, along = norms(rows).square().cpu(), projections(rows, p, 0 * p).cpu()
        p_square, f = float(length(p)) ** 2, min(m, Krum.largest_f(k + m))

        def kept(size: float) -> bool:
            to_ours = squares - 2 * size * along + size**2 * p_square
            distances[k:, :k], distances[:k, k:] = to_ours, to_ours[:, None]
            return bool(krum_scores(distances, f).argmin() >= k)

        return kept


@register
class XmamAdaptive(Shrinking):
    """Against XMAM: the largest step against the honest signs that joins the largest cluster.

    All attackers send `−strength·λ·s`, where `s = sign(Σ uᵢ)` over all `n` honest updates, theirs
    included. `λ` is halved from `start` until XMAM, with the all-ones probe, keeps one of them,
    or until `λ ≤ 1e-10`. With no benign client, they send honest updates.

    Source: XMAM (arXiv 2212.13675).

    - The paper's prose halves `λ` when the attack passes. Its code, and ours, halve on rejection.
    - The code starts at 0.1 and takes `s = Σ sign(uᵢ)` over the benign clients alone, as
      `protocol: authors` does.
    """

    name: ClassVar[str] = "xmam_adaptive"
    sums_own_signs: ClassVar[bool] = False

    noise_can_win: bool = False
    """That parameter of the simulated `xmam`; true under `protocol: authors`."""
    precision: Literal["float64", "float32"] = "float64"
    """That parameter of the simulated `xmam`; `float32` under `protocol: authors`."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return super().defaults(context) | xmam.SlouFilter.defaults(context)

    def parts(self) -> tuple[Method, ...]:
        return (xmam.SlouFilter(),)

    def judge(self, trained: UpdatesView, view: View, p: torch.Tensor) -> Callable[[float], bool]:
        # The benign SLOUs do not depend on λ, so they are computed once.
        def examine(rows: torch.Tensor) -> np.ndarray:
            points = xmam.slous(view.network, rows, view.stats, None, self.precision).cpu().numpy()
            return points[np.isfinite(points).all(1)]

        benign, m = examine(trained.known.rows), len(trained.own.rows)

        def kept(size: float) -> bool:
            ours = examine(size * p[None]).repeat(m, 0)
            if not len(ours):
                return False
            points = xmam.project(np.concatenate([benign, ours]))
            cluster = xmam.largest_cluster(points, noise_can_win=self.noise_can_win)
            return cluster is None or bool(cluster[-m:].any())

        return kept
