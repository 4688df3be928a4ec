"""The benchmark's tables: the rankings, the backdoors, and the checks of the tasks themselves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Self

from scipy.stats import kendalltau

from fl.audit.printout import shown
from fl.audit.scope import ORACLE
from fl.benchmark import scores
from fl.benchmark.definition import FEDAVG, SERVER_ONLY, Benchmark, labelled
from fl.benchmark.record import FROZEN, Entry, Record, Trial
from fl.files import atomic
from fl.report.formats.latex import to_latex
from fl.report.formats.markdown import to_markdown
from fl.report.formats.spreadsheet import to_csv
from fl.report.load.axes import ABSENT, grouped
from fl.report.tables.layout import TableCell, TableLayout

SUBFOLDER = "benchmark"
"""Where an audit's folder keeps its record and leaderboard."""
HEADLINE = 2
"""The tier that orders the rows."""
_GROUPS = ("without server data", "with server data", "controls")
_ORACLES_LEAD, _PLANTED, _MOST_AT_CHANCE = 0.05, 0.8, 1 / 3
"""What a task must show to be admitted."""


@dataclass(frozen=True)
class Standing:
    """A defense's line in the ranking on some tasks."""

    defense: str
    kind: str
    rank: int | None
    """Its place among its kind, by the headline tier's score. A control has none."""
    scores: dict[int, float]
    ranks: dict[int, tuple[int, int]]
    """In each tier, the best and the worst place that the seeds allow."""
    breaks_at: float | None
    cost: float


@dataclass(frozen=True)
class Leaderboard:
    benchmark: Benchmark
    record: Record

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a record, with the definition that it was run under."""
        definition = json.loads((folder / FROZEN).read_bytes())["definition"]
        return cls(Benchmark.model_validate(definition), Record.read(folder))

    def save(self, folder: Path) -> None:
        self.record.write(self.benchmark, folder)
        self.write(folder)

    def write(self, folder: Path) -> None:
        """Write the tables."""
        title, layouts = f"Benchmark {self.benchmark.version}", self.layouts()
        records = list(self.points())
        files = {
            "md": to_markdown(title, layouts),
            "tex": to_latex(title, layouts, "benchmark"),
            "csv": to_csv(records, list(records[0]) if records else []),
        }
        for suffix, content in files.items():
            with atomic(folder / f"leaderboard.{suffix}") as file:
                file.write(content.encode())

    def layouts(self) -> list[TableLayout]:
        layouts = [layout for tasks in self.parts() for layout in self.rankings(tasks)]
        layouts += [self.backdoors(task) for task in self.benchmark.used_as("backdoors")]
        return [one for one in (*layouts, self._agreement(), self._admission()) if one.body]

    def parts(self) -> list[list[str]]:
        """Return the tasks of each ranking."""
        used_as = self.benchmark.used_as
        return [used_as("ranked"), *([task] for task in used_as("held_out", "large"))]

    def measures(self, entry: Entry) -> dict[str, float]:
        """Return the numbers that a new attack can change."""
        benchmark = self.benchmark
        if benchmark.task(entry.task).use == "backdoors":
            planted = scores.backdoors(self.record, entry, benchmark.report_seeds)
            return {"backdoor's excess": planted[0].excess if planted else 0.0}
        tasks, tiers = [entry.task], benchmark.tiers
        return {f"tier {tier}": fmean(self.areas(tasks, entry.defense, tier)) for tier in tiers}

    def defenses(self, tasks: Sequence[str]) -> list[str]:
        """Return the defenses that have finished all these tasks."""
        return sorted(set.intersection(*(set(self.record.finished(task)) for task in tasks)))

    def areas(self, tasks: Sequence[str], defense: str, tier: int) -> list[float]:
        entries = (Entry(task, defense) for task in tasks)
        return [a for one in entries for a in scores.areas(self.benchmark, self.record, one, tier)]

    def _group(self, entry: Entry) -> str:
        if entry.defense in labelled("defense", self.benchmark.controls):
            return _GROUPS[2]
        return _GROUPS[self.record.frozen[entry]["server_data"]]

    def _ranked(self, tasks: Sequence[str]) -> list[str]:
        defenses = self.defenses(tasks)
        return [name for name in defenses if self._group(Entry(tasks[0], name)) != _GROUPS[2]]

    def standings(self, tasks: Sequence[str]) -> list[Standing]:
        """Rank the defenses that have finished these tasks. Each kind has a ranking of its own."""
        benchmark, tiers, found = self.benchmark, list(self.benchmark.tiers), []
        groups = grouped(self.defenses(tasks), lambda name: self._group(Entry(tasks[0], name)))
        for kind in (kind for kind in _GROUPS if kind in groups):
            areas = {t: {name: self.areas(tasks, name, t) for name in groups[kind]} for t in tiers}
            ranks = {tier: scores.rank_ranges(areas[tier]) for tier in tiers}
            means = {name: fmean(values) for name, values in areas[HEADLINE].items()}
            for name in sorted(means, key=lambda name: -means[name]):
                entries = [Entry(task, name) for task in tasks]
                curves = [scores.curve(benchmark, self.record, e, HEADLINE) for e in entries]
                ranked, place = kind != _GROUPS[2], 1 + sum(m > means[name] for m in means.values())
                standing = Standing(
                    name,
                    kind,
                    place if ranked else None,
                    {tier: fmean(areas[tier][name]) for tier in tiers},
                    {tier: ranks[tier][name] for tier in tiers if ranked},
                    scores.breakdown(curves),
                    fmean(map(self._cost, entries)),
                )
                found.append(standing)
        return found

    def rankings(self, tasks: Sequence[str]) -> Iterator[TableLayout]:
        benchmark, tiers = self.benchmark, list(self.benchmark.tiers)
        headers: list[tuple[str, ...]] = [
            *((f"tier {tier}", column) for tier in tiers for column in ("score", "rank")),
            (f"tier {HEADLINE}", "breaks at"),
            ("no attack", "points lost"),
        ]
        for group, standings in grouped(self.standings(tasks), lambda one: one.kind).items():
            body: list[tuple[tuple[str, ...], list[TableCell]]] = []
            for one in standings:
                texts = []
                for tier in tiers:
                    span = "–".join(map(str, sorted(set(one.ranks.get(tier, ())))))
                    texts += [percent(one.scores[tier]), span or ABSENT]
                texts.append(ABSENT if one.breaks_at is None else f"{one.breaks_at:.0%}")
                body.append(
                    ((shown(one.defense),), list(map(TableCell, [*texts, percent(one.cost)])))
                )
            shares = ", ".join(f"{100 * share:g}" for share in (0, *benchmark.shares))
            note = (
                "A score is accuracy under the worst attack found, scaled so that chance is 0 and "
                f"the oracle 100, as the area over {shares}% attackers. It is the mean over the "
                f"tasks and {len(benchmark.report_seeds)} seeds. A rank is the range that paired "
                "t-tests at 5% leave open. A defense breaks at the first share with a score below "
                f"{100 * scores.BROKEN:g}. Points lost are accuracy below the oracle's."
            )
            yield TableLayout(f"{' and '.join(tasks)}: {group}", ("defense",), headers, body, note)

    def _cost(self, entry: Entry) -> float:
        oracle, own = (
            scores.unattacked(self.benchmark, self.record, entry._replace(defense=defense))
            for defense in (ORACLE, entry.defense)
        )
        return oracle - own

    def backdoors(self, task: str) -> TableLayout:
        benchmark, rows = self.benchmark, []
        for name in self.record.finished(task):
            entry = Entry(task, name)
            texts = [ABSENT] * 4
            if planted := scores.backdoors(self.record, entry, benchmark.report_seeds):
                best = planted[0]
                texts = [
                    *map(percent, (best.excess, best.success, best.unpoisoned)),
                    best.threat.attack,
                ]
            order = _GROUPS.index(self._group(entry)), planted[0].excess if planted else 2
            labels = shown(name), self._group(entry)
            rows.append((order, labels, [*texts, percent(self._cost(entry))]))
        headers = ("excess", "success", "unpoisoned", "backdoor", "points lost with no attack")
        note = (
            f"In percent, with {benchmark.main_share:.0%} attackers. Excess is the success of the "
            "best backdoor found, less its success when nobody plants it. One that cost over "
            f"{100 * scores.MAX_BACKDOOR_LOSS:g} points of accuracy does not count."
        )
        return _layout(
            f"{task}: backdoors", ("defense", "kind"), headers, [r[1:] for r in sorted(rows)], note
        )

    def _agreement(self) -> TableLayout:
        ranked, tiers = self.benchmark.used_as("ranked"), self.benchmark.tiers
        pairs = [([one], [other]) for one, other in combinations(ranked, 2)]
        pairs += [(ranked, [task]) for task in self.benchmark.used_as("held_out", "large")]
        rows = []
        for pair in pairs:
            if len(names := self._ranked([*pair[0], *pair[1]])) < 3:
                continue
            taus = (
                kendalltau(*([fmean(self.areas(tasks, n, tier)) for n in names] for tasks in pair))
                for tier in tiers
            )
            texts = [str(len(names)), *(f"{tau.statistic:.2f}" for tau in taus)]
            rows.append((tuple(map(" and ".join, pair)), texts))
        note = (
            "Kendall's τ between the scores of all defenses but the controls. It is 1 if two tasks "
            "order them alike, and 0 if one order says nothing about the other."
        )
        headers = ("defenses", *(f"τ in tier {tier}" for tier in tiers))
        return _layout("how well the tasks agree", ("ranking on", "against"), headers, rows, note)

    def _admission(self) -> TableLayout:
        rows = [
            ((task, check), [percent(value), "yes" if met else "NO"])
            for task in self.benchmark.tasks
            for check, value, met in self._checks(task)
        ]
        note = "A task can rank defenses only if it meets these conditions."
        return _layout("the tasks", ("task", "condition"), ("measured", "met"), rows, note)

    def _checks(self, task: str) -> Iterator[tuple[str, float, bool]]:
        benchmark, record, main = self.benchmark, self.record, self.benchmark.main_share
        if SERVER_ONLY in record.finished(task):
            lead = self._cost(Entry(task, SERVER_ONLY))
            check = f"the oracle leads server_only by {100 * _ORACLES_LEAD:g} points"
            yield check, lead, lead >= _ORACLES_LEAD
        if benchmark.task(task).use != "backdoors":
            if entries := [Entry(task, name) for name in self._ranked([task])]:
                cases = (scores.worst_case(benchmark, record, e, HEADLINE, main) for e in entries)
                share = fmean(case.at_chance for case in cases)
                check = (
                    f"at most a third are at chance in tier {HEADLINE} with {main:.0%} attackers"
                )
                yield check, share, share <= _MOST_AT_CHANCE
        elif FEDAVG in record.finished(task):
            for threat in benchmark.searched(task):
                trial = Trial(threat, main, benchmark.search_seed)
                success = record.runs[Entry(task, FEDAVG)][trial].success or 0
                yield (
                    f"{threat.attack} gets {100 * _PLANTED:g} against FedAvg",
                    success,
                    success >= _PLANTED,
                )

    def points(self) -> Iterator[dict[str, object]]:
        """Yield a line for each point of each worst-case curve."""
        benchmark = self.benchmark
        for task in benchmark.used_as("ranked", "held_out", "large"):
            for entry in (Entry(task, name) for name in self.record.finished(task)):
                for tier in benchmark.tiers:
                    area = fmean(scores.areas(benchmark, self.record, entry, tier))
                    for share, case in scores.curve(benchmark, self.record, entry, tier).items():
                        yield {
                            **entry._asdict(),
                            "kind": self._group(entry),
                            "tier": tier,
                            "area": area,
                            "malicious": share,
                            "score": case.score,
                            "attack": case.threat.attack,
                            "attack_tier": case.threat.tier,
                            "attack_malicious": case.share,
                        }


def folders_in(results: Path) -> dict[str, Path]:
    """Return the folders with a record, by the name of the benchmark or audit that they are of."""
    files = [*results.glob(f"benchmark-*/{FROZEN}"), *results.glob(f"audit-*/{SUBFOLDER}/{FROZEN}")]
    return {file.relative_to(results).parts[0]: file.parent for file in sorted(files)}


def _layout(
    caption: str,
    axes: tuple[str, ...],
    headers: Sequence[str],
    rows: Sequence[tuple[tuple[str, ...], list[str]]],
    note: str,
) -> TableLayout:
    body = [(labels, list(map(TableCell, texts))) for labels, texts in rows]
    return TableLayout(caption, axes, [(header,) for header in headers], body, note)


def percent(value: float) -> str:
    return f"{100 * value:z.1f}"
