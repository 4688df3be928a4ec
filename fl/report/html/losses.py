"""How much accuracy each entry of a table has lost, compared with a control run of the study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fl.report.load.axes import grouped, setting_of
from fl.report.load.rows import ROLES, Row
from fl.report.tables.entries import TableEntry, mixed
from fl.report.tables.names import Names

_INCIDENTAL = (*ROLES, "backdoor", "record", "eval_every")


@dataclass(frozen=True)
class Losses:
    """The accuracy that each cell of a table has lost."""

    against: str
    """Words for what the cells are compared with, such as `the oracle`."""
    by_cell: dict[str, float]

    def of(self, entry: TableEntry) -> float | None:
        found = [self.by_cell[row.id] for row in entry.cells if row.id in self.by_cell]
        return fmean(found) if found and entry.values else None


class Controls:
    """A study's finished runs with the oracle or with no attack."""

    def __init__(self, rows: Sequence[Row], names: Names) -> None:
        self._names = names
        finished = [row for row in rows if row.result]
        oracles = (row for row in finished if row.axes["defense"] == "oracle")
        clean = (row for row in finished if row.axes["attack"] == "none")
        self._oracles = grouped(oracles, _setting)
        self._clean = grouped(clean, lambda row: _setting(row, "malicious"))

    def losses(self, entries: Sequence[TableEntry]) -> Losses:
        """Compare each cell with its control of the same seed.

        The first kind of control that exists for all of the cells is used.
        """
        cells = [row for entry in entries for row in entry.cells if row.result]
        kinds: dict[str, Callable[[Row], list[Row]]] = {
            "the oracle": self._oracle,
            f"unattacked {self._names.label('defense', 'fedavg')}": self._fedavg,
            "its unattacked run": self._own,
        }
        for against, find in kinds.items():
            found = {row: find(row) for row in cells}
            if all(len(c) == 1 and not mixed([row, *c]) for row, c in found.items()):
                lost = {row.id: _accuracy(c[0]) - _accuracy(row) for row, c in found.items()}
                return Losses(against, lost)
        best = max((entry.mean for entry in entries if entry.mean is not None), default=0.0)
        lost = {row.id: best - _accuracy(row) for row in cells}
        return Losses("the table's best entry", lost)

    def _oracle(self, row: Row) -> list[Row]:
        """Find the oracle's run under the same attack, or else under any attack.

        Any attack will do, since the oracle never sees what the attackers send.
        """
        runs = self._oracles.get(_setting(row), [])
        same = [run for run in runs if _method(run, "attack") == _method(row, "attack")]
        return (same or [run for run in runs if run.axes["attack"] != "none"])[:1]

    def _fedavg(self, row: Row) -> list[Row]:
        runs = self._clean.get(_setting(row, "malicious"), [])
        return [run for run in runs if run.axes["defense"] == "fedavg"][:1]

    def _own(self, row: Row) -> list[Row]:
        runs = self._clean.get(_setting(row, "malicious"), [])
        return [run for run in runs if _method(run, "defense") == _method(row, "defense")][:1]


def _setting(row: Row, *ignored: str) -> frozenset:
    incidental = (*_INCIDENTAL, *ignored)
    return frozenset(pair for pair in row.axes.items() if setting_of(pair[0]) not in incidental)


def _method(row: Row, role: str) -> dict[str, object]:
    return {axis: value for axis, value in row.axes.items() if setting_of(axis) == role}


def _accuracy(row: Row) -> float:
    assert row.result
    return row.result["metrics"]["final_accuracy"]
