"""Reading what release 0.1.0 stored, in format 1, by today's rules. No file is changed."""

import csv
import pickletools
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fl.metrics import privacy
from fl.metrics.divergence import as_lost
from fl.metrics.remarks import (
    attack_is_declared,
    attack_reads_updates,
    on_settings,
    on_tolerance,
    stages_of,
)
from fl.settings.baseline import BASELINE
from fl.settings.values import round_share

_TEN_CLASSES = ("digits", "mnist", "fashion_mnist", "cifar10", "svhn")
_DESTROYED = 1.5
"""A model with less than this many times the accuracy of chance has fallen to its attack."""


def upgraded(result: dict[str, Any], rounds: Path) -> dict[str, Any]:
    """The result as format 2 would hold it. Where that takes a new run, it has `faults`."""
    if result["format"] > 1 or "settings" not in result or "environment" not in result:
        return result
    environment, metrics = result["environment"], dict(result["metrics"])
    settings = result["settings"] | {"precision": precision_of(environment["precision"].split("+"))}
    s, chance = BASELINE["settings"] | settings, _chance(result)
    remarks = list(result["remarks"] if "remarks" in result else on_settings(s))
    limited = attack_is_declared(s) and any(stage.keys() & {"f", "drop"} for stage in stages_of(s))
    rows = _rows(rounds) if result["non_finite"] or limited else []
    if limited and rows:
        remarks = [line for line in remarks if " assumes at most f=" not in line]
        remarks += on_tolerance(s, [int(row["attackers"]) for row in rows])

    if result["non_finite"]:  # What the guard dropped was counted as the defense's verdict.
        sound = [row for row in rows if not int(row["non_finite"])]
        for name, who in (("tpr", "attackers"), ("fpr", "benign")):
            rejected, total = (sum(int(r[key]) for r in sound) for key in (f"{who}_rejected", who))
            metrics[name] = rejected / total if total and metrics[name] is not None else None
        metrics |= dict.fromkeys(metrics.keys() & {"rare_fpr"})
    lay_low = "remarks" not in result and s["attack"]["name"] in ("adaptive", "poisonedfl")
    if lay_low and metrics["tpr"] is not None:
        metrics["tpr"] = None
        remarks.append(
            "Release 0.1.0 counted an attacker as such in rounds in which it sent an honest "
            "update, so the share of attackers rejected is left out."
        )
    if metrics.get("epsilon") is not None:
        leaked = "its noise showed which updates were finite" if result["non_finite"] else None
        void = privacy.why_void(s, has_statistics=False) or leaked
        metrics["epsilon"] = None if void else privacy.epsilon(s)
        remarks = [line for line in remarks if not line.startswith("epsilon does not cover")]
        remarks += [f"No epsilon is given: {void}."] if void else []

    fell = result["status"] == "diverged" or metrics["final_accuracy"] < _DESTROYED * chance
    faults = [
        *faults_of(s, [] if fell else rows),
        *([] if "remarks" in result else _first_faults(s)),
    ]
    changed = {
        "settings": settings,
        "metrics": metrics,
        "remarks": remarks,
        "chance": chance,
        "peak_memory_mb": result["peak_memory_mb"] if environment["device"] == "cuda" else None,
        "fingerprint": result["fingerprint"] | ({"faults": faults} if faults else {}),
    }
    return as_lost(result | changed)


def faults_of(stored: Mapping[str, Any], rounds: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Why these rounds of release 0.1.0 are not the experiment that the settings ask for."""
    s = BASELINE["settings"] | dict(stored)
    if s["knowledge"] == "own" and attack_reads_updates(s) and _some_stay_out(s):
        yield "attackers knew only the data of those who were sampled"
    counts = ([int(row[key]) for key in ("attackers", "non_finite", "benign")] for row in rounds)
    if any(0 < attackers <= dropped < attackers + benign for attackers, dropped, benign in counts):
        yield "the attackers' updates overflowed, and were dropped"
    if s["dp"] and s["update_vector"] == "state_dict":
        yield "dp clipped BatchNorm's counters"
    if s["dp"] and s["dp"]["noise"] and s["init_from"]:
        yield "dp repeated the noise of the cell that it starts from"
    if s["dp"] and s["client_dropout"]:
        yield "dp divided by the number of clients that answered"


def _some_stay_out(s: Mapping[str, Any]) -> bool:
    drawn, exist = (round_share(s["malicious"], s[key]) for key in ("per_round", "clients"))
    partial = drawn < exist if s["attackers"] == "count" else s["per_round"] < s["clients"]
    return partial or s["client_dropout"] > 0


def _first_faults(s: Mapping[str, Any]) -> Iterator[str]:
    """Those of the builds that stored no remarks."""
    stages = {stage["name"]: stage for stage in stages_of(s)}
    if s["attack"].get("mode") == "replacement" and s["server_lr"] != 1:
        yield "model replacement ignored server_lr"
    if "gauntlet" in stages and stages.get("noise", {}).get("relative"):
        yield "the noise after gauntlet had the wrong scale"


def _chance(result: Mapping[str, Any]) -> float:
    """0 where the number of classes was not stored, and cannot be known."""
    if "class_accuracy" in result:
        return 1 / len(result["class_accuracy"])
    name = result["settings"]["dataset"]
    built_in = "+" not in result["fingerprint"]["methods"].get(f"dataset:{name}", "+")
    classes = {**dict.fromkeys(_TEN_CLASSES, 10), "cifar100": 100}
    return 1 / classes[name] if built_in and name in classes else 0.0


def _rows(rounds: Path) -> list[dict[str, str]]:
    """The whole ones. Whoever needs the file itself finds out whether it is damaged."""
    if not rounds.exists():
        return []
    with rounds.open(encoding="utf-8", errors="replace", newline="") as file:
        return [row for row in csv.DictReader(file) if (row.get("non_finite") or "").isdecimal()]


def precision_of(used: Sequence[str] | set[str]) -> str:
    """Under `precision: auto`, a cell that resumed on other hardware may have used both."""
    return "bf16" if "bf16" in used else "fp32"


def words_in(checkpoint: Path) -> set[str]:
    """The strings in a checkpoint, among them its digests and precisions. It needs no torch."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            operations = pickletools.genops(archive.read(name))
            return {value for _, value, _ in operations if isinstance(value, str)}
    except (OSError, ValueError, zipfile.BadZipFile):
        return set()
