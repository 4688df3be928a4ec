"""The defense-by-attack tables at the top of the page, which every study gets without asking."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fl.report.html.answer import answer
from fl.report.html.losses import Controls, Losses
from fl.report.load.by_round import missing_rounds_notes
from fl.report.load.rows import Row
from fl.report.spec import Report, Table
from fl.report.tables import derived
from fl.report.tables.entries import TableEntry
from fl.report.tables.layout import TableLayout, lay_out
from fl.report.tables.subtables import Subtable, subtables_of

_LOSS_STEPS = (1, 3, 7, 15, 30)
_SUCCESS_STEPS = (10, 25, 50, 75, 90)


@dataclass(frozen=True, eq=False)
class Overview:
    subtable: Subtable
    heat: TableLayout
    """The table as it is shown, with a worst-case column if there are several attacks."""
    losses: Losses | None
    """The accuracy lost, which decides the shades. It is None in a table of attack success."""
    notes: list[str]

    @property
    def title(self) -> str:
        what = self.subtable.entries[0].key["metric"].capitalize()
        return f"{what}: {self.subtable.caption}" if self.subtable.caption else what

    @property
    def answer(self) -> str:
        return answer(self.subtable, self.losses)

    @property
    def scale(self) -> str:
        return f"Points lost against {self.losses.against}" if self.losses else "Success in percent"

    @property
    def steps(self) -> tuple[int, ...]:
        """The value at which each shade begins, from the second shade on."""
        return _LOSS_STEPS if self.losses else _SUCCESS_STEPS

    def shade(self, entry: TableEntry) -> int | None:
        """Return the entry's index in `palette.HARM`. A worst case has the shade of its attack."""
        if entry.mean is None:
            return None
        if entry.key["attack"] == derived.WORST:
            row = (e for e in self.subtable.entries if e.key["defense"] == entry.key["defense"])
            entry = next(other for other in row if other.values is entry.values)
        harm = self.losses.of(entry) if self.losses else entry.mean
        return None if harm is None else bisect_right(self.steps, round(100 * harm, 9))


def overviews(rows: Sequence[Row]) -> list[Overview]:
    grids = list(dict.fromkeys(grid for row in rows for grid in row.grids))
    controls, found = Controls(rows), []
    for grid in grids:
        for metric in ("final_accuracy", "attack_success"):
            for subtable in subtables_of(Table(grid=(grid,), metric=(metric,)), rows, plain=True):
                accuracy = metric == "final_accuracy"
                if accuracy or any(entry.values for entry in subtable.entries):
                    if len(grids) > 1:
                        subtable = replace(subtable, labels={"grid": grid, **subtable.labels})
                    found.append(
                        _overview(subtable, controls.losses(subtable.entries) if accuracy else None)
                    )
    return found


def behind_leaderboards(
    shown: Sequence[Overview], report: Report, rows: Sequence[Row]
) -> list[Overview]:
    """Return the overviews whose numbers a declared leaderboard uses.

    Those of the measure that orders the leaderboard come first.
    """
    found = []
    for table in report.tables.values():
        for heading in sorted(table.measures, key=lambda heading: heading != table.order):
            measure = table.measures[heading]
            cells = set(measure.of(table.of(rows)))
            found += [
                one
                for one in shown
                if one.subtable.entries[0].metric == measure.metric
                and cells >= set(one.subtable.cells)
            ]
    return list(dict.fromkeys(found))


def _overview(subtable: Subtable, losses: Losses | None) -> Overview:
    attacks = {entry.key["attack"] for entry in subtable.entries if entry.values} - {"none"}
    cases, notes = derived.worst_cases(subtable.entries) if len(attacks) > 1 else ([], [])
    heat = lay_out(replace(subtable, entries=subtable.entries + cases))
    return Overview(subtable, heat, losses, notes + missing_rounds_notes(subtable.cells))
