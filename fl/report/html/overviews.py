"""The heat maps of defenses by attacks, which every study's page gets without asking."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from fl.report.formats.spreadsheet import table_csv
from fl.report.formats.written import WrittenTable
from fl.report.html.charts import defense_styles
from fl.report.html.losses import Controls, Losses
from fl.report.html.page_tables import PagePart
from fl.report.load.axes import grouped
from fl.report.load.by_round import missing_rounds_notes
from fl.report.load.rows import Row
from fl.report.palette import COLOURS, colour
from fl.report.spec import Table
from fl.report.tables import derived
from fl.report.tables.circumstances import attacked
from fl.report.tables.entries import TableEntry
from fl.report.tables.layout import lay_out
from fl.report.tables.names import Names
from fl.report.tables.subtables import Subtable, subtables_of, with_notes

_LOSS_STEPS = (1, 3, 7, 15, 30)
_SUCCESS_STEPS = (10, 25, 50, 75, 90)


@dataclass(frozen=True, eq=False)
class Overview:
    subtable: Subtable
    written: WrittenTable
    """The table as it is shown, with a worst-case column if there are several attacks."""
    losses: Losses | None
    """The accuracy lost, which decides the shades. It is None in a table of attack success."""

    @property
    def part(self) -> PagePart:
        return PagePart.of(self.written.subtables[0], self.written.printed[0])

    @property
    def curves(self) -> dict[int, str]:
        """The name of each defense, by the style of its curves."""
        styles, label = defense_styles(self.subtable), self.subtable.names.label
        return {styles[own]: label("defense", own) for (own,) in self.subtable.keys(["defense"])}

    @property
    def first_curves(self) -> list[int]:
        """The styles that are drawn before the reader has chosen any.

        If there are more defenses than colours, each colour goes to one of them: to the best, then
        to FedAvg and the oracle, and then to the next best.
        """
        styles = defense_styles(self.subtable)
        if len(styles) <= len(COLOURS):
            return list(styles.values())
        worst = {
            label: min((e.signed_mean(e.values) for e in row if e.values), default=-inf)
            for label, row in grouped(self.subtable.entries, lambda e: e.key["defense"]).items()
        }
        ranked = sorted(worst, key=lambda label: (label in derived.CONTROLS, -worst[label]))
        by_colour: dict[str, int] = {}
        for label in (ranked[0], *sorted(styles.keys() & {"fedavg", "oracle"}), *ranked):
            by_colour.setdefault(colour(styles[label]), styles[label])
        return list(by_colour.values())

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


def overviews(study: str, rows: Sequence[Row], names: Names) -> list[Overview]:
    """Return each grid's heat maps of accuracy and, where it was measured, of attack success.

    Grids without any attack come last.
    """
    grids = list(dict.fromkeys(grid for row in rows for grid in row.grids))
    grids.sort(key=lambda grid: not attacked(row for row in rows if grid in row.grids))
    controls, found = Controls(rows, names), list[Overview]()
    for grid in grids:
        where = f" in the grid “{names.label('grid', grid)}”" if len(grids) > 1 else ""
        for metric in ("final_accuracy", "attack_success"):
            table, accuracy = Table(grid=(grid,), metric=(metric,)), metric == "final_accuracy"
            for subtable in subtables_of(table, rows, names=names, plain=True):
                if accuracy or any(entry.values for entry in subtable.entries):
                    written = _written(subtable, where, f"{study}:overview-{len(found) + 1}")
                    losses = controls.losses(subtable.entries) if accuracy else None
                    found.append(Overview(subtable, written, losses))
    return found


def _written(subtable: Subtable, where: str, label: str) -> WrittenTable:
    title = subtable.entries[0].key["metric"].capitalize() + where
    title += f": {subtable.caption}" if subtable.caption else ""
    attacks = {entry.key["attack"] for entry in subtable.entries if entry.values} - {"none"}
    cases, notes = derived.worst_cases(subtable.entries) if len(attacks) > 1 else ([], [])
    notes += missing_rounds_notes(subtable.cells)
    shown = with_notes(replace(subtable, labels={}, entries=subtable.entries + cases, notes=notes))
    return WrittenTable(title, label, [], [lay_out(shown)], table_csv([shown]), [shown])
