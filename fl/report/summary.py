"""summary.csv: a row for each cell of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fl.report.cells import GROUPS, ROLES, Row, read_rows
from fl.report.metrics import LATER
from fl.report.versions import listed
from fl.store.records import METRICS

_METRICS = (
    *(*METRICS, "validation_accuracy", "late_accuracy", "epsilon"),
    *("unpoisoned_success", "lifespan", "lifespan_is_lower_bound"),
    *LATER,
)
_OUTCOME = ("rounds_done", "non_finite", "seconds_per_round")


def summary_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each cell's id, settings, status and metrics, all with the same keys."""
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
                "mixed": listed(row.versions),
                "remarks": "\n".join(row.remarks),
            }
        )
    return records


def summary_frame(results: Path, manifest: Mapping[str, Any]) -> pd.DataFrame:
    return frame_of(read_rows(results, manifest))


def frame_of(rows: Sequence[Row]) -> pd.DataFrame:
    """What summary.csv holds. Metrics without a value are NaN."""
    frame = pd.DataFrame(summary_records(rows))
    return frame.astype(dict.fromkeys((*_METRICS, "seconds_per_round"), float))
