"""Summaries and tables as CSV, with unrounded numbers."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fl.report.tables.circumstances import attackers_knew
from fl.report.tables.entries import MARKS, Comparison, precisions
from fl.report.tables.subtables import Subtable

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?(e[+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_TABLE_FIELDS = (
    *("metric", "source", "versus", "mean", "sd", "n", "diverged", "missing", "failed", "stale"),
    *("rank", "remark", "precision_used", "damaged", "mixed", "remarks"),
    *("unpoisoned", "lower_bound", "low", "high", "p", "test", "attackers_knew"),
)


def to_csv(records: Sequence[Mapping[str, Any]], fields: Sequence[str]) -> str:
    return matrix_csv([fields, *([record[field] for field in fields] for record in records)])


def matrix_csv(lines: Sequence[Sequence[Any]]) -> str:
    return "".join(map(_line, lines))


def _line(values: Sequence[Any]) -> str:
    out = io.StringIO()
    # With lineterminator="\n", the writer would not quote a field that holds a carriage return.
    csv.writer(out).writerow(map(_escape_formula, values))
    return out.getvalue().removesuffix("\r\n") + "\n"


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _test_in_words(test: Comparison) -> str:
    return (
        f"two-sided {test.method} against {test.against} on {test.pairs} seeds, "
        f"Holm's correction for a family of {test.family}"
    )


def table_csv(subtables: Sequence[Subtable]) -> str:
    """Write a table as CSV, with a line for each entry."""
    axes = [
        axis for subtable in subtables[:1] for axis in subtable.entries[0].key if axis != "metric"
    ]
    records = []
    for subtable in subtables:
        # Beside a paper, lines keep the study's order. Only readers need the misses first.
        matrix = (replace(subtable, row_scores={}) if subtable.variant else subtable).matrix()
        for entry in filter(None, (entry for row in matrix for entry in row)):
            if "source" in entry.key and entry.source == "ours":
                continue  # The first subtable already has this entry.
            marks, (low, high) = entry.marks, entry.interval or (None, None)
            records.append(
                {
                    **entry.key,
                    "metric": entry.metric,
                    "source": entry.source,
                    "versus": entry.versus,
                    "mean": entry.mean,
                    "sd": entry.spread,
                    "n": len(entry.values) if entry.cells else None,
                    **{mark: marks.get(mark, 0) for mark in MARKS},
                    "rank": entry.rank,
                    "remark": entry.remark,
                    "precision_used": "+".join(precisions(entry.cells)),
                    "mixed": entry.mixed,
                    "remarks": "\n".join(entry.remarks),
                    "unpoisoned": entry.unpoisoned,
                    "lower_bound": entry.is_lower_bound or None,
                    "low": low,
                    "high": high,
                    "p": entry.comparison and entry.comparison.p,
                    "test": entry.comparison and _test_in_words(entry.comparison),
                    "attackers_knew": attackers_knew(entry.cells),
                }
            )
    return to_csv(records, [*axes, *_TABLE_FIELDS])
