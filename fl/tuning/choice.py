"""Scoring draws and choosing the winner. Nothing that was measured on the test set is read."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from fl.store.folder import CellFolder
from fl.store.records import Damaged
from fl.store.status import FINISHED, CellStatus

NEAR_CHANCE = 0.1
"""A draw is broken if its worst accuracy is no further above chance than this."""


class Outcome(NamedTuple):
    accuracy: float
    """The final model's validation accuracy, or 0 if the cell diverged."""
    diverged: bool
    chance: float


def outcome_of(folder: CellFolder, status: CellStatus) -> Outcome | None:
    """Return a cell's outcome, or None if it has no current result."""
    if status.state not in FINISHED:
        return None
    assert status.result
    chance = status.result["chance"]
    if status.state == "diverged":  # Tables give it chance at best, which depends on the test set.
        return Outcome(0.0, True, chance)
    accuracy = folder.read_rounds().iloc[-1].get("validation_accuracy")
    if not isinstance(accuracy, Real) or math.isnan(accuracy):
        raise Damaged(f"{folder.rounds} is damaged. Delete that cell's folder, and run it again.")
    return Outcome(float(accuracy), False, chance)


def scored(
    cells: Mapping[str, Sequence[str]], outcomes: Mapping[str, Outcome | None]
) -> dict[str, Any]:
    """Score a draw from the ids of its cells under each attack. Unknown scores are None."""
    known = {
        attack: [outcome for id in ids if (outcome := outcomes[id])]
        for attack, ids in cells.items()
    }
    accuracy = {
        attack: fmean(one.accuracy for one in own) if len(own) == len(cells[attack]) else None
        for attack, own in known.items()
    }
    measured = [value for value in accuracy.values() if value is not None]
    worst = min(measured) if len(measured) == len(cells) else None
    finished = [one for own in known.values() for one in own]
    return {
        "validation_accuracy": accuracy,
        "worst": worst,
        "broken": None if worst is None else worst <= finished[0].chance + NEAR_CHANCE,
        "diverged": sum(one.diverged for one in finished),
    }


def winner(trials: Sequence[Mapping[str, Any]]) -> int | None:
    """Return the number of the best of these `scored` draws, or None if any score is unknown.

    The fewest diverged cells count first, and then the best worst case. A tie goes to the best mean
    over the attacks, and then to the earliest draw.

    If every draw is broken, only the mean counts. The best worst case is then that of the rate at
    which the model moves least, and which learns nothing even with no attack.
    """
    if any(trial["worst"] is None for trial in trials):
        return None
    means = [fmean(trial["validation_accuracy"].values()) for trial in trials]
    if all(trial["broken"] for trial in trials):
        return means.index(max(means))
    merits = [(-one["diverged"], one["worst"], means[i]) for i, one in enumerate(trials)]
    return merits.index(max(merits))
