"""From a table's declaration to its parts: entries along rows and columns, with notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from statistics import fmean

from fl.metrics.divergence import AT_CHANCE
from fl.report import derived
from fl.report.axes import ABSENT, Arrangement, grouped, text
from fl.report.breaking import breaking_points
from fl.report.cells import Row
from fl.report.entries import Entry, cells_of
from fl.report.names import Ids, Names
from fl.report.notes import caveats, explanation
from fl.report.published import Paper, comparing
from fl.report.published.fedgram import FedGraM
from fl.report.spec import Table

_ROOM_FOR_SOURCES = 4
"""The most columns that can each be tripled into ours, the paper's and the difference."""


@dataclass(frozen=True)
class Part:
    """One rectangle of a table. A table has several when it is split."""

    labels: Mapping[str, str]
    """The filter's single values, then its labels along the split."""
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    entries: list[Entry]
    notes: list[str]
    arrangement: Arrangement
    merits: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """The rows that come first, the highest first."""
    variant: str = ""
    """Such as `beside the paper`."""
    minus: str = ""
    """The defense that was subtracted."""

    def caption_in(self, names: Names) -> str:
        words = [*map(names.alone, self.labels, self.labels.values()), self.variant]
        if self.minus:
            words.append(f"minus {names.label('defense', self.minus)}")
        return ", ".join(filter(None, words))

    @property
    def caption(self) -> str:
        return self.caption_in(Ids())

    def keys(self, axes: Sequence[str]) -> list[tuple[str, ...]]:
        """The rows or columns in order. Metrics and sources keep the order of their entries."""
        found = [tuple(entry.key[axis] for axis in axes) for entry in self.entries]
        merits = self.merits if axes == self.rows else {}
        return sorted(self.arrangement.ordered(axes, found), key=lambda k: -merits.get(k, -inf))

    def matrix(self) -> list[list[Entry | None]]:
        axes = (*self.rows, *self.columns)
        placed = {tuple(entry.key[axis] for axis in axes): entry for entry in self.entries}
        columns = self.keys(self.columns)
        return [[placed.get(row + column) for column in columns] for row in self.keys(self.rows)]

    @property
    def cells(self) -> list[Row]:
        return cells_of(self.entries)


def parts_of(
    table: Table, study: Sequence[Row], own: Paper | None = None, *, plain: bool = False
) -> list[Part]:
    """None, if the table selects no cell. `plain` parts have no ranks and nothing derived.

    `own` are the study's own published figures, which take the place of FedGraM's.
    """
    declared = [axis for axis in table.axes if axis != "metric"]
    if table.measures:
        declared.append("attack")
    arrangement = Arrangement(table.of(study), declared)
    axes = (*declared, *arrangement.extra)
    keyed = [(dict(zip(axes, key, strict=True)), c) for key, c in arrangement.groups(axes).items()]
    if table.measures:
        entries = [
            Entry.of(key | {"measure": name}, measure.metric, chosen)
            for name, measure in table.measures.items()
            for key, cells in keyed
            if (chosen := measure.of(cells))
        ]
        beside: tuple[str, ...] = ("measure",)
    else:
        metrics = dict.fromkeys(table.metric)
        entries = [Entry.of(key, metric, cells) for key, cells in keyed for metric in metrics]
        beside = ("metric",) if "metric" not in table.axes and len(metrics) > 1 else ()
    split = (*table.split, *arrangement.extra)
    groups = grouped(entries, lambda entry: tuple(entry.key[axis] for axis in split))
    parts = []
    for labels in arrangement.ordered(split, groups):
        shown = _fixed(table) | dict(zip(split, labels, strict=True))
        part = Part(shown, table.rows, (*table.columns, *beside), groups[labels], [], arrangement)
        if table.measures:
            parts += _leaderboard(part, table)
        else:
            parts += [replace(part, notes=_notes(part))] if plain else _variants(part, table, own)
    return parts


def _fixed(table: Table) -> dict[str, str]:
    fixed = {axis: text(values[0]) for axis, values in table.filter.items() if len(values) == 1}
    return {axis: label for axis, label in fixed.items() if axis not in table.axes}


def _variants(plain: Part, table: Table, own: Paper | None) -> list[Part]:
    """The part itself, then its distance from each control and from the paper."""
    parts, notes = [plain], []
    for name in table.versus:
        entries, more = derived.differences(plain.entries, name)
        if entries:
            more += [] if table.breaks is None else breaking_points(entries, table.breaks)
            parts.append(replace(plain, minus=name, entries=entries, notes=more))
        else:
            notes += more
    if table.worst:
        for index, part in enumerate(parts):
            cases, more = derived.worst_cases(part.entries)
            parts[index] = replace(part, entries=part.entries + cases, notes=part.notes + more)
    if table.published:
        number = None if table.published is True else table.published
        pairs, more = comparing.paired(plain.entries, own or FedGraM(number))
        if pairs:
            parts.append(_beside_paper(plain, pairs, more))
        else:
            notes += more
    entries = derived.ranked(parts[0].entries, table.compare)
    parts[0] = replace(parts[0], entries=entries, notes=parts[0].notes + notes)
    return [replace(part, notes=_notes(part) + part.notes) for part in parts]


def _beside_paper(plain: Part, pairs: list[comparing.Pair], notes: list[str]) -> Part:
    """The three sources stand side by side where there is room, otherwise one below another."""
    part = replace(plain, entries=comparing.side_by_side(pairs))
    wide = len(part.keys(part.columns)) > _ROOM_FOR_SOURCES
    agreements, legend = comparing.agreement(pairs, ABSENT if wide else "difference")
    return replace(
        part,
        variant="beside the paper",
        rows=(*part.rows, "source") if wide else part.rows,
        columns=part.columns if wide else (*part.columns, "source"),
        entries=part.entries + agreements,
        notes=notes + legend,
    )


def _leaderboard(plain: Part, table: Table) -> list[Part]:
    """The part with each measure's attacks reduced to one entry, unless nothing remains."""
    entries, legend = [], []
    for name, group in grouped(plain.entries, lambda entry: entry.key["measure"]).items():
        column, notes = derived.measured(name, table.measures[name], group)
        entries += column
        legend += notes
    if not entries:
        return []
    deciding = [e for e in entries if e.key["measure"] == table.order and e.values]
    deciding = [e for e in deciding if not e.lost or e.metric in AT_CHANCE]
    rows = grouped(deciding, lambda entry: tuple(entry.key[axis] for axis in table.rows))
    merits = {key: fmean(e.merit(e.values) for e in group) for key, group in rows.items()}
    part = replace(plain, entries=derived.ranked(entries, table.compare), merits=merits)
    stated = [*entries[0].key, "attack"]
    notes = explanation(part.entries) + legend + caveats(part.arrangement, part.cells, stated)
    return [replace(part, notes=list(dict.fromkeys(notes)))]


def _notes(part: Part) -> list[str]:
    return explanation(part.entries) + caveats(
        part.arrangement, part.cells, list(part.entries[0].key)
    )
