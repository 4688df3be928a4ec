"""Keeping an audit as a study under results/, and reading the ranks from its leaderboard."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.audit import study
from fl.audit.benchmark import VERSION, Tier, borrow
from fl.audit.procedure import Audit
from fl.errors import InputError
from fl.launch.plan import make_plan
from fl.report.build import write_study
from fl.report.cells import read_rows
from fl.report.derived import CONTROLS
from fl.report.entries import count_marks
from fl.report.layout import Box, lay_out
from fl.report.spec import read_report
from fl.report.tables import parts_of
from fl.settings.schema import affecting
from fl.store.identity import slug
from fl.studies.study import read_study

_NAMED = 3
"""The most defenses in a folder's name."""


@dataclass(frozen=True)
class Written:
    folder: Path
    benchmark: str | None
    """Which one, if the audit is a run of it."""
    headings: list[str]
    ranked: list[tuple[str, list[Box]]]
    """The leaderboard's rows without the controls, the best first."""

    def rank(self, audit: Audit) -> int | None:
        own = set(audit.by_share[0].score.cells)
        for rank, (_, boxes) in enumerate(self.ranked, 1):
            if any(row.id in own for box in boxes if box.entry for row in box.entry.cells):
                return rank
        return None

    def standings(self) -> list[dict[str, Any]]:
        return [
            {"rank": rank, "defense": label}
            | {h: box.entry and box.entry.mean for h, box in zip(self.headings, boxes, strict=True)}
            for rank, (label, boxes) in enumerate(self.ranked, 1)
        ]


def write(audits: Sequence[Audit], tier: Tier | None, results: Path) -> Written:
    """With a `tier`, the audits are runs of it, and its committed rivals join the leaderboard."""
    scope = audits[0].scope
    benchmark = f"Benchmark {VERSION}, tier {tier.name}." if tier else None
    cells = study.chosen_cells(audits, tier.rivals if tier else {})
    about = (
        f"An audit of {', '.join(scope.defenses)}. {tier.content['description'] if tier else ''}"
    )
    content = study.content_of(scope, cells, audits[0].tolerance, about.strip())
    if tier and "names" in tier.content:
        content["names"] = tier.content["names"]
    folder = results / _name(audits[0], tier)
    path = folder / f"{folder.name}.yaml"
    study.write_file(path, content)
    manifest = record(path, audits, results)

    rows = read_rows(results, manifest)
    if lacking := [row for row in rows if not row.result]:
        marks = ", ".join(f"{count} {mark}" for mark, count in count_marks(lacking).items())
        raise InputError(
            f"There is no rank without the rivals' cells ({marks}), such as {lacking[0].id}. "
            f"Train them with: snakemake --cores all --config study={path} rerun_stale=true"
        )
    (part,) = parts_of(read_report(manifest).tables["leaderboard"], rows)
    layout = lay_out(part, decimals=1)
    ranked = [(labels[0], boxes) for labels, boxes in layout.body if labels[0] not in CONTROLS]
    return Written(folder, benchmark, [head[0] for head in layout.heads], ranked)


def record(path: Path, audits: Sequence[Audit], results: Path) -> dict[str, Any]:
    """Write all that the study in this file writes, and the list of runs. Returns its manifest."""
    read = read_study(path, results=results)
    borrow((cell.id for cell in read.cells), results)
    plan = make_plan([read], results)
    plan.record()
    write_study(results, plan.manifests[0])
    study.write_runs(results / read.name / "runs.csv", audits)
    return plan.manifests[0]


def _name(audit: Audit, tier: Tier | None) -> str:
    """Audits that differ get different folders, and the plain case gets a plain name."""
    scope, labels = audit.scope, list(audit.scope.defenses)
    name = "-".join(["audit", *map(slug, labels[:_NAMED])])
    plain = len(labels) <= _NAMED and all(label == slug(label) for label in labels)
    if tier and tier.name == "mnist" and plain:
        return name
    given = {key: value for key, value in scope.given.items() if key not in affecting("runtime")}
    asked = [labels, given, scope.shares, scope.depth, audit.suite.trials]
    return f"{name}-{hashlib.sha256(json.dumps(asked, default=str).encode()).hexdigest()[:6]}"
