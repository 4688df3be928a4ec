"""The updates of a round, as one stage of a defense passes them to the next."""

from __future__ import annotations

from dataclasses import dataclass

from fl.defenses.numerics import combination, median
from fl.errors import InputError
from fl.frozen import changed
from fl.lazy import torch


@dataclass(frozen=True)
class Updates:
    """The r rows that are left of the updates of a round's n clients.

    At first each row is one client's update. A stage may drop, change or mix rows, and `sources`
    tracks where each came from. The methods return new `Updates`. Never change the tensors in
    place.
    """

    rows: torch.Tensor
    """(r, d) updates."""
    stats: torch.Tensor
    """(r, s) BatchNorm statistics; s is 0 for a model without any."""
    weights: torch.Tensor
    """(r,) the rows' relative weights in a mean. All are positive."""
    sources: torch.Tensor
    """(r, n): the share of each client in each row."""
    scores: torch.Tensor | None = None
    """(n,) the defense's score of each client, or NaN for a client that it did not score."""
    judged: bool = False
    """Whether a stage has accepted or rejected clients. Otherwise there are no detection rates."""
    bound: torch.Tensor | None = None
    """The norm to which an earlier stage clipped the rows."""
    round_clients: torch.Tensor | None = None
    """(n,) the ids of all the round's clients."""
    round_sizes: torch.Tensor | None = None
    """(n,) the example counts of all the round's clients."""
    owners: torch.Tensor | None = None
    """(r,) the position of each row's client among the n. A stage sets it if it mixes rows that
    still belong to one client each, as `nnm` does.
    """
    higher_is_better: bool = False
    """True if a high score means a trusted client. By default it means a suspect one."""

    @classmethod
    def of(cls, rows: torch.Tensor, stats: torch.Tensor) -> Updates:
        """Make `Updates` with one row for each client, and equal weights.

        Args:
            rows: (n, d) updates.
            stats: (n, s) BatchNorm statistics.
        """
        n = len(rows)
        return cls(
            rows, stats, rows.new_ones(n), torch.eye(n, dtype=rows.dtype, device=rows.device)
        )

    def __len__(self) -> int:
        return self.rows.shape[0]

    @property
    def clients(self) -> torch.Tensor:
        """(r,) the id of each row's client. A row that mixes clients has none, and raises."""
        if self.mixed:
            raise InputError(
                "A defense asks which client each row comes from, but an earlier stage, such as "
                "buckets, has mixed several clients into a row. Leave that stage out."
            )
        return self._of_rows(self.round_clients)

    @property
    def mixed(self) -> bool:
        """Whether some row is a mix that belongs to no single client."""
        owned = self.owners is not None and len(self.owners) == len(self)
        return not owned and bool(((self.sources > 0).sum(1) > 1).any())

    @property
    def sizes(self) -> torch.Tensor:
        """(r,) the number of examples of each row's client."""
        return self._of_rows(self.round_sizes)

    def _of_rows(self, values: torch.Tensor | None) -> torch.Tensor:
        if values is None:
            raise InputError(
                "These Updates know of no clients: they were made by hand, or secure_groups hides "
                "the clients from the defense."
            )
        return values[self.places.to(values.device)]

    @property
    def places(self) -> torch.Tensor:
        """(r,) the position of each row's client among the round's n clients."""
        if self.owners is not None and len(self.owners) == len(self):
            return self.owners
        return self.sources.argmax(1)

    def with_rows(self, rows: torch.Tensor) -> Updates:
        """Replace the rows, and keep everything else.

        Args:
            rows: (r, d) new updates, in the same order.
        """
        return changed(self, rows=rows)

    def per_row(self, values: torch.Tensor) -> torch.Tensor:
        """Turn one value for each client into (r,) values. A mixed row gets its clients' mean.

        Args:
            values: (n,) values, such as `server.sizes`.
        """
        return self.sources @ values.to(self.sources)

    def per_client(self, values: torch.Tensor) -> torch.Tensor:
        """Turn one value for each row into (n,) values. A client without a row gets NaN.

        Args:
            values: (r,) values. A client that is mixed into several rows gets their weighted mean.
        """
        shares = self.sources.double()
        if self.owners is not None and len(self.owners) == len(self):
            shares = torch.zeros_like(shares).scatter_(1, self.owners[:, None], 1.0)
        return torch.where(shares > 0, shares * values[:, None], 0.0).sum(0) / shares.sum(0)

    def scored(self, scores: torch.Tensor, *, higher_is_better: bool = False) -> Updates:
        """Record a score for each row's client. In a chain, only the first scores are kept.

        Args:
            scores: (r,) one score for each row.
            higher_is_better: True if a high score means a trusted client.
        """
        if self.scores is not None:
            return self
        shares = self.sources.double()
        total = torch.where(shares > 0, shares * scores[:, None], 0.0).sum(0)
        return changed(self, scores=total / shares.sum(0), higher_is_better=higher_is_better)

    def take(self, index: torch.Tensor) -> Updates:
        """Select rows without setting `judged`. To reject the others, use `keep`.

        Args:
            index: The positions of the rows, or an (r,) mask.
        """
        if isinstance(index, torch.Tensor) and index.dtype == torch.bool:
            index = index.nonzero()[:, 0]  # The host waits for a GPU once, not four times.
        return changed(
            self,
            rows=_selected(self.rows, index),
            stats=self.stats[index],
            weights=self.weights[index],
            sources=self.sources[index],
            owners=None if self.owners is None else self.places[index],
        )

    def keep(self, index: torch.Tensor) -> Updates:
        """Keep only some rows. The others count as rejected.

        Args:
            index: The positions of the rows to keep, or an (r,) mask.
        """
        return changed(self.take(index), judged=True)

    def keep_lowest(self, scores: torch.Tensor, count: int) -> Updates:
        """Record the scores, and keep the rows with the lowest ones, in their order.

        Args:
            scores: (r,) one score for each row. Of tied rows, the earlier is kept.
            count: The number of rows to keep.
        """
        return self.scored(scores).keep(scores.argsort(stable=True)[:count].sort().values)

    def weighted(self, factors: torch.Tensor) -> Updates:
        """Change the rows' weights in the mean.

        Args:
            factors: (r,) factors on the weights. A row whose weight becomes 0 is removed.
        """
        weighted = changed(self, weights=(self.weights * factors).to(self.weights))
        present = weighted.weights > 0
        return weighted if present.all() else weighted.take(present)

    def mean(self) -> Updates:
        """Reduce the rows and their statistics to the weighted mean. No rows give no rows."""
        if len(self) == 0:
            return self
        share = (self.weights / self.weights.sum())[None]
        return changed(
            self,
            rows=share @ self.rows,
            stats=share @ self.stats,
            weights=self.weights.new_ones(1),
            sources=share @ self.sources,
        )

    def scaled_mean(self, trust: torch.Tensor, factors: torch.Tensor) -> Updates:
        """Reduce to a weighted mean of scaled rows, without making a scaled copy of them.

        Args:
            trust: (r,) float64 factors on the weights. A row with the trust 0 is rejected.
            factors: (r,) float64 factors on the rows themselves, such as those of clipping.
        """
        weights = self.weights * trust
        if not weights.any():
            return self.keep(weights > 0)
        shares = weights / weights.sum()
        update = combination(self.rows, torch.where(shares > 0, shares * factors, 0.0))
        stats = shares.to(self.stats)[None] @ self.stats
        return changed(self.reduced_to(update, shares), stats=stats, judged=True)

    def reduced_to(self, update: torch.Tensor, shares: torch.Tensor | None = None) -> Updates:
        """Reduce to an aggregate that the defense has computed. The statistics become their median.

        Args:
            update: (d,) the aggregate.
            shares: (r,) each row's share in it, for the records. By default they are equal.
        """
        sources = self.sources.mean(0) if shares is None else shares.to(self.sources) @ self.sources
        return changed(
            self,
            rows=update[None],
            stats=median(self.stats)[None] if self.stats.shape[1] else self.stats.new_empty(1, 0),
            weights=self.weights.new_ones(1),
            sources=sources[None],
        )


def _selected(rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """Return `rows[index]`. On a CPU, `index_select` is several times faster where it applies."""
    plain = isinstance(index, torch.Tensor) and index.dtype == torch.long and index.dim() == 1
    if plain and rows.is_cpu and index.is_cpu and (index >= 0).all():
        return rows.index_select(0, index)
    return rows[index]
