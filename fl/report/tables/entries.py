"""A table's entry, which is one metric over seeds, and the statistics that compare entries."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from scipy.special import stdtrit

from fl.metrics.divergence import AT_CHANCE
from fl.report.load.metrics import BUILT_IN, METRICS
from fl.report.load.plugin_metrics import measure
from fl.report.load.rows import Row, conflicting_sources, source_names

MARKS = ("diverged", "missing", "failed", "stale", "damaged")
LEVEL = 0.05
"""The level of every test. An interval has a confidence of 1 minus this."""
CLOSE_POINTS, CLOSE_SHARE = 2, 0.05
"""How far an entry may be behind the best and still count as close.

The margin is in points for a metric in percent, and otherwise a share of the best value.
"""
_SHOW_SEARCHED_ATTACK = ("final_accuracy", "attack_success")
_COUNT_AS_LOST = (*AT_CHANCE, "final_error")


@dataclass(frozen=True)
class Comparison:
    """The test of an entry against the same entry of another defense."""

    against: str
    method: str
    pairs: int
    """The number of seeds that both entries have."""
    better: bool
    """Whether the entry is the better one for the defender on those seeds."""
    p: float
    family: int = 1
    """The number of tests for which `p` is corrected."""

    @property
    def finding(self) -> str:
        """`better`, `worse`, or an empty string if the difference is not significant."""
        return "" if self.p >= LEVEL else "better" if self.better else "worse"


@dataclass(frozen=True)
class TableEntry:
    """One metric over the seeds of cells that are otherwise equal."""

    key: dict[str, str]
    """Its label along each axis, `metric` included."""
    metric: str
    values: dict[int, float]
    """The value of each seed. It is empty if the cells were made from different versions."""
    cells: tuple[Row, ...] = ()
    """The cells behind the entry, including those that have not finished."""
    source: str = "ours"
    """`ours`, `paper`, `difference`, `agreement` or `mean_absolute_difference`."""
    remark: str = ""
    """Text shown in parentheses after the number, such as the attack behind a worst case."""
    rank: str = ""
    """`best`, `tie` if it is close to the best, or `unclear` if the seeds are too few to say.

    A difference from a paper's figure has `miss` if it is too large.
    """
    versus: str = ""
    """The defense that was subtracted."""
    published_sd: float | None = None
    unpoisoned: float | None = None
    """For a learned trigger, its mean success on models that were never poisoned."""
    is_lower_bound: bool = False
    """Whether the mean is only a lower bound."""
    disqualified: bool = False
    """Whether divergence excludes the entry from ranking.

    That is so if all seeds diverged, or if some did and this metric does not count them as lost.
    """
    is_picked: bool = False
    """Whether it is the worst of several attacks, and so was picked on its own seeds."""
    comparison: Comparison | None = None
    is_other_reading: bool = False
    """Beside a paper, whether it gives an open parameter another value than our default."""

    @classmethod
    def of(cls, key: dict[str, str], metric: str, cells: Sequence[Row]) -> "TableEntry":
        read = METRICS[metric].read
        for row in cells:
            if row.result and metric not in BUILT_IN:
                measure(metric, row.folder, row.result)
        if METRICS[metric].needs_rounds:
            cells = [
                r.damaged() if r.result and metric not in r.result["metrics"] else r for r in cells
            ]
        found = {row.seed: read(row.result) for row in cells if row.result and not mixed(cells)}
        values = {seed: value for seed, value in found.items() if value is not None}
        measured = [row.result["metrics"] for row in cells if row.result and row.seed in values]
        controls = [metrics.get("unpoisoned_success") for metrics in measured]
        controlled = metric == "attack_success" and controls and None not in controls
        diverged = [row.status == "diverged" for row in cells if row.result]
        return cls(
            {**key, "metric": METRICS[metric].label},
            metric,
            values,
            tuple(cells),
            remark=cells[0].searched_attack if metric in _SHOW_SEARCHED_ATTACK else "",
            unpoisoned=fmean(controls) if controlled else None,
            is_lower_bound=any(metrics.get(f"{metric}_is_lower_bound") for metrics in measured),
            disqualified=any(diverged) and (all(diverged) or metric not in _COUNT_AS_LOST),
        )

    @property
    def mean(self) -> float | None:
        return fmean(self.values.values()) if self.values else None

    @property
    def spread(self) -> float | None:
        return _deviation(list(self.values.values())) if len(self.values) > 1 else self.published_sd

    @property
    def is_sample(self) -> bool:
        """Whether the values are a fair sample: no lower bound, and no seed left out."""
        return not self.is_lower_bound and (self.metric in _COUNT_AS_LOST or not self.disqualified)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean."""
        values = list(self.values.values())
        if len(values) < 2 or not self.is_sample:
            return None
        half = float(stdtrit(len(values) - 1, 1 - LEVEL / 2)) * standard_error(values)
        return fmean(values) - half, fmean(values) + half

    @property
    def marks(self) -> dict[str, int]:
        """The number of cells in each state other than `done`."""
        return count_marks(self.cells)

    @property
    def mixed(self) -> str:
        return mixed(self.cells)

    @property
    def remarks(self) -> list[str]:
        """The remarks of the entry's cells, each once."""
        return list(dict.fromkeys(remark for row in self.cells for remark in row.remarks))

    def signed_mean(self, seeds: Iterable[int]) -> float:
        """Return the mean over these seeds, with the sign chosen so that higher is better."""
        return METRICS[self.metric].better * fmean(self.values[seed] for seed in seeds)


def cells_of(entries: Iterable[TableEntry]) -> list[Row]:
    return list(dict.fromkeys(row for entry in entries for row in entry.cells))


def mixed(cells: Iterable[Row]) -> str:
    """Name the data sets and methods of which these cells have different versions, if any."""
    return source_names(conflicting_sources(row.versions for row in cells))


def count_marks(cells: Iterable[Row]) -> dict[str, int]:
    counts = Counter(row.status for row in cells)
    return {mark: counts[mark] for mark in MARKS if counts[mark]}


def describe_marks(cells: Sequence[Row]) -> str:
    """Describe the cells that are not simply done, as in `1 diverged, 2 missing`."""
    marks = [f"{count} {mark}" for mark, count in count_marks(cells).items()]
    return ", ".join([*marks, "mixed versions"] if mixed(cells) else marks)


def precisions(cells: Iterable[Row]) -> list[str]:
    """List the precisions that the finished cells ran in. A cell that was resumed may have two."""
    used = {row.result["environment"]["precision"] for row in cells if row.result}
    return sorted({name for names in used for name in names.split("+")})


def _deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation. `statistics.stdev` is exact, but far slower."""
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def standard_error(values: Sequence[float]) -> float:
    return _deviation(values) / math.sqrt(len(values))


def paired_gaps(one: TableEntry, other: TableEntry) -> dict[int, float]:
    return {seed: v - other.values[seed] for seed, v in one.values.items() if seed in other.values}


def minus(entry: TableEntry, control: TableEntry, name: str) -> TableEntry:
    """Subtract the control from the entry, seed by seed. `name` is the control's defense."""
    cells = (*entry.cells, *control.cells)
    values = {} if mixed(cells) or control.is_lower_bound else paired_gaps(entry, control)
    return replace(entry, values=values, cells=cells, versus=name, unpoisoned=None, remark="")


def worst(entries: Sequence[TableEntry], key: dict[str, str], names: Sequence[str]) -> TableEntry:
    """Return the entry with the worst mean under a new key, with the cells of all the entries.

    `names` holds each entry's attack, and that of the worst becomes the remark.
    """
    cells = tuple(cells_of(entries))
    known = [pair for pair in zip(entries, names, strict=True) if pair[0].values]
    unmeasured = any(row.lacks_metric(entries[0].metric) for row in cells)
    disqualified = any(entry.disqualified for entry in entries)
    if not known or unmeasured or mixed(cells):
        return replace(entries[0], key=key, values={}, cells=cells, disqualified=disqualified)
    entry, name = min(known, key=lambda pair: pair[0].signed_mean(pair[0].values))
    is_lower_bound = any(one.is_lower_bound for one in entries)
    remark = entry.remark or name
    return replace(
        entry,
        key=key,
        cells=cells,
        remark=remark,
        is_lower_bound=is_lower_bound,
        disqualified=disqualified,
        is_picked=len(entries) > 1,
    )


def ranks(rivals: Sequence[TableEntry]) -> list[str]:
    """Rank each entry as `best`, `tie`, `unclear` or an empty string.

    The best entry has the best mean over the seeds that all entries share. Another entry gets an
    empty string if a two-sided paired t-test shows that it is worse. Otherwise it is a `tie` if a
    one-sided test shows that it is close to the best, and `unclear` if not.
    """
    known = [entry for entry in rivals if entry.values]
    standing = [entry for entry in known if not entry.disqualified]
    shared = sorted(set.intersection(*(set(e.values) for e in standing))) if standing else []
    if len(known) < 2 or not shared or mixed(cells_of(known)):
        return ["" for _ in rivals]
    leader = max(standing, key=lambda entry: entry.signed_mean(shared))

    def rank(entry: TableEntry) -> str:
        if leader.is_lower_bound or entry.is_lower_bound or entry.disqualified:
            return ""
        if math.isclose(entry.signed_mean(shared), leader.signed_mean(shared), abs_tol=1e-12):
            return "best"
        gaps = list(paired_gaps(leader, entry).values())
        if len(gaps) < 2:
            return ""
        error = standard_error(gaps)
        lead = METRICS[entry.metric].better * fmean(gaps)
        if lead > stdtrit(len(gaps) - 1, 1 - LEVEL / 2) * error:
            return ""
        in_percent = METRICS[entry.metric].unit == "%"
        margin = CLOSE_POINTS / 100 if in_percent else CLOSE_SHARE * abs(leader.signed_mean(shared))
        return "tie" if lead + stdtrit(len(gaps) - 1, 1 - LEVEL) * error <= margin else "unclear"

    return [rank(entry) if entry.values else "" for entry in rivals]
