"""The study file of an audit's reported cells, from which its tables, figures and page are made."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from fl.audit.matchups import Matchup
from fl.audit.procedure import MAX_BACKDOOR_LOSS, NO_ATTACK, Audit, control
from fl.audit.scope import ORACLE
from fl.files import atomic
from fl.report.formats.spreadsheet import to_csv

Cells = dict[str, list[dict[str, Any]]]
"""The settings of some cells, by the name of their grid."""

_RANKED = ("unattacked", "worst", "backdoor", "stopped")
"""The grids that the leaderboard needs."""


def _chosen_cells(audits: Sequence[Audit]) -> Cells:
    """Collect the reported cells of the oracle and the audited defenses."""
    scope, first = audits[0].scope, audits[0]
    matchups: dict[str, list[Matchup]] = {grid: [] for grid in _RANKED}
    for audit in audits:
        for share, finding in audit.by_share.items():
            own = (
                [control(finding.matchup)]
                if audit is first and ORACLE not in scope.defenses
                else []
            )
            matchups["worst" if share else "unattacked"] += [*own, finding.matchup]
        if audit.backdoor and audit.stopped:
            matchups["backdoor"].append(audit.backdoor.matchup)
            matchups["stopped"].append(audit.stopped)
    return {grid: [one.settings(scope) for one in own] for grid, own in matchups.items() if own}


def content_of(audits: Sequence[Audit]) -> dict[str, Any]:
    """Build the content of the study file."""
    scope, tolerance, cells = audits[0].scope, audits[0].tolerance, _chosen_cells(audits)
    main, seeds = {"malicious": scope.settings.malicious}, list(scope.report_seeds)
    grids: dict[str, dict[str, Any]] = {
        "unattacked": {"grid": "unattacked"},
        "worst": {"grid": "worst", "filter": main},
        **{grid: {"grid": grid} for grid in ("backdoor", "stopped") if grid in cells},
    }
    columns = {
        "no attack": ("unattacked", "final_accuracy"),
        "worst case": ("worst", "final_accuracy"),
        "backdoor": ("backdoor", "attack_success"),
        "lifespan": ("stopped", "lifespan"),
        "honest rejected": ("unattacked", "fpr"),
        "server data": ("unattacked", "server_examples"),
        "screening": ("unattacked", "screening_ms"),
    }
    measures = {
        heading: {**grids[grid], "metric": metric}
        for heading, (grid, metric) in columns.items()
        if grid in grids
    }
    lines = {"defense": [*dict.fromkeys([ORACLE, *map(_plain_name, scope.defenses.values())])]}
    by_share = {
        "grid": ["unattacked", "worst"],
        "filter": lines,
        "title": "Final accuracy under the worst attack found for each share of attackers",
        "metric": "final_accuracy",
    }
    tables = {
        "leaderboard": {
            "title": "The defenses by their worst case",
            "order": "worst case",
            "decimals": 1,
            "measures": measures,
        },
        "shares": by_share
        | {"columns": "malicious", "versus": ORACLE, "breaks": tolerance, "decimals": 1},
    }
    if "backdoor" in cells:
        tables["backdoors"] = {
            "title": "The best backdoor among those that cost at most "
            f"{100 * MAX_BACKDOOR_LOSS:g} points",
            "grid": "backdoor",
            "metric": ["attack_success", "final_accuracy"],
            "decimals": 1,
        }
    curves = {"title": "Accuracy under the worst attack found", "grid": "worst"}
    return {
        "description": f"An audit of {', '.join(scope.defenses)}.",
        "settings": dict(scope.given),
        **({"tune": scope.protocol.model_dump(mode="json")} if scope.protocol else {}),
        "searched": [grid for grid in cells if grid != "unattacked"],
        "tables": tables,
        "figures": {
            "shares": by_share | {"kind": "lines", "x": "malicious"},
            "curves": curves | {"filter": lines | main},
        },
        "grids": {grid: {"grid": {"seed": seeds}, "cells": own} for grid, own in cells.items()},
    }


def _plain_name(spec: Any) -> str:
    """Return a defense's name without its parameters, which is how a filter names it."""
    if isinstance(spec, str):
        return spec
    return "+".join(map(_plain_name, spec["stages"])) if spec["name"] == "chain" else spec["name"]


class _Line(dict[str, Any]):
    """A mapping that is written on one line."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    _Line, lambda dumper, line: dumper.represent_mapping("tag:yaml.org,2002:map", line, True)
)


def write_file(path: Path, content: Mapping[str, Any]) -> None:
    grids = {
        name: grid | {"cells": list(map(_Line, grid["cells"]))}
        for name, grid in content["grids"].items()
    }
    options: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
    text = yaml.dump({**content, "grids": grids}, Dumper=_Dumper, allow_unicode=True, **options)
    with atomic(path) as file:
        file.write(text.encode())


def write_runs(path: Path, audits: Sequence[Audit]) -> None:
    """Write runs.csv, which has a line for every cell of the audits, including the search's."""
    records = {}
    for audit in audits:
        for step, scores in (("search", audit.search), ("report", audit.reported)):
            for matchup, score in scores.items():
                for index, cell in enumerate(score.cells):
                    success = score.successes[index] if score.successes else math.nan
                    records[cell] = {
                        "defense": matchup.defense,
                        "step": step,
                        "attack": str(matchup.attack),
                        "malicious": 0 if matchup.attack == NO_ATTACK else matchup.share,
                        "rounds": matchup.rounds,
                        "attack_stop": matchup.stop,
                        "final_accuracy": score.accuracies[index],
                        "attack_success": None if math.isnan(success) else success,
                        "cell": cell,
                    }
    lines = list(records.values())
    with atomic(path) as file:
        file.write(to_csv(lines, list(lines[0])).encode())
