"""The record that each stage of a defense maps to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fl.defenses.numerics import combination, median
from fl.errors import InputError
from fl.lazy import torch


@dataclass(frozen=True)
class Updates:
    """r rows that came from the n clients of a round. Stages never write into these tensors."""

    rows: torch.Tensor
    """(r, d) updates."""
    stats: torch.Tensor
    """(r, s) BatchNorm statistics; s is 0 for a model without any."""
    weights: torch.Tensor
    """(r,) positive relative weights in a mean."""
    sources: torch.Tensor
    """(r, n): the share of each client in each row."""
    scores: torch.Tensor | None = None
    """(n,): what the defense judged each client by, or NaN where it did not look."""
    judged: bool = False
    """Whether a stage gave verdicts. Detection rates have no meaning otherwise."""
    bound: torch.Tensor | None = None
    """The norm to which an earlier stage clipped the rows."""
    round_clients: torch.Tensor | None = None
    """(n,): the ids from which `clients` picks."""
    round_sizes: torch.Tensor | None = None
    """(n,): the example counts from which `sizes` picks."""
    owners: torch.Tensor | None = None
    """(r,): each row's place among the n, where its largest source does not tell it."""
    higher_is_better: bool = False
    """Whether high `scores` are trusted, and not suspected."""

    @classmethod
    def of(cls, rows: torch.Tensor, stats: torch.Tensor) -> Updates:
        n = len(rows)
        return cls(
            rows, stats, rows.new_ones(n), torch.eye(n, dtype=rows.dtype, device=rows.device)
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def clients(self) -> torch.Tensor:
        """(r,) the lasting id of each row's client. A mean of several, as a bucket is, has none."""
        if self.mixed:
            raise InputError(
                "A defense asks which client each row comes from, but an earlier stage, such as "
                "buckets, has mixed several clients into a row. Leave that stage out."
            )
        return self._of_rows(self.round_clients)

    @property
    def mixed(self) -> bool:
        """Whether some row is no one client's."""
        owned = self.owners is not None and len(self.owners) == len(self)
        return not owned and bool(((self.sources > 0).sum(1) > 1).any())

    @property
    def sizes(self) -> torch.Tensor:
        """(r,) that client's number of examples."""
        return self._of_rows(self.round_sizes)

    def _of_rows(self, values: torch.Tensor | None) -> torch.Tensor:
        if values is None:
            raise InputError("These Updates were made by hand, so they know of no clients.")
        return values[self.places.to(values.device)]

    @property
    def places(self) -> torch.Tensor:
        """(r,) where each row's client stands among the n."""
        if self.owners is not None and len(self.owners) == len(self):
            return self.owners
        return self.sources.argmax(1)

    def with_rows(self, rows: torch.Tensor) -> Updates:
        return replace(self, rows=rows)

    def per_row(self, values: torch.Tensor) -> torch.Tensor:
        """(r,) from one value for each of the n clients, such as `Server.sizes`."""
        return self.sources @ values.to(self.sources)

    def scored(self, scores: torch.Tensor, *, higher_is_better: bool = False) -> Updates:
        """Record (r,) scores under the rows' clients. In a chain, the first scores stand."""
        if self.scores is not None:
            return self
        shares = self.sources.double()
        total = torch.where(shares > 0, shares * scores[:, None], 0.0).sum(0)
        return replace(self, scores=total / shares.sum(0), higher_is_better=higher_is_better)

    def take(self, index: torch.Tensor) -> Updates:
        """Only these rows, given as positions or as a mask, with no verdict on the others."""
        if isinstance(index, torch.Tensor) and index.dtype == torch.bool:
            index = index.nonzero()[:, 0]  # One host sync, where a mask would cost four.
        return replace(
            self,
            rows=_selected(self.rows, index),
            stats=self.stats[index],
            weights=self.weights[index],
            sources=self.sources[index],
            owners=None if self.owners is None else self.places[index],
        )

    def keep(self, index: torch.Tensor) -> Updates:
        """Only these rows, given as positions or as a mask. The others count as rejected."""
        return replace(self.take(index), judged=True)

    def keep_lowest(self, scores: torch.Tensor, count: int) -> Updates:
        """The `count` rows with the lowest scores, in order. A tie keeps the earlier row."""
        return self.scored(scores).keep(scores.argsort(stable=True)[:count].sort().values)

    def weighted(self, factors: torch.Tensor) -> Updates:
        """Multiply the weights by (r,) factors. Rows left with no weight leave."""
        weighted = replace(self, weights=(self.weights * factors).to(self.weights))
        present = weighted.weights > 0
        return weighted if present.all() else weighted.take(present)

    def mean(self) -> Updates:
        """The weighted mean, of the statistics too. Of no rows, there is none."""
        if len(self) == 0:
            return self
        share = (self.weights / self.weights.sum())[None]
        return replace(
            self,
            rows=share @ self.rows,
            stats=share @ self.stats,
            weights=self.weights.new_ones(1),
            sources=share @ self.sources,
        )

    def scaled_mean(self, trust: torch.Tensor, factors: torch.Tensor) -> Updates:
        """The mean of the rows times their factors, weighted by trust; no trust is a rejection.

        Both are (r,) and float64. No row is copied.
        """
        weights = self.weights * trust
        if not weights.any():
            return self.keep(weights > 0)
        shares = weights / weights.sum()
        update = combination(self.rows, torch.where(shares > 0, shares * factors, 0.0))
        stats = shares.to(self.stats)[None] @ self.stats
        return replace(self.reduced_to(update, shares), stats=stats, judged=True)

    def reduced_to(self, update: torch.Tensor, shares: torch.Tensor | None = None) -> Updates:
        """A (d,) aggregate that is no mean of rows. The statistics become their median.

        `shares` are the rows' parts in it, equal by default.
        """
        sources = self.sources.mean(0) if shares is None else shares.to(self.sources) @ self.sources
        return replace(
            self,
            rows=update[None],
            stats=median(self.stats)[None],
            weights=self.weights.new_ones(1),
            sources=sources[None],
        )


def _selected(rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`rows[index]`. Where `index_select` means the same, a CPU does it several times faster."""
    plain = isinstance(index, torch.Tensor) and index.dtype == torch.long and index.dim() == 1
    if plain and rows.is_cpu and index.is_cpu and (index >= 0).all():
        return rows.index_select(0, index)
    return rows[index]
