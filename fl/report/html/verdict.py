"""A table's verdict in words. It says no more than the table's own cells do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fl.metrics.divergence import AT_CHANCE
from fl.report.load.axes import ABSENT, grouped, setting_of
from fl.report.load.metrics import METRICS
from fl.report.published import TOLERANCE
from fl.report.spec import Table
from fl.report.tables.circumstances import attacked
from fl.report.tables.derived import CONTROLS, WORST
from fl.report.tables.entries import CLOSE_POINTS, TableEntry, cells_of, ranks, worst
from fl.report.tables.layout import number_of
from fl.report.tables.names import capitalised, short_list
from fl.report.tables.remark_lines import REMARK_SIGN
from fl.report.tables.subtables import BESIDE_PAPER, Subtable
from fl.store.status import FINISHED

OWNED = 0.5
"""A defense has lost to a backdoor that succeeds on at least this share of its inputs."""
_MAX_NAMED = 5


def verdict(subtable: Subtable, table: Table) -> list[str]:
    """Return the sentences of the verdict, the main one first. Some subtables have none."""
    if subtable.variant == BESIDE_PAPER:
        return _misses(subtable, table)
    if subtable.minus or table.compare != "defense" or "defense" not in subtable.entries[0].key:
        return []
    return [*_Ranking(subtable, table).sentences(), *_tests(subtable)]


def _words(subtable: Subtable, entry: TableEntry, axes: Sequence[str]) -> str:
    """Name an entry by its labels along these axes."""
    shown = [axis for axis in axes if entry.key[axis] != ABSENT]
    return subtable.names.caption(shown, [entry.key[axis] for axis in shown])


def _misses(subtable: Subtable, table: Table) -> list[str]:
    gaps = [entry for entry in subtable.entries if entry.source == "difference"]
    counted = [entry for entry in gaps if entry.values and not entry.is_other_reading]
    if not counted:
        return ["No entry has a result that counts against the paper's figures."]
    missed = sorted((e for e in counted if e.rank == "miss"), key=lambda e: -abs(e.mean or 0))
    metrics = ", ".join(dict.fromkeys(METRICS[entry.metric].label for entry in gaps))
    axes = [axis for axis in (*subtable.rows, *subtable.columns) if axis != "source"]
    named = [f"{_words(subtable, e, axes)} ({number_of(e, table.decimals)})" for e in missed]
    lacking = sum(not entry.values for entry in gaps)
    return [
        f"Misses: {len(missed)} of the {len(counted)} compared with the paper, by {metrics}.",
        f"A miss is over {TOLERANCE} points from the paper's figure.",
        *([f"Ours minus the paper's: {short_list(named, _MAX_NAMED, '; ')}."] if named else []),
        *([f"Not compared, for lack of results: {lacking} more."] if lacking else []),
    ]


def _tests(subtable: Subtable) -> list[str]:
    tests = [entry.comparison for entry in subtable.entries if entry.comparison]
    if not tests:
        return []
    better, worse = (sum(test.finding == word for test in tests) for word in ("better", "worse"))
    return [
        f"Entries tested against {subtable.names.label('defense', tests[0].against)}, with Holm's "
        f"correction: {better} better, {worse} worse and {len(tests) - better - worse} undecided."
    ]


@dataclass(frozen=True)
class _Backdoor:
    name: str
    success: float

    def __str__(self) -> str:
        return f"{self.name}, {100 * self.success:.1f}%"


def _is_attacked(entry: TableEntry) -> bool:
    return bool(attacked(entry.cells))


def _applies(entry: TableEntry) -> bool:
    """Whether the entry has a number, or a reason to lack one other than `n/a`."""
    return bool(entry.values or entry.marks or entry.mixed)


def _deciding(entries: Sequence[TableEntry], order: str | None) -> list[TableEntry]:
    """Return the entries by which defenses are compared, without the unattacked ones.

    They are those of the measure that orders a leaderboard, or else of the first measure or metric.
    """
    first = next(filter(_is_attacked, entries), entries[0])
    axis = "measure" if "measure" in first.key else "metric"
    chosen = [entry for entry in entries if entry.key[axis] == (order or first.key[axis])]
    return list(filter(_is_attacked, chosen)) or chosen


class _Ranking:
    """The defenses of a subtable, compared by their worst entry of one metric or measure."""

    def __init__(self, subtable: Subtable, table: Table) -> None:
        self._subtable, self._decimals = subtable, table.decimals
        entries = [entry for entry in subtable.entries if entry.key.get("attack") != WORST]
        own = [axis for axis in entries[0].key if setting_of(axis) == "defense"]
        apart = (*own, "metric", "measure")
        self._axes = [axis for axis in (*subtable.rows, *subtable.columns) if axis not in apart]
        by_defense = grouped(entries, lambda entry: _words(subtable, entry, own))
        self._cells = {name: cells_of(row) for name, row in by_defense.items()}
        chosen = _deciding(entries, table.order)
        # A place in which the metric has no meaning for any defense is left out.
        used = {self._place(e) for e in chosen if _applies(e)}
        chosen = [entry for entry in chosen if self._place(entry) in used]
        rows = grouped(chosen, lambda entry: _words(subtable, entry, own))
        self._controls = {n: rows[n] for n in rows if self._cells[n][0].axes["defense"] in CONTROLS}
        self._rows = {name: row for name, row in rows.items() if name not in self._controls}
        rivals = [entry for row in self._rows.values() for entry in row]
        self._places, self._attacks = set(map(self._place, rivals)), self._attacks_of(rivals)

    def _place(self, entry: TableEntry) -> tuple[str, ...]:
        return tuple(entry.key[axis] for axis in self._axes)

    def _attacks_of(self, entries: Sequence[TableEntry]) -> set[str]:
        label = self._subtable.arrangement.label
        return {label(row, "attack") for row in attacked(cells_of(entries))}

    def _is_whole(self, name: str, row: Sequence[TableEntry]) -> bool:
        """Whether a defense has finished in every place and under every attack that others met.

        Its other attacked cells must have finished too, since one of them may hold a backdoor.
        """
        return (
            all(cell.status in FINISHED for cell in (*cells_of(row), *attacked(self._cells[name])))
            and self._places <= {self._place(entry) for entry in row if entry.values}
            and self._attacks <= self._attacks_of(row)
        )

    def _runs(self, name: str, metric: str) -> list[TableEntry]:
        """Return a metric for each of a defense's runs in the subtable that has it."""
        runs = grouped(self._cells[name], lambda r: frozenset((r.settings | {"seed": 0}).items()))
        return [e for cells in runs.values() if (e := TableEntry.of({}, metric, cells)).values]

    def _worst_backdoor(self, name: str) -> _Backdoor | None:
        """Find the most successful backdoor. One that is only watched was planted by nobody."""
        runs = self._runs(name, "attack_success")
        if not (planted := [run for run in runs if not run.cells[0].settings["watch"]]):
            return None
        run = _lowest(planted)
        attack = self._subtable.names.label("attack", run.cells[0].settings["attack"])
        return _Backdoor(attack, fmean(run.values.values()))

    def sentences(self) -> list[str]:
        if not self._rows:
            return []
        backdoors = {name: found for name in self._rows if (found := self._worst_backdoor(name))}
        owned = {name: found for name, found in backdoors.items() if found.success >= OWNED}
        rest = {name: row for name, row in self._rows.items() if name not in owned}
        diverged = [name for name, row in rest.items() if any(e.disqualified for e in row)]
        whole = {n: row for n, row in rest.items() if n not in diverged and self._is_whole(n, row)}
        unranked = [name for name in rest if name not in (*diverged, *whole)]
        lacking = [name for name in unranked if any(map(_applies, rest[name]))]
        lead, *sentences = (whole and self._leader(whole, backdoors)) or [
            "No defense is ranked." if whole or unranked else "No defense in this table holds."
        ]
        if owned and rest:
            lead = f"A backdoor beats {len(owned)} of {len(self._rows)} defenses. {lead}"
        lost = [f"{name} ({backdoor})" for name, backdoor in owned.items()]
        sentences += [
            _listing(f"Not ranked, since a backdoor succeeds on {OWNED:.0%} or more", lost),
            _listing("Not ranked, since runs diverged", diverged),
            _listing("Not ranked, for lack of results", lacking),
            _listing("The metric does not apply to", [n for n in unranked if n not in lacking]),
        ]
        return [lead, *filter(None, sentences)]

    def _leader(
        self, rows: Mapping[str, list[TableEntry]], backdoors: Mapping[str, _Backdoor]
    ) -> list[str]:
        """Describe the best of these defenses. The list is empty if they cannot be compared."""
        cases = {name: worst(row, row[0].key, [""] * len(row)) for name, row in rows.items()}
        marks = ranks(list(cases.values())) if len(cases) > 1 else ["best"]
        by_rank = grouped(cases, dict(zip(cases, marks, strict=True)).__getitem__)
        if "best" not in by_rank or not all(case.values for case in cases.values()):
            return []
        name, *equal = by_rank["best"]
        entry, cells = _lowest(rows[name]), self._cells[name]
        metric, ranked = METRICS[entry.metric], "ranked " if len(cases) < len(self._rows) else ""
        what = f"worst-case {metric.label}" if len(rows[name]) > 1 else metric.label
        what += f" in the column “{entry.key['measure']}”" if "measure" in entry.key else ""
        if len(cases) == 1:
            lead = f"{name} is the only {ranked}defense here. {capitalised(what)}:"
        else:
            has = (
                f"{'shares' if equal else 'has'} the {'highest' if metric.better > 0 else 'lowest'}"
            )
            lead = f"Of {len(cases)} {ranked}defenses, {name} {has} {what}:"
        unsure = [*by_rank.get("tie", ()), *by_rank.get("unclear", ())]
        seeds = {frozenset(case.values) for case in cases.values()}
        diverged = sum(row.status == "diverged" for row in cells)
        lead += f" {self._number(entry)}{self._where(entry, len(rows[name]))}."
        return [
            f"{lead} That is about chance." if _at_chance(entry) else lead,
            _listing("Equal to it", equal),
            _listing("The seeds do not show that it beats", unsure),
            "There is one seed, so the noise is unknown." if len(entry.values) == 1 else "",
            "The ranking uses the seeds that all share." if len(seeds) > 1 else "",
            f"Of its runs, {diverged} diverged." if diverged else "",
            self._other_side(name, entry.metric, backdoors),
            f"See the remarks ({REMARK_SIGN}) on it." if any(row.remarks for row in cells) else "",
            _listing("Controls, measured in the same way", self._controls_in_words()),
        ]

    def _other_side(self, name: str, metric: str, backdoors: Mapping[str, _Backdoor]) -> str:
        """State what the metric hides: a backdoor keeps accuracy, and a useless model has none."""
        if metric in ("attack_success", "lifespan"):
            lowest = min(fmean(run.values.values()) for run in self._runs(name, "final_accuracy"))
            return f"Its lowest final accuracy in these runs is {100 * lowest:.1f}%."
        if name in backdoors:
            return f"The worst backdoor against it: {backdoors[name]}."
        return "No backdoor was measured against it." if backdoors else ""

    def _number(self, entry: TableEntry) -> str:
        unit, number = METRICS[entry.metric].unit, number_of(entry, self._decimals)
        if entry.versus:
            other = self._subtable.names.label("defense", entry.versus)
            return f"{number} {'points' if unit == '%' else unit} relative to {other}"
        return f"{number}{unit if unit == '%' else f' {unit}'}".rstrip()

    def _where(self, entry: TableEntry, count: int) -> str:
        """Name an entry's attack and settings, and say what it is the worst of."""
        if not _is_attacked(entry):
            attack = "with no attack"
        else:
            label = entry.remark or self._subtable.arrangement.label(entry.cells[0], "attack")
            attack = f"under {self._subtable.names.label('attack', label)}"
            if entry.cells[0].searched_attack:
                attack += ", the worst attack that a search found"
        others = _words(self._subtable, entry, [axis for axis in self._axes if axis != "attack"])
        words = f" {attack}" + (f" ({others})" if others else "")
        if count > 1:
            return f"{words}, its worst of {count} {'entries' if others else 'attacks'}"
        tried = len(self._attacks_of([entry]))
        return f"{words}, its worst of {tried} attacks" if entry.is_picked else words

    def _controls_in_words(self) -> list[str]:
        return [
            f"{name} {self._number(_lowest(row))}"
            for name, row in self._controls.items()
            if self._is_whole(name, row)
        ]


def _lowest(row: Sequence[TableEntry]) -> TableEntry:
    return min(row, key=lambda entry: entry.signed_mean(entry.values))


def _at_chance(entry: TableEntry) -> bool:
    chance = max(row.result.get("chance", 0) for row in entry.cells if row.result)
    is_accuracy = entry.metric in AT_CHANCE and not entry.versus
    return is_accuracy and (entry.mean or 0) <= chance + CLOSE_POINTS / 100


def _listing(lead: str, names: Sequence[str]) -> str:
    return f"{lead}: {short_list(names, _MAX_NAMED)}." if names else ""
