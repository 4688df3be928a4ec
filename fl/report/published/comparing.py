"""A table's entries beside a paper's figures, and how well the two agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fl.report.load.axes import ABSENT, grouped, setting_of
from fl.report.load.metrics import METRICS
from fl.report.published import TOLERANCE, Match, Paper, is_miss, unmatched
from fl.report.tables.entries import TableEntry, cells_of, mixed
from fl.report.tables.names import Names

AGREEMENT = "rank agreement (τ)"
DISTANCE = "mean absolute difference"
_TAU = "Kendall's τ is 1 where we order the defenses as the paper does, and -1 for the reverse."
READINGS = (
    "The paper leaves some parameters open, and each reading of them is labelled. Only the "
    "default reading counts towards agreement."
)


@dataclass(frozen=True)
class Pair:
    """One of our entries with the published figure for the same setting."""

    ours: TableEntry
    match: Match

    @property
    def theirs(self) -> float:
        return self.match.figure.percent / 100

    @property
    def counts(self) -> bool:
        """Whether the pair is used in the measures of agreement."""
        return bool(self.ours.values) and not self.match.reading

    @property
    def distance(self) -> float:
        return abs(fmean(self.ours.values.values()) - self.theirs)

    @property
    def misses(self) -> bool:
        return self.counts and is_miss(100 * self.distance)


def paired(
    entries: Sequence[TableEntry], paper: Paper, names: Names
) -> tuple[list[Pair], list[str]]:
    """Pair the entries with the paper's figures of the same setting.

    Returns the pairs and notes.
    """
    found = [Pair(e, match) for e in entries if (match := paper.match(e.cells[0], e.metric))]
    pairs = [pair for pair in found if not pair.match.departures]
    notes = paper.notes([pair.match for pair in pairs], names) if pairs else []
    if any(pair.match.reading for pair in pairs):
        notes.append(READINGS)
    return pairs, notes + unmatched([pair.match for pair in found])


def side_by_side(pairs: Sequence[Pair]) -> list[TableEntry]:
    """Return three entries for each pair: ours, the paper's and the difference."""
    entries = []
    read_twice = {pair.match.figure for pair in pairs if pair.match.reading}
    for pair in pairs:
        ours, figure = pair.ours, pair.match.figure
        if figure in read_twice:
            reading = pair.match.reading
            remark = f"reading: {reading}" if reading else "default reading"
            ours = replace(ours, remark=remark, is_other_reading=bool(reading))
        sd = None if figure.sd is None else figure.sd / 100
        gaps = {seed: value - pair.theirs for seed, value in ours.values.items()}
        for entry in (
            ours,
            TableEntry(ours.key, ours.metric, {0: pair.theirs}, source="paper", published_sd=sd),
            replace(ours, values=gaps, source="difference", rank="miss" if pair.misses else ""),
        ):
            entries.append(replace(entry, key=ours.key | {"source": entry.source}))
    return entries


def agreement(pairs: Sequence[Pair], label: str) -> tuple[list[TableEntry], list[str]]:
    """Compute Kendall's τ-b and the mean absolute difference across the defenses.

    Returns them as entries whose label on the `source` axis is `label`, and notes.
    """
    from scipy.stats import kendalltau

    counted = [pair for pair in pairs if pair.counts]
    taus, distances = [], []
    for place, group in grouped(counted, lambda pair: _across_defenses(pair.ours)).items():
        if len(group) < 2 or mixed(cells_of(pair.ours for pair in group)):
            continue
        key = dict(place) | {"source": label}
        both = TableEntry(key, group[0].ours.metric, {}, remark=f"{len(group)} defenses")
        ours, theirs = [pair.ours.mean for pair in group], [pair.theirs for pair in group]
        if len(group) > 2 and len(set(ours)) > 1 and len(set(theirs)) > 1:
            tau = float(kendalltau(ours, theirs).statistic)
            taus.append(
                replace(both, key=key | {"defense": AGREEMENT}, values={0: tau}, source="agreement")
            )
        distances.append(
            replace(
                both,
                key=key | {"defense": DISTANCE},
                values={0: _distance(group)},
                source="mean_absolute_difference",
            )
        )
    notes = [_TAU] if taus else []
    if counted:
        notes.insert(
            0,
            f"A miss is over {TOLERANCE} points from the paper's figure. Misses: "
            f"{sum(pair.misses for pair in counted)} of {len(counted)}.",
        )
    alike = grouped(counted, lambda pair: (pair.ours.metric, pair.match.protocol))
    for (metric, protocol), group in alike.items():
        what = METRICS[metric].label + (f" under the {protocol} protocol" if protocol else "")
        if len(group) > 1 and not mixed(cells_of(pair.ours for pair in group)):
            notes.append(
                f"Over the {len(group)} entries of {what}, the mean absolute "
                f"difference is {100 * _distance(group):.2f} points."
            )
    return taus + distances, notes


def _distance(pairs: Sequence[Pair]) -> float:
    return fmean(pair.distance for pair in pairs)


def _across_defenses(entry: TableEntry) -> tuple[tuple[str, str], ...]:
    own = {axis: ABSENT for axis in entry.key if setting_of(axis) == "defense"}
    return tuple((entry.key | own).items())
