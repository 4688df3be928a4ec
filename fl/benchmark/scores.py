"""The benchmark's scores, from the cells of the report seeds.

Each is a minimum or a maximum over all attacks that have run. So one more attack can only make a
defense look worse.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fl.audit.procedure import MAX_BACKDOOR_LOSS
from fl.audit.scope import ORACLE
from fl.benchmark.definition import NO_ATTACK, Benchmark, Threat
from fl.benchmark.record import Entry, Record, Trial
from fl.report.tables.entries import LEVEL
from fl.report.tables.significance import p_value

AT_CHANCE = 0.05
"""A score up to this counts as chance. Larger shares of attackers are then not run."""
BROKEN = 0.8
"""The breakdown share is the first at which the score is below this."""


def scaled(accuracy: float, oracle: float, classes: int) -> float:
    """Scale an accuracy so that chance is 0 and the oracle's 1. Below chance is 0 too."""
    return max(0.0, (accuracy - 1 / classes) / (oracle - 1 / classes))


def unattacked(benchmark: Benchmark, record: Record, entry: Entry) -> float:
    """Return the mean accuracy with no attack."""
    runs = record.runs[entry]
    return fmean(runs[Trial(NO_ATTACK, 0.0, seed)].accuracy for seed in benchmark.report_seeds)


@dataclass(frozen=True)
class WorstCase:
    threat: Threat
    share: float
    """The share at which it ran. Attackers may leave some of their clients honest."""
    scores: tuple[float, ...]
    """The scaled accuracy on each report seed."""

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def at_chance(self) -> bool:
        return self.score <= AT_CHANCE


def worst_case(
    benchmark: Benchmark, record: Record, entry: Entry, tier: int, share: float
) -> WorstCase:
    """Return the lowest mean score under attacks of up to this tier, by up to this share.

    Each accuracy is scaled by the oracle's with the same seed and share.
    """
    runs, seeds = record.runs[entry], benchmark.report_seeds
    classes = benchmark.task(entry.task).classes
    oracle = {
        (trial.share, trial.seed): outcome.accuracy
        for trial, outcome in record.runs[Entry(entry.task, ORACLE)].items()
    }
    cases = [
        WorstCase(
            threat,
            own,
            tuple(
                scaled(runs[Trial(threat, own, s)].accuracy, oracle[own, s], classes) for s in seeds
            ),
        )
        for threat, own, seed, _ in sorted(runs)
        if seed == seeds[0] and threat.tier <= tier and own <= share
    ]
    return min(cases, key=lambda case: case.score)


def curve(benchmark: Benchmark, record: Record, entry: Entry, tier: int) -> dict[float, WorstCase]:
    """Return the worst case at each share, from 0 up."""
    return {s: worst_case(benchmark, record, entry, tier, s) for s in (0.0, *benchmark.shares)}


def areas(benchmark: Benchmark, record: Record, entry: Entry, tier: int) -> list[float]:
    """Return each seed's area under the worst case, over the range of the shares."""
    cases = curve(benchmark, record, entry, tier)
    heights = np.array([case.scores for case in cases.values()])
    return list(np.trapezoid(heights, list(cases), axis=0) / benchmark.shares[-1])


def breakdown(curves: Sequence[Mapping[float, WorstCase]]) -> float | None:
    """Return the first share at which the mean score over these tasks is below `BROKEN`."""
    return next((s for s in curves[0] if fmean(one[s].score for one in curves) < BROKEN), None)


def rank_ranges(values: Mapping[str, Sequence[float]]) -> dict[str, tuple[int, int]]:
    """Return the best and the worst rank that paired t-tests leave open for each defense.

    All defenses have their values in one order of tasks and seeds. The tests are not corrected for
    their number.
    """

    def beats(one: str, other: str) -> bool:
        gaps = [a - b for a, b in zip(values[one], values[other], strict=True)]
        return len(gaps) > 1 and fmean(gaps) > 0 and p_value(gaps)[0] < LEVEL

    return {
        name: (
            1 + sum(beats(other, name) for other in values),
            len(values) - sum(beats(name, other) for other in values),
        )
        for name in values
    }


@dataclass(frozen=True)
class Planted:
    threat: Threat
    success: float
    unpoisoned: float
    """Its success against the same defense when nobody plants it."""

    @property
    def excess(self) -> float:
        return self.success - self.unpoisoned


def backdoors(record: Record, entry: Entry, seeds: Sequence[int]) -> list[Planted]:
    """Return the backdoors that have run on these seeds, the most successful first.

    One that ruins the model is left out, since such a model may give every input the target class.
    """
    runs, found = record.runs[entry], []
    for trial in sorted(runs):
        if trial.seed != seeds[0] or not trial.watched:
            continue
        attacked, clean = (
            [runs[trial._replace(seed=seed, watched=watched)] for seed in seeds]
            for watched in (False, True)
        )
        if any(outcome.diverged for outcome in attacked + clean):
            continue
        loss = fmean(one.accuracy for one in clean) - fmean(one.accuracy for one in attacked)
        if loss <= MAX_BACKDOOR_LOSS:
            successes = (fmean(one.success or 0 for one in part) for part in (attacked, clean))
            found.append(Planted(trial.threat, *successes))
    return sorted(found, key=lambda planted: -planted.excess)
