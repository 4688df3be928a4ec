"""Saving an audit as a study under results/, and reading the ranks from its leaderboard."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.audit import study_file
from fl.audit.benchmark import VERSION, Tier, borrow
from fl.audit.procedure import Audit
from fl.errors import InputError
from fl.launch.plan import make_plan
from fl.report.build import write_study
from fl.report.load.rows import read_rows
from fl.report.spec import read_report
from fl.report.tables.derived import CONTROLS
from fl.report.tables.entries import describe_marks
from fl.report.tables.layout import TableCell, lay_out
from fl.report.tables.subtables import subtables_of
from fl.settings.schema import affecting
from fl.store.identity import slug
from fl.studies.study import read_study
from fl.tuning.protocol import label_of

_MAX_NAMED = 3
"""The most defenses in a folder's name."""


@dataclass(frozen=True)
class SavedAudit:
    """The folder of a saved audit, and its leaderboard."""

    folder: Path
    benchmark: str | None
    """The benchmark's version and tier in words, or None if the audit is not a run of it."""
    headings: list[str]
    ranked: list[tuple[str, list[TableCell]]]
    """The leaderboard's rows without the controls, the best first."""
    own_attacks: dict[str, list[str]]
    """The user's own `attacks`, the defenses that they ran `against`, and those `not_against`."""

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


def write(audits: Sequence[Audit], tier: Tier | None, results: Path) -> SavedAudit:
    """Save the audits as a study, and build its report.

    If `tier` is given, the audits are runs of that tier, and its rivals join the leaderboard.
    """
    scope = audits[0].scope
    benchmark = f"Benchmark {VERSION}, tier {tier.name}." if tier else None
    cells = study_file.chosen_cells(audits, tier.rivals if tier else {})
    about = (
        f"An audit of {', '.join(scope.defenses)}. {tier.content['description'] if tier else ''}"
    )
    own = _own_attacks(audits[0], cells)
    about = f"{about.strip()} {describe_own_attacks(own)}"
    content = study_file.content_of(scope, cells, audits[0].tolerance, about.strip())
    if tier and "names" in tier.content:
        content["names"] = tier.content["names"]
    folder = results / _name(audits[0], tier)
    path = folder / f"{folder.name}.yaml"
    study_file.write_file(path, content)
    manifest = record(path, audits, results)

    rows = read_rows(results, manifest)
    if lacking := [row for row in rows if not row.result]:
        marks = describe_marks(lacking)
        raise InputError(
            f"There is no rank without the rivals' cells ({marks}), such as {lacking[0].id}. "
            f"Train them with: snakemake --cores all --config study={path} rerun_stale=true"
        )
    (subtable,) = subtables_of(read_report(manifest).tables["leaderboard"], rows)
    layout = lay_out(subtable, decimals=1)
    ranked = [
        (labels[0], table_cells) for labels, table_cells in layout.body if labels[0] not in CONTROLS
    ]
    return SavedAudit(folder, benchmark, [header[0] for header in layout.headers], ranked, own)


def _own_attacks(audit: Audit, cells: study_file.Cells) -> dict[str, list[str]]:
    """Tell which defenses faced the user's attacks. The benchmark's stored rivals did not."""
    scope, names = audit.scope, list(audit.suite.own)
    if not names:
        return {"attacks": [], "against": [], "not_against": []}
    specs = (scope.at_share(spec, scope.settings.malicious) for spec in scope.defenses.values())
    audited = {*CONTROLS, *map(label_of, specs)}
    ranked = dict.fromkeys(label_of(cell["defense"]) for cell in cells["unattacked"])
    rivals = [label for label in ranked if label not in audited]
    return {"attacks": names, "against": list(scope.defenses), "not_against": rivals}


def describe_own_attacks(own: Mapping[str, list[str]]) -> str:
    if not own["attacks"]:
        return ""
    ran = f"Your own attacks ({', '.join(own['attacks'])}) ran against {', '.join(own['against'])}."
    if not own["not_against"]:
        return ran
    return (
        f"{ran} They did not run against the {len(own['not_against'])} stored rivals, whose worst "
        "cases may therefore be too high. To try a rival, audit it too."
    )


def record(path: Path, audits: Sequence[Audit], results: Path) -> dict[str, Any]:
    """Record the study in this file, write its report and runs.csv, and return its manifest."""
    read = read_study(path, results=results)
    borrow((cell.id for cell in read.cells), results)
    plan = make_plan([read], results)
    plan.record()
    write_study(results, plan.manifests[0])
    study_file.write_runs(results / read.name / "runs.csv", audits)
    return plan.manifests[0]


def _name(audit: Audit, tier: Tier | None) -> str:
    """Name the audit's folder.

    A run of the default tier's own suite on a few plainly named defenses is named after them. Any
    other audit also gets a hash, so that different audits never share a folder.
    """
    scope, labels = audit.scope, list(audit.scope.defenses)
    name = "-".join(["audit", *map(slug, labels[:_MAX_NAMED])])
    plain = len(labels) <= _MAX_NAMED and all(label == slug(label) for label in labels)
    if tier and tier.name == "mnist" and plain and not audit.suite.own:
        return name
    given = {key: value for key, value in scope.given.items() if key not in affecting("runtime")}
    asked = [labels, given, scope.shares, scope.depth, audit.suite.attacks]
    asked += [scope.protocol.model_dump()] if scope.protocol else []
    return f"{name}-{hashlib.sha256(json.dumps(asked, default=str).encode()).hexdigest()[:6]}"
