"""Saving an audit as a study under results/, and reading the ranks from its leaderboard."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.audit import study_file
from fl.audit.procedure import Audit
from fl.launch.plan import make_plan
from fl.report.build import write_study
from fl.report.load.rows import read_rows
from fl.report.spec import read_report
from fl.report.tables.derived import CONTROLS
from fl.report.tables.layout import TableCell, lay_out
from fl.report.tables.subtables import subtables_of
from fl.settings.schema import affecting
from fl.store.identity import slug
from fl.studies.study import read_study

_MAX_NAMED = 3
"""The most defenses in a folder's name."""


@dataclass(frozen=True)
class SavedAudit:
    """The folder of a saved audit, and its leaderboard."""

    folder: Path
    headings: list[str]
    ranked: list[tuple[str, list[TableCell]]]
    """The leaderboard's rows without the controls, the best first."""

    def rank(self, audit: Audit) -> int | None:
        """Return the audited defense's rank, counted from 1, or None if it is a control."""
        own = set(audit.by_share[0].score.cells)
        for rank, (_, table_cells) in enumerate(self.ranked, 1):
            if any(
                row.id in own
                for table_cell in table_cells
                if table_cell.entry
                for row in table_cell.entry.cells
            ):
                return rank
        return None

    def standings(self) -> list[dict[str, Any]]:
        return [
            {"rank": rank, "defense": label}
            | {
                h: table_cell.entry and table_cell.entry.mean
                for h, table_cell in zip(self.headings, table_cells, strict=True)
            }
            for rank, (label, table_cells) in enumerate(self.ranked, 1)
        ]


def write(audits: Sequence[Audit], results: Path) -> SavedAudit:
    """Save the audits as a study, and build its report."""
    first, scope, labels = audits[0], audits[0].scope, list(audits[0].scope.defenses)
    given = {key: value for key, value in scope.given.items() if key not in affecting("runtime")}
    asked = [labels, given, scope.shares, scope.depth, first.suite.attacks]
    asked += [scope.protocol.model_dump()] if scope.protocol else []
    folder = results / name_of(labels, asked)
    path = folder / f"{folder.name}.yaml"
    study_file.write_file(path, study_file.content_of(audits))
    manifest = record(path, results)
    study_file.write_runs(folder / "runs.csv", audits)

    table = read_report(manifest).tables["leaderboard"]
    (subtable,) = subtables_of(table, read_rows(results, manifest))
    layout = lay_out(subtable, decimals=1)
    ranked = [
        (labels[0], table_cells) for labels, table_cells in layout.body if labels[0] not in CONTROLS
    ]
    return SavedAudit(folder, [header[0] for header in layout.headers], ranked)


def record(path: Path, results: Path) -> dict[str, Any]:
    """Record the study in this file, write its report, and return its manifest."""
    plan = make_plan([read_study(path, results=results)], results)
    plan.record()
    write_study(results, plan.manifests[0])
    return plan.manifests[0]


def name_of(labels: Sequence[str], asked: object) -> str:
    """Name an audit's folder after its methods.

    A hash of what was `asked` keeps different audits apart. None means that the methods say all.
    """
    name = "-".join(["audit", *map(slug, labels[:_MAX_NAMED])])
    if asked is None and len(labels) <= _MAX_NAMED:
        return name
    text = json.dumps(labels if asked is None else asked, default=str)
    return f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
