"""Training the cells of an attack against a defense, and scoring their results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from fl.audit.attack_suite import AttackConfig
from fl.audit.scope import ORACLE, Scope
from fl.errors import InputError
from fl.store.identity import Cell, plain_id
from fl.store.status import FINISHED

if TYPE_CHECKING:
    import pandas as pd

Train = Callable[[list[dict[str, Any]]], "pd.DataFrame"]
"""A function like `fl.sweep`: it trains the unfinished cells and returns a row for every cell."""


class Matchup(NamedTuple):
    """One attack, at one share of attackers, against an audited defense or the oracle."""

    defense: str
    attack: AttackConfig
    share: float
    rounds: int
    stop: int | None = None
    """The `attack_stop` that the audit sets to measure a backdoor's lifespan."""

    def settings(self, scope: Scope) -> dict[str, Any]:
        """Return the settings in which this matchup's cells differ from the scope's, untuned."""
        own = {"defense": scope.defenses.get(self.defense, ORACLE), "attack": self.attack.spec}
        if self.share != scope.settings.malicious:
            own["malicious"] = self.share
        if self.rounds != scope.settings.rounds:
            own["rounds"] = self.rounds
        return own if self.stop is None else own | {"attack_stop": self.stop}


@dataclass(frozen=True)
class Score:
    """The results of a matchup on some seeds. Each value is as a study's table would have it."""

    accuracies: tuple[float, ...]
    successes: tuple[float, ...]
    """Each seed's backdoor success, or NaN if it diverged. It is empty for other attacks."""
    diverged: int
    cells: tuple[str, ...]
    remarks: tuple[str, ...]
    unpoisoned: float | None
    """For a learned trigger, its mean success on the cells' unpoisoned control runs."""

    @property
    def harm_order(self) -> tuple[int, float]:
        """A sort key that puts the worst attack first: most diverged seeds, then least accuracy."""
        return -self.diverged, self.accuracy

    @property
    def accuracy(self) -> float:
        return fmean(self.accuracies)

    @property
    def success(self) -> float | None:
        measured = [success for success in self.successes if not math.isnan(success)]
        return fmean(measured) if measured else None


def measure(
    scope: Scope, matchups: Iterable[Matchup], seeds: Sequence[int], train: Train
) -> dict[Matchup, Score]:
    """Train every matchup on these seeds, in one batch, and return the scores."""
    cells = {
        matchup: [
            {**scope.given, **matchup.settings(scope), **scope.chosen(matchup.defense), "seed": s}
            for s in seeds
        ]
        for matchup in matchups
    }
    if not cells:
        return {}
    rows = iter(trained_rows([cell for group in cells.values() for cell in group], train))
    return {
        matchup: _score([next(rows) for _ in group], matchup.attack.backdoor)
        for matchup, group in cells.items()
    }


def trained_rows(cells: list[dict[str, Any]], train: Train) -> list[Mapping[Any, Any]]:
    """Train the cells, and return the row of summary.csv for each. All have a current result."""
    rows = {plain_id(row["cell"]): row for row in train(cells).to_dict("records")}
    _check_finished(rows.values())
    _check_unmixed(rows.values())
    return [
        next(rows[alias.id] for alias, _ in Cell.of(given).aliases() if alias.id in rows)
        for given in cells
    ]


def _check_finished(rows: Iterable[Mapping[Any, Any]]) -> None:
    """Stop the audit if a cell has no result, since that cell could hold the worst attack."""
    if lacking := [row for row in rows if row["status"] not in FINISHED]:
        attacks = ", ".join(dict.fromkeys(row["attack"] for row in lacking))
        raise InputError(
            f"The audit stopped: {lacking[0]['cell']} is {lacking[0]['status']} (cells without a "
            f"current result: {len(lacking)}, under {attacks}). Finished cells are kept. Mend the "
            "cause and run it again, with --rerun-stale for stale cells, or use --skip ATTACK."
        )


def _check_unmixed(rows: Iterable[Mapping[Any, Any]]) -> None:
    if sources := next((row["mixed"] for row in rows if row.get("mixed")), None):
        raise InputError(
            f"The audit stopped: its cells were made from different versions of {sources}. "
            "Run it again with the data at hand and --rerun-stale."
        )


def _score(rows: list[Mapping[Any, Any]], backdoor: bool) -> Score:
    remarks = (line for row in rows for line in row.get("remarks", "").splitlines())
    twins = [row.get("unpoisoned_success", math.nan) for row in rows]
    return Score(
        accuracies=tuple(row["final_accuracy"] for row in rows),
        successes=tuple(row["attack_success"] for row in rows) if backdoor else (),
        diverged=sum(row["status"] == "diverged" for row in rows),
        cells=tuple(row["cell"] for row in rows),
        remarks=tuple(dict.fromkeys(remarks)),
        unpoisoned=None if any(map(math.isnan, twins)) else fmean(twins),
    )
