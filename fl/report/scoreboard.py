"""The scoreboard: which of FedGraM's figures were run in full, and how near they came."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.report.axes import grouped
from fl.report.cells import Row, flatten, read_rows
from fl.report.entries import Entry
from fl.report.published import Match, Printed, fedgram
from fl.store.folder import CellFolder
from fl.store.status import FINISHED
from fl.studies.recorded import read_recorded, study_names
from fl.studies.status import entry_status

TOLERANCE = 2
"""The most points by which a figure may be missed and still count as met."""


@dataclass(frozen=True)
class Score:
    """One printed figure beside our seeds of its run, under one protocol and reading."""

    ours: Entry
    matches: Sequence[Match]
    """One for each seed."""
    repeat: bool
    """Whether a main table prints the same run and metric."""

    @property
    def figure(self) -> Printed:
        return self.matches[0].figure

    @property
    def protocol(self) -> str:
        return self.matches[0].protocol

    @property
    def reading(self) -> str:
        return self.matches[0].reading

    @property
    def difference(self) -> float | None:
        """In points. None for seeds of mixed versions."""
        return None if self.ours.mean is None else 100 * self.ours.mean - self.figure.percent

    @property
    def counted(self) -> bool:
        """Only the default reading counts, however near another one comes."""
        return not self.reading and self.difference is not None

    @property
    def within(self) -> bool:
        return self.difference is not None and abs(self.difference) <= TOLERANCE + 1e-9


def originals() -> set[Printed]:
    """The plausible figures, without those that repeat a run and metric of a main table."""
    usable = filter(fedgram.plausible, fedgram.printed())
    by_run = grouped(usable, lambda figure: (*figure.settings.values(), figure.metric))
    return {figures[0] for figures in by_run.values()}


def scores(results: Path) -> list[Score]:
    """For every current, finished cell under `results` that has the setting of a figure."""
    matches = [match for row in _rows(results) for match in _matches(row) if row.result]
    runs = grouped(matches, lambda match: (match.figure, match.protocol, match.reading))
    first, found = originals(), []
    for (figure, _, _), run in runs.items():
        # A seed that ran twice counts by the cell that was evaluated most often.
        run.sort(key=lambda m: (m.row.seed, m.row.settings["eval_every"], m.row.id))
        seeds = [cells[0] for cells in grouped(run, lambda match: match.row.seed).values()]
        ours = Entry.of({}, figure.metric, [match.row for match in seeds])
        found.append(Score(ours, seeds, figure not in first))
    place = {figure: index for index, figure in enumerate(fedgram.printed())}
    return sorted(
        found, key=lambda s: (place[s.figure], fedgram.PROTOCOLS.index(s.protocol), s.reading)
    )


def _matches(row: Row) -> list[Match]:
    judged = (fedgram.judged(row, figure) for figure in fedgram.figures_for(row.settings))
    return [match for match in judged if not match.departures]


def _rows(results: Path) -> list[Row]:
    """The stored cells that have the paper's setting, whether or not a study holds them."""
    cells = {}
    for path in sorted(results.glob("cells/*")):
        if path.is_dir() and (cell := _as_stored(CellFolder(path))):
            cells[path.name] = cell
    if not cells:
        return []
    # A study knows what its cell should have been made from, so its verdict comes first.
    held = [cell for cell in _recorded_cells(results) if cell["id"] in cells]
    outdated = {cell["id"] for cell in held if entry_status(results, cell).state not in FINISHED}
    current = [cell for id, cell in cells.items() if id not in outdated]
    return read_rows(results, {"cells": current}, with_rounds=False)


def _recorded_cells(results: Path) -> Iterator[dict[str, Any]]:
    """The cells of every study as it last ran. A damaged study.json must not stop other reports."""
    for name in study_names(results):
        with suppress(InputError):
            yield from read_recorded(results, name)["cells"]


def _as_stored(folder: CellFolder) -> dict[str, Any] | None:
    """The cell as a manifest would list it, if it has the setting of some figure."""
    result = folder.readable_result()
    if not result or "settings" not in result:
        return None
    settings, fingerprint = result["settings"], result["fingerprint"]
    flat = flatten(settings)
    named_data = f"dataset:{settings['dataset']}" in fingerprint["methods"]
    if not named_data or not _matches(Row(folder.path.name, (), flat, flat)):
        return None
    return {"id": folder.path.name, "grids": [], "settings": settings, "fingerprint": fingerprint}
