import csv
import json

import numpy as np
import pytest
import yaml

from fl.metrics.divergence import as_lost
from fl.report.build import write_study
from fl.report.load.rows import read_rows
from fl.report.spec import check
from fl.store.folder import cell_folder
from fl.store.records import METRICS, RESULT_FORMAT
from fl.studies.manifest import manifest_of
from fl.studies.origins import origin_of
from fl.studies.study import read_study
from tests.workflow.project import write_manifest


class Invented:
    """A study whose results are made up, so that a test knows every number."""

    def __init__(self, root, content, outcome, name="mine"):
        path = root / f"{name}.yaml"
        path.write_text(yaml.safe_dump(content, sort_keys=False))
        self.results, self.folder = root / "results", root / "results" / name
        study = read_study(path)
        self.manifest = manifest_of(study) | {"origin": origin_of(study, root)}
        check(self.manifest)
        write_manifest(self.results, study)
        for cell in self.manifest["cells"]:
            s = cell["settings"]
            names = {role: s[role]["name"] for role in ("attack", "defense")}
            self._invent(cell, outcome(s | names | {"parameters": s["defense"]}))

    def _invent(self, cell, outcome):
        """`outcome` is an accuracy, a state without a result, or fields and metrics."""
        folder = cell_folder(self.results, cell["id"])
        folder.path.mkdir(parents=True, exist_ok=True)
        if outcome == "failed":
            folder.note_attempt("failed", round=1, seconds=1.0, cause="out of memory")
        if outcome in ("missing", "failed"):
            return
        fingerprint = cell["fingerprint"]
        if outcome == "stale":
            outcome = 0.99
            fingerprint = fingerprint | {"methods": fingerprint["methods"] | {"engine": "0"}}
        given = outcome if isinstance(outcome, dict) else {"final_accuracy": outcome}
        given = {"final_accuracy": 0.5, "status": "done", "precision": "fp32"} | given
        final = given["final_accuracy"]
        metrics = {name: given.get(name) for name in METRICS}
        metrics |= {name: given[name] for name in ("epsilon", "macro_f1") if name in given}
        fingerprint = fingerprint | given.get("fingerprint", {})
        accuracies = given.get("accuracies", [final / 2, final])
        metrics["best_accuracy"] = given.get("best_accuracy", final)
        result = {
            "format": RESULT_FORMAT,
            "status": given["status"],
            "metrics": metrics,
            "chance": 0.1,
            "rounds_done": len(accuracies),
            "seconds_per_round": 1.0,
            "phases": {"defense": given.get("defense_seconds", 0.0)},
            "environment": {"precision": given["precision"], "hardware": "an abacus"},
            "settings": cell["settings"],
            "fingerprint": fingerprint,
        }
        if "remarks" in given:
            result["remarks"] = given["remarks"]
        folder.result.write_text(json.dumps(as_lost(result)))
        lines = ["round,accuracy,attack_success,validation_accuracy,loss"]
        for round, accuracy in enumerate(accuracies, 1):
            validation = 0.99 if round < len(accuracies) else 1 - final
            lines.append(f"{round},{accuracy},,{validation},1.0")
        folder.rounds.write_text("\n".join(lines) + "\n")
        malicious = np.tile([True, False, False], (2, 1))
        clients = np.tile([4, 7, 9], (2, 1))
        score = np.array([[3.0, 1.0, 2.0], [np.inf, 2.0, 1.0]])
        np.savez(folder.clients, client=clients, malicious=malicious, kept=~malicious, score=score)

    @property
    def rows(self):
        return read_rows(self.results, self.manifest)

    def report(self, figures=False):
        return write_study(self.results, self.manifest, figures=figures)

    def records(self, name="tables/t.csv", **wanted):
        self.report()
        with (self.folder / name).open(newline="") as file:
            return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]

    def one(self, **wanted):
        (record,) = self.records(**wanted)
        return record


@pytest.fixture
def invent(tmp_path):
    """Call it with a study's keys. `table` declares a table of final accuracy named t."""

    def make(outcome=lambda settings: 0.5, table=None, **content):
        if table is not None:
            content["tables"] = {"t": {"metric": "final_accuracy"} | table}
        return Invented(tmp_path, content, outcome)

    return make
