"""The search of the adaptive attacks: for the most harmful update that a defense accepts.

A candidate is an origin plus a step along a direction. A query runs a copy of the defense on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from fl.attacks.base import ClientUpdates, UpdatesView, View
from fl.attacks.crafted import length, mean_std, with_mean_stats
from fl.defenses.numerics import norms
from fl.lazy import torch
from fl.settings.values import in_float32

if TYPE_CHECKING:
    from fl.defenses.apply import Outcome

ORIGINS = ("mean", "own", "clients")
LOWEST, HIGHEST = -6.0, 8.0
"""A step of level `l` is `2**l` times as long as a typical honest update."""
FINEST, COARSEST = 0.25, 4.0
"""The smallest and the largest change of level between two queries."""
LOOK_AHEAD = 3.0
"""The loss is measured as if the attackers had moved the aggregate this many times as far."""
_TIE = 1e-3


@dataclass(frozen=True)
class SearchLine:
    """The candidates `origin + 2**level · scale · direction`, for any level."""

    name: str
    origin: ClientUpdates
    direction: torch.Tensor
    """(d,) of length 1, or (m, d) with one for each attacker."""
    scale: float
    """The length of the step of level 0."""
    turns: bool = False
    """Whether each row is rescaled to the length `scale`, so that a step only rotates it."""

    def at(self, level: float) -> ClientUpdates:
        rows = self.origin.rows.add(self.direction, alpha=in_float32(2**level * self.scale))
        if self.turns:
            rows = self.scale * torch.nn.functional.normalize(rows, dim=1)
        return ClientUpdates(rows, self.origin.stats.expand(len(rows), -1))


class Best(NamedTuple):
    """The most harmful candidate found so far."""

    line: SearchLine
    level: float
    kept: int
    """The number of attackers that the defense keeps."""


class HonestRound:
    """The honest updates' statistics, and the origins of the search. It costs one query."""

    def __init__(self, trained: UpdatesView, view: View) -> None:
        known, self._view = trained.known, view
        self.mean, std = mean_std(known.rows)
        self.std = std.nan_to_num()
        self.scale = float(norms(known.rows).median())
        outcome, ours = trained.simulate(trained.own, None)
        favoured = outcome.shares[~ours].argsort(descending=True, stable=True)
        self.origins = {
            "mean": with_mean_stats(self.mean, known),
            "own": trained.own,
            "clients": known.take(favoured[torch.arange(len(trained.own.rows)) % len(favoured)]),
        }

    def line(self, name: str, origin: ClientUpdates, vector: torch.Tensor) -> SearchLine:
        """Return the line from `origin` along `vector`. `name` starts with the origin's name."""
        lengths = length(vector) if vector.dim() == 1 else norms(vector).clamp(min=1e-30)[:, None]
        return SearchLine(
            name, origin, (vector / lengths).to(vector), self.scale, name.startswith("own")
        )

    def ahead(self, outcome: Outcome) -> ClientUpdates:
        """Return a workshop model `LOOK_AHEAD` times as far from the honest mean as the outcome."""
        view, update = self._view, self.mean.lerp(outcome.update, LOOK_AHEAD)
        columns = view.network.stat_columns
        stats = outcome.stats if columns is None else view.stats + outcome.update[columns]
        return ClientUpdates(update[None, view.parameters], stats[None])


class Search:
    """One round's search. The attack's memory keeps the level that each line has reached."""

    def __init__(
        self,
        trained: UpdatesView,
        view: View,
        budget: int,
        harm: Callable[[Outcome, SearchLine], torch.Tensor],
        highest: float = HIGHEST,
    ) -> None:
        self._highest = highest
        self._trained, self._view, self._harm_of = trained, view, harm
        self._places: dict[str, list[float]] = view.memory.setdefault("places", {})
        self._harm = -math.inf
        self.left = budget
        self.best: Best | None = None

    def explore(
        self, names: Sequence[str], named: Callable[[str], SearchLine], spare: int = 0
    ) -> None:
        """Refine the last winner, try a random candidate, then the other lines in turn."""
        memory = self._view.memory
        leader = memory.get("leader", names[0])
        self.climb(named(leader), min(5, (self.left + 1) // 2))
        if self.left > spare + 2:
            self._jump(named(names[int(self._view.rng.integers(len(names)))]))
        for _ in names:
            if self.left < spare + 2:
                break
            memory["turn"] = (memory.get("turn", 0) + 1) % len(names)
            if names[memory["turn"]] != leader:
                self.climb(named(names[memory["turn"]]), min(3, self.left - spare))
        if self.best:
            memory["leader"] = self.best.line.name

    def climb(self, line: SearchLine, queries: int) -> None:
        """Resume the search on this line. The move doubles after a gain, and else turns back."""
        if min(queries, self.left) < 1:
            return
        level, move = self._places.get(line.name, (0.0, 2.0))
        level = min(level, self._highest)
        harm = self._query(line, level)
        for _ in range(min(queries - 1, self.left)):
            if harm == -math.inf or level == self._highest:
                move = -abs(move)
            other = min(max(level + move, LOWEST), self._highest)
            found = self._query(line, other)
            # Equal harm means that both steps were rejected or clipped, so prefer the shorter.
            gains = move < 0 if math.isclose(found, harm, rel_tol=_TIE) else found > harm
            if gains and other != level:
                level, harm, move = other, found, 2 * move
            else:
                move = -move / 2
            move = math.copysign(min(max(abs(move), FINEST), COARSEST), move)
        self._places[line.name] = [level, move]

    def _jump(self, line: SearchLine) -> None:
        """Try a random level, since a defense may reject one step and yet accept a longer one."""
        before, level = (
            self._harm,
            float(self._view.rng.uniform(min(0, self._highest - 1), self._highest)),
        )
        if self._query(line, level) > before:
            self._places[line.name] = [level, 1.0]

    def _query(self, line: SearchLine, level: float) -> float:
        """Return the harm of one candidate, or −∞ if the defense keeps no attacker."""
        self.left -= 1
        outcome, ours = self._trained.simulate(line.at(level), None)
        kept = int((outcome.kept & ours).sum())
        found = float(self._harm_of(outcome, line)) if kept else -math.inf
        if not math.isfinite(found):
            return -math.inf
        if found > self._harm:
            self._harm, self.best = found, Best(line, level, kept)
        return found
