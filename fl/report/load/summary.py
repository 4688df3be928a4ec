"""A row for each cell, with its settings and metrics: summary.csv and `fl.load`."""

import sys
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fl.errors import InputError
from fl.report.load.metrics import ADDED_LATER
from fl.report.load.rows import GROUPS, ROLES, Row, read_rows, source_names
from fl.store.folder import cell_folder, cell_ids
from fl.store.records import METRICS
from fl.studies.manifest import current_manifest, find_manifests
from fl.studies.origins import refresh_digests
from fl.studies.recorded import FILE, RecordedStudy, entries_of

_METRICS = (
    *(*METRICS, "validation_accuracy", "late_accuracy", "epsilon"),
    *("unpoisoned_success", "lifespan", "lifespan_is_lower_bound"),
    *ADDED_LATER,
)
_NO_STUDY = "(none)"
"""A name for the cells outside all studies. No real study can have it."""


_OUTCOME = ("rounds_done", "non_finite", "seconds_per_round")


def summary_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return each cell's id, settings, status and metrics. All records have the same keys."""
    present = dict.fromkeys(key for row in rows for key in row.settings)
    first = [key for key in ("dataset", "model", "attack", "defense", "seed") if key in present]
    plain = sorted(key for key in present if "." not in key and key not in first)
    parameters = [
        key for role in (*ROLES, *GROUPS) for key in sorted(present) if key.startswith(f"{role}.")
    ]
    records = []
    for row in rows:
        result = row.result or {"metrics": {}, "environment": {}}
        records.append(
            {
                "cell": row.id,
                **{key: row.settings.get(key) for key in (*first, *plain, *parameters)},
                "status": row.status,
                **{name: result["metrics"].get(name) for name in _METRICS},
                **{name: result.get(name) for name in _OUTCOME},
                "precision_used": result["environment"].get("precision"),
                "hardware": result["environment"].get("hardware"),
                "mixed": source_names(row.versions),
                "remarks": "\n".join(row.remarks),
            }
        )
    return records


def summary_frame(results: Path, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Return a study's summary as a data frame."""
    return _frame_of(read_rows(results, manifest))


def _frame_of(rows: Sequence[Row]) -> pd.DataFrame:
    """Return what summary.csv holds as a data frame, with NaN for a metric without a value."""
    frame = pd.DataFrame(summary_records(rows))
    return frame.astype(dict.fromkeys((*_METRICS, "seconds_per_round"), float))


def load(results: str | Path = "results") -> pd.DataFrame:
    """Read stored results into a data frame. Nothing is trained or written.

    Args:
        results: A results folder, or the folder of one study in it. A results folder gives the
            cells of all its studies, and also the finished cells that belong to none.

    Returns:
        A row for each cell, with the columns of summary.csv: its id, settings, status and metrics.
            For a results folder, the column `studies` names the studies that hold the cell.

    Raises:
        InputError: The folder holds no study and no finished cell.
    """
    folder = Path(results).expanduser().absolute()
    if (folder / FILE).exists():
        return summary_frame(folder.parent, current_manifest(folder.parent, folder.name))
    manifests = find_manifests(folder)
    claimed = {entry["id"] for manifest in manifests for entry in entries_of(manifest)}
    rows: dict[str, Row] = {}
    studies = defaultdict(list)
    for manifest in manifests:
        for row in read_rows(folder, manifest):
            rows.setdefault(row.id, row)
            studies[row.id].append(manifest["name"])
    rows |= {row.id: row for row in read_rows(folder, _cells_outside(claimed, folder))}
    if not rows:
        raise InputError(
            f"{results} holds no study and no finished cell in cells/. Name a results folder, or "
            "a study's folder in one. A cell with a folder of its own is read by fl.run(out=...)."
        )
    frame = _frame_of(list(rows.values()))
    frame.insert(1, "studies", [" ".join(studies[id]) for id in rows])
    return frame


def _cells_outside(claimed: Container[str], results: Path) -> dict[str, Any]:
    """Build a manifest of the finished cells that no study holds.

    It has the current digests of their input files, so a cell whose files changed is stale.
    """
    cells = []
    for id in cell_ids(results):
        if id in claimed:
            continue
        try:
            result = cell_folder(results, id).read_result()
        except InputError as error:
            print(f"Warning: left out, since {error}", file=sys.stderr)
            continue
        if result:
            stored = {key: result[key] for key in ("settings", "fingerprint")}
            cells.append({"id": id, "grids": [], **stored})
    manifest = {"cells": cells}
    refresh_digests(RecordedStudy(results, _NO_STUDY, manifest), {})
    return manifest
