"""From a table's declaration to its subtables: entries in rows and columns, with notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from statistics import fmean

from fl.metrics.divergence import AT_CHANCE
from fl.report.load.axes import ABSENT, Arrangement, grouped, text
from fl.report.load.rows import Row
from fl.report.published import Paper, comparing
from fl.report.published.fedgram import FedGraMPaper
from fl.report.spec import Table
from fl.report.tables import derived
from fl.report.tables.circumstances import circumstances
from fl.report.tables.derived import breakdown_points
from fl.report.tables.entries import TableEntry, cells_of
from fl.report.tables.names import IDS, Names
from fl.report.tables.notes import caveats, explanation
from fl.report.tables.significance import significance_notes, tested

BESIDE_PAPER = "beside the paper"
_MAX_TRIPLED_COLUMNS = 4
"""With up to this many columns, each is shown three times: ours, the paper's and the difference."""


@dataclass(frozen=True)
class Subtable:
    """One grid of entries. A table has several if it is split or compared with something."""

    labels: Mapping[str, str]
    """The settings that all its entries share: those that the filter fixes, then the split."""
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    entries: list[TableEntry]
    notes: list[str]
    arrangement: Arrangement
    names: Names
    """How its labels and notes name methods and settings."""
    row_scores: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """The values that order the rows, highest first. Rows without one come last."""
    variant: str = ""
    """Words that are added to the caption, such as `beside the paper`."""
    minus: str = ""
    """The defense that was subtracted."""

    @property
    def caption(self) -> str:
        words = [*map(self.names.alone, self.labels, self.labels.values()), self.variant]
        if self.minus:
            words.append(f"minus {self.names.label('defense', self.minus)}")
        return ", ".join(filter(None, words))

    def keys(self, axes: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the labels of the rows or of the columns, in the order in which they are shown.

        Metrics and sources keep the order of their entries.
        """
        found = [tuple(entry.key[axis] for axis in axes) for entry in self.entries]
        row_scores = self.row_scores if axes == self.rows else {}
        return sorted(self.arrangement.ordered(axes, found), key=lambda k: -row_scores.get(k, -inf))

    def matrix(self) -> list[list[TableEntry | None]]:
        axes = (*self.rows, *self.columns)
        placed = {tuple(entry.key[axis] for axis in axes): entry for entry in self.entries}
        columns = self.keys(self.columns)
        return [[placed.get(row + column) for column in columns] for row in self.keys(self.rows)]

    @property
    def cells(self) -> list[Row]:
        return cells_of(self.entries)


def subtables_of(
    table: Table,
    rows: Sequence[Row],
    own_paper: Paper | None = None,
    names: Names = IDS,
    *,
    plain: bool = False,
) -> list[Subtable]:
    """Compute a table's subtables. The list is empty if the table selects no cell.

    `own_paper` holds the study's own published figures, which replace those of FedGraM. With
    `plain`, there are no ranks, differences, worst cases, tests, notes or comparisons with a paper.
    """
    declared = [axis for axis in table.axes if axis != "metric"]
    if table.measures:
        declared.append("attack")
    arrangement = Arrangement(table.of(rows), declared)
    axes = (*declared, *arrangement.extra)
    keyed = [(dict(zip(axes, key, strict=True)), c) for key, c in arrangement.groups(axes).items()]
    if table.measures:
        entries = [
            TableEntry.of(key | {"measure": name}, measure.metric, chosen)
            for name, measure in table.measures.items()
            for key, cells in keyed
            if (chosen := measure.of(cells))
        ]
        beside: tuple[str, ...] = ("measure",)
    else:
        metrics = dict.fromkeys(table.metric)
        entries = [TableEntry.of(key, metric, cells) for key, cells in keyed for metric in metrics]
        beside = ("metric",) if "metric" not in table.axes and len(metrics) > 1 else ()
    split = (*table.split, *arrangement.extra)
    groups = grouped(entries, lambda entry: tuple(entry.key[axis] for axis in split))
    subtables = []
    for labels in arrangement.ordered(split, groups):
        shown = _fixed(table) | dict(zip(split, labels, strict=True))
        subtable = Subtable(
            shown, table.rows, (*table.columns, *beside), groups[labels], [], arrangement, names
        )
        if plain:
            subtables.append(subtable)
        elif table.measures:
            subtables += _leaderboard(subtable, table)
        else:
            subtables += _variants(subtable, table, own_paper)
    if plain:
        return subtables
    return list(
        map(with_notes, _tested(subtables, table.test.against) if table.test else subtables)
    )


def _tested(subtables: list[Subtable], against: str) -> list[Subtable]:
    """Add the tests to the subtables of our own numbers. Differences get none."""
    own = [place for place, one in enumerate(subtables) if not one.minus and not one.variant]
    found = list(subtables)
    parts = tested([subtables[place].entries for place in own], against)
    for place, entries in zip(own, parts, strict=True):
        notes = significance_notes(entries, against, found[place].names) + found[place].notes
        found[place] = replace(found[place], entries=entries, notes=notes)
    return found


def _fixed(table: Table) -> dict[str, str]:
    fixed = {axis: text(values[0]) for axis, values in table.filter.items() if len(values) == 1}
    return {axis: label for axis, label in fixed.items() if axis not in table.axes}


def _variants(plain: Subtable, table: Table, own_paper: Paper | None) -> list[Subtable]:
    """Return the ranked subtable, then its differences from each control and from the paper."""
    subtables, notes = [plain], []
    for name in table.versus:
        entries, more = derived.differences(plain.entries, name, plain.names)
        if entries:
            more += (
                [] if table.breaks is None else breakdown_points(entries, table.breaks, plain.names)
            )
            subtables.append(replace(plain, minus=name, entries=entries, notes=more))
        else:
            notes += more
    if table.worst:
        for index, subtable in enumerate(subtables):
            cases, more = derived.worst_cases(subtable.entries)
            subtables[index] = replace(
                subtable, entries=subtable.entries + cases, notes=subtable.notes + more
            )
    if table.published:
        number = None if table.published is True else table.published
        pairs, more = comparing.paired(
            plain.entries, own_paper or FedGraMPaper(number), plain.names
        )
        if pairs:
            subtables.append(_beside_paper(plain, pairs, more))
        else:
            notes += more
    entries = derived.ranked(subtables[0].entries, table.compare, table.marks)
    subtables[0] = replace(subtables[0], entries=entries, notes=subtables[0].notes + notes)
    return subtables


def _beside_paper(plain: Subtable, pairs: list[comparing.Pair], notes: list[str]) -> Subtable:
    """Show our numbers, the paper's and their difference: as columns if they fit, else as rows.

    The rows with the largest misses come first. Those with the same first label stay together.
    """
    subtable = replace(plain, entries=comparing.side_by_side(pairs))
    wide = len(subtable.keys(subtable.columns)) > _MAX_TRIPLED_COLUMNS
    agreements, legend = comparing.agreement(pairs, ABSENT if wide else "difference")
    rows, first = (*plain.rows, "source") if wide else plain.rows, plain.rows[0]
    missed = sorted((pair for pair in pairs if pair.misses), key=lambda pair: pair.distance)
    misses = {pair.ours.key[first]: pair.distance for pair in missed}
    return replace(
        subtable,
        variant=BESIDE_PAPER,
        rows=rows,
        columns=subtable.columns if wide else (*subtable.columns, "source"),
        entries=subtable.entries + agreements,
        notes=notes + legend,
        row_scores={
            tuple(entry.key[axis] for axis in rows): misses[entry.key[first]]
            for entry in subtable.entries + agreements
            if entry.key[first] in misses
        },
    )


def _leaderboard(plain: Subtable, table: Table) -> list[Subtable]:
    """Reduce each measure's attacks to one entry. The list is empty if no entry remains."""
    entries, legend = [], []
    for name, group in grouped(plain.entries, lambda entry: entry.key["measure"]).items():
        column, notes = derived.measured(name, table.measures[name], group, plain.names)
        entries += column
        legend += notes
    if not entries:
        return []
    deciding = [e for e in entries if e.key["measure"] == table.order and e.values]
    deciding = [e for e in deciding if not e.disqualified or e.metric in AT_CHANCE]
    rows = grouped(deciding, lambda entry: tuple(entry.key[axis] for axis in table.rows))
    row_scores = {key: fmean(e.signed_mean(e.values) for e in group) for key, group in rows.items()}
    entries = derived.ranked(entries, table.compare, table.marks)
    return [replace(plain, entries=entries, row_scores=row_scores, notes=legend)]


def with_notes(subtable: Subtable) -> Subtable:
    """Put the notes that every subtable has around its own."""
    key, cells, names = subtable.entries[0].key, subtable.cells, subtable.names
    stated = [*key, "attack"] if "measure" in key else list(key)
    notes = [
        *explanation(subtable.entries, names),
        *subtable.notes,
        *circumstances(cells, (*subtable.rows, *subtable.columns), names),
        *caveats(subtable.arrangement, cells, stated, names),
    ]
    return replace(subtable, notes=list(dict.fromkeys(notes)))
