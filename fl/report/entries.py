"""One entry of a table, a metric over seeds, and what can be derived from several."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from scipy.special import stdtrit

from fl.metrics.divergence import AT_CHANCE
from fl.report.cells import Row
from fl.report.metrics import BUILT_IN, METRICS
from fl.report.own_metrics import measure
from fl.report.versions import disputed, listed

MARKS = ("diverged", "missing", "failed", "stale", "damaged")
CONFIDENCE = 0.95
CLOSE_POINTS, CLOSE_SHARE = 2, 0.05
"""How far behind the best is still close: in points, or for other units as a share of the best."""
_NAME_THEIR_ATTACK = ("final_accuracy", "attack_success")


@dataclass(frozen=True)
class Entry:
    key: dict[str, str]
    """Its label along each axis, `metric` included."""
    metric: str
    values: dict[int, float]
    """By seed. Empty if its cells are of mixed versions."""
    cells: tuple[Row, ...] = ()
    """Every cell that it rests on, or would if it were finished."""
    source: str = "ours"
    """Or `paper`, `difference`, `agreement` or `mean_absolute_difference`."""
    remark: str = ""
    rank: str = ""
    """`best`, `tie` if it is close to the best, or `unclear` if the seeds are too few to say."""
    versus: str = ""
    """The defense that was subtracted."""
    published_sd: float | None = None
    unpoisoned: float | None = None
    """Beside a learned trigger's success, its mean success on models that were never poisoned."""
    at_least: bool = False
    """Whether the mean is only a lower bound."""
    lost: bool = False
    """Whether it gets no rank: all seeds diverged, or some did and the metric does not show it."""

    @classmethod
    def of(cls, key: dict[str, str], metric: str, cells: Sequence[Row]) -> "Entry":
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
        shows = metric in (*AT_CHANCE, "final_error")
        return cls(
            {**key, "metric": METRICS[metric].label},
            metric,
            values,
            tuple(cells),
            remark=cells[0].chosen if metric in _NAME_THEIR_ATTACK else "",
            unpoisoned=fmean(controls) if controlled else None,
            at_least=any(metrics.get(f"{metric}_is_lower_bound") for metrics in measured),
            lost=any(diverged) and (all(diverged) or not shows),
        )

    @property
    def mean(self) -> float | None:
        return fmean(self.values.values()) if self.values else None

    @property
    def spread(self) -> float | None:
        return _deviation(list(self.values.values())) if len(self.values) > 1 else self.published_sd

    @property
    def marks(self) -> dict[str, int]:
        return count_marks(self.cells)

    @property
    def mixed(self) -> str:
        return mixed(self.cells)

    @property
    def remarks(self) -> list[str]:
        """Those of its cells."""
        return list(dict.fromkeys(remark for row in self.cells for remark in row.remarks))

    def merit(self, seeds: Iterable[int]) -> float:
        """The mean over these seeds, signed so that more is better."""
        return METRICS[self.metric].better * fmean(self.values[seed] for seed in seeds)


def cells_of(entries: Iterable[Entry]) -> list[Row]:
    return list(dict.fromkeys(row for entry in entries for row in entry.cells))


def mixed(cells: Iterable[Row]) -> str:
    """The data sets and methods of which these cells have different versions; empty if none."""
    return listed(disputed(row.versions for row in cells))


def count_marks(cells: Iterable[Row]) -> dict[str, int]:
    counts = Counter(row.status for row in cells)
    return {mark: counts[mark] for mark in MARKS if counts[mark]}


def describe_marks(cells: Sequence[Row]) -> str:
    """Such as `1 diverged, 2 missing`."""
    marks = [f"{count} {mark}" for mark, count in count_marks(cells).items()]
    return ", ".join([*marks, "mixed versions"] if mixed(cells) else marks)


def precisions(cells: Iterable[Row]) -> list[str]:
    """Those that the finished cells ran in. One that resumed on other hardware may have two."""
    used = {row.result["environment"]["precision"] for row in cells if row.result}
    return sorted({name for names in used for name in names.split("+")})


def _deviation(values: Sequence[float]) -> float:
    """The sample standard deviation. That of `statistics` is exact, and far slower."""
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def _paired(one: Entry, other: Entry) -> dict[int, float]:
    return {seed: v - other.values[seed] for seed, v in one.values.items() if seed in other.values}


def minus(entry: Entry, control: Entry, name: str) -> Entry:
    """The difference, seed by seed."""
    cells = (*entry.cells, *control.cells)
    values = {} if mixed(cells) or control.at_least else _paired(entry, control)
    return replace(entry, values=values, cells=cells, versus=name, unpoisoned=None, remark="")


def worst(entries: Sequence[Entry], key: dict[str, str], names: Sequence[str]) -> Entry:
    """The entry with the worst mean, under this key. It carries the marks of all of them."""
    cells = tuple(cells_of(entries))
    known = [pair for pair in zip(entries, names, strict=True) if pair[0].values]
    unmeasured = any(row.predates(entries[0].metric) for row in cells)
    lost = any(entry.lost for entry in entries)
    if not known or unmeasured or mixed(cells):
        return replace(entries[0], key=key, values={}, cells=cells, lost=lost)
    entry, name = min(known, key=lambda pair: pair[0].merit(pair[0].values))
    at_least = any(one.at_least for one in entries)
    remark = entry.remark or name
    return replace(entry, key=key, cells=cells, remark=remark, at_least=at_least, lost=lost)


def ranks(rivals: Sequence[Entry]) -> list[str]:
    """For each entry `best`, `tie`, `unclear` or nothing.

    The best has the best mean over the seeds that all share. Another gets nothing if a two-sided
    paired t-test tells them apart. Otherwise it ties if a one-sided test shows that it is close.
    """
    known = [entry for entry in rivals if entry.values]
    standing = [entry for entry in known if not entry.lost]
    shared = sorted(set.intersection(*(set(e.values) for e in standing))) if standing else []
    if len(known) < 2 or not shared or mixed(cells_of(known)):
        return ["" for _ in rivals]
    leader = max(standing, key=lambda entry: entry.merit(shared))

    def rank(entry: Entry) -> str:
        if leader.at_least or entry.at_least or entry.lost:
            return ""
        if math.isclose(entry.merit(shared), leader.merit(shared), abs_tol=1e-12):
            return "best"
        gaps = list(_paired(leader, entry).values())
        if len(gaps) < 2:
            return ""
        error = _deviation(gaps) / math.sqrt(len(gaps))
        lead = METRICS[entry.metric].better * fmean(gaps)
        if lead > stdtrit(len(gaps) - 1, (1 + CONFIDENCE) / 2) * error:
            return ""
        in_percent = METRICS[entry.metric].unit == "%"
        margin = CLOSE_POINTS / 100 if in_percent else CLOSE_SHARE * abs(leader.merit(shared))
        return "tie" if lead + stdtrit(len(gaps) - 1, CONFIDENCE) * error <= margin else "unclear"

    return [rank(entry) if entry.values else "" for entry in rivals]
