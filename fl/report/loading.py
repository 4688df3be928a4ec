"""`fl.load`: stored results as a data frame."""

import sys
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Any

import pandas as pd

from fl.errors import InputError
from fl.report.cells import Row, read_rows
from fl.report.summary import frame_of, summary_frame
from fl.store.folder import CellFolder
from fl.studies.manifest import current_manifest, find_manifests
from fl.studies.origins import refresh_digests
from fl.studies.recorded import FILE, RecordedStudy, entries_of

_NO_STUDY = "(none)"
"""No study can have this name."""


def load(results: str | Path = "results") -> pd.DataFrame:
    """A row for each cell, as in summary.csv. It trains nothing and writes nothing.

    Args:
        results: A results folder, or one study's folder in it. For the former, the column
            `studies` names those that hold each cell.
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
    frame = frame_of(list(rows.values()))
    frame.insert(1, "studies", [" ".join(studies[id]) for id in rows])
    return frame


def _cells_outside(claimed: Container[str], results: Path) -> dict[str, Any]:
    """A manifest of the finished cells that no study holds, with their files' present digests."""
    cells = []
    for path in sorted(results.glob("cells/*/")):
        if path.name in claimed:
            continue
        try:
            result = CellFolder(path).read_result()
        except InputError as error:
            print(f"Warning: left out, since {error}", file=sys.stderr)
            continue
        if result:
            stored = {key: result[key] for key in ("settings", "fingerprint")}
            cells.append({"id": path.name, "grids": [], **stored})
    manifest = {"cells": cells}
    refresh_digests(RecordedStudy(results, _NO_STUDY, manifest), {})
    return manifest
