"""Turning an audit's questions into cells, and their results into answers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from fl.audit.scope import Scope
from fl.audit.suite import Trial
from fl.errors import InputError
from fl.store.identity import Cell, plain_id
from fl.store.status import FINISHED

if TYPE_CHECKING:
    import pandas as pd

Train = Callable[[list[dict[str, Any]]], "pd.DataFrame"]
"""Train the cells that are not finished, and return a row for each, as `fl.sweep` does."""


ORACLE = "oracle"


class Match(NamedTuple):
    """An attack at a share, against an audited defense or the oracle."""

    defense: str
    trial: Trial
    share: float
    rounds: int
    stop: int | None = None
    """The audit's own `attack_stop`, for a lifespan."""

    def settings(self, scope: Scope) -> dict[str, Any]:
        """Those in which it differs from the scope's."""
        defense = scope.at_share(scope.defenses.get(self.defense, ORACLE), self.share)
        own = {"defense": defense, "attack": self.trial.spec}
        if self.share != scope.settings.malicious:
            own["malicious"] = self.share
        if self.rounds != scope.settings.rounds:
            own["rounds"] = self.rounds
        return own if self.stop is None else own | {"attack_stop": self.stop}


@dataclass(frozen=True)
class Score:
    """A match over some seeds, with the values that a study's tables would give each."""

    accuracies: tuple[float, ...]
    successes: tuple[float, ...]
    """Empty unless the attack is a backdoor. NaN for a seed that diverged."""
    diverged: int
    cells: tuple[str, ...]
    remarks: tuple[str, ...]
    unpoisoned: float | None
    """A learned trigger's mean success on the cells' unpoisoned twins."""

    @property
    def harmlessness(self) -> tuple[int, float]:
        """Lowest for the attack under which most seeds diverged, and then by accuracy."""
        return -self.diverged, self.accuracy

    @property
    def accuracy(self) -> float:
        return fmean(self.accuracies)

    @property
    def success(self) -> float | None:
        measured = [success for success in self.successes if not math.isnan(success)]
        return fmean(measured) if measured else None


def measure(
    scope: Scope, matches: Iterable[Match], seeds: Sequence[int], train: Train
) -> dict[Match, Score]:
    cells = {
        match: [{**scope.given, **match.settings(scope), "seed": seed} for seed in seeds]
        for match in matches
    }
    if not cells:
        return {}
    frame = train([cell for group in cells.values() for cell in group])
    rows = {plain_id(row["cell"]): row for row in frame.to_dict("records")}
    _check_finished(rows.values())
    _check_unmixed(rows.values())

    def row_of(given: dict[str, Any]) -> Mapping[Any, Any]:
        return next(rows[alias.id] for alias, _ in Cell.of(given).aliases() if alias.id in rows)

    return {
        match: _score([row_of(cell) for cell in group], match.trial.backdoor)
        for match, group in cells.items()
    }


def _check_finished(rows: Iterable[Mapping[Any, Any]]) -> None:
    """A missing result could be the worst, so there is no verdict without it."""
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
