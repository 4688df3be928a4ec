"""Every reader of what release 0.1.0 stored. They upgrade on reading, and change no stored file.

That release differs in these ways:

- Its results have format 1, and some of their metrics followed other rules.
- It let the machine choose the precision, so its ids leave the precision out.
- It did not record where the user's files were, and its digest of a plugin covered comments too.
- Its study.json has no `origin`, and its checkpoints lack some fields.
"""

from __future__ import annotations

import csv
import io
import json
import os
import pickletools
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mode
from typing import TYPE_CHECKING, Any

from fl.files import json_text
from fl.lazy import torch
from fl.metrics import privacy
from fl.metrics.divergence import as_lost
from fl.metrics.lifespan import lifespan
from fl.metrics.remarks import (
    attack_is_declared,
    attack_reads_updates,
    on_settings,
    on_tolerance,
    stages_of,
)
from fl.settings import registry
from fl.settings.baseline import BASELINE
from fl.settings.plugins import by_code
from fl.settings.values import round_share
from fl.store.fingerprint import Fingerprint, lineage
from fl.store.locations import absolute, location
from fl.store.records import read_record

if TYPE_CHECKING:
    from fl.store.folder import CellFolder

_TEN_CLASSES = ("digits", "mnist", "fashion_mnist", "cifar10", "svhn")
_DESTROYED = 1.5
"""A model with less than this many times the accuracy of chance has fallen to its attack."""

# Results


def result(stored: dict[str, Any], folder: CellFolder) -> dict[str, Any]:
    """Upgrade a result of format 1. If its numbers were wrong, its fingerprint gets `faults`."""
    result = dict(stored)
    with suppress(ValueError):
        noted = json.loads(folder.read(folder.provenance) or b"")
        if isinstance(noted, dict) and noted.get("stored") == stored["fingerprint"]:
            result["fingerprint"] = noted["completed"]
    if "settings" not in result or "environment" not in result:
        return result
    environment, metrics = result["environment"], dict(result["metrics"])
    settings = result["settings"] | {
        "precision": _precision_of(environment["precision"].split("+"))
    }
    s, chance = BASELINE["settings"] | settings, _chance(result)
    remarks = list(result["remarks"] if "remarks" in result else on_settings(s))
    limited = attack_is_declared(s) and any(stage.keys() & {"f", "drop"} for stage in stages_of(s))
    outlived = (
        "lifespan" not in metrics and s["attack_stop"] and metrics["attack_success"] is not None
    )
    rows = _rows(folder) if result["non_finite"] or limited or outlived else []
    if outlived and rows:
        successes = (
            {"round": int(row["round"]), "attack_success": _number(row["attack_success"])}
            for row in rows
        )
        metrics |= lifespan(successes, s["attack_stop"])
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
        *_faults_of(s, [] if fell else rows),
        *([] if "remarks" in result else _first_faults(s)),
        *_secrets_of(s, metrics),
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


def _secrets_of(s: Mapping[str, Any], metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield a fault if a plugin's attack could use the server's data. Our own have new versions."""
    entry = registry.find("attack", s["attack"]["name"])
    if metrics.get("server_examples") and attack_reads_updates(s) and (not entry or entry.plugin):
        yield "attackers could use the server's data, which only `knowledge: all` grants"


def _faults_of(stored: Mapping[str, Any], rounds: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the reasons why these rounds are not the experiment that the settings ask for."""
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
    """Yield the faults of the first builds of 0.1.0, which stored no remarks."""
    stages = {stage["name"]: stage for stage in stages_of(s)}
    if s["attack"].get("mode") == "replacement" and s["server_lr"] != 1:
        yield "model replacement ignored server_lr"
    if "gauntlet" in stages and stages.get("noise", {}).get("relative"):
        yield "the noise after gauntlet had the wrong scale"


def _chance(result: Mapping[str, Any]) -> float:
    """Return 1 over the number of classes, or 0 if that number cannot be known."""
    if "class_accuracy" in result:
        return 1 / len(result["class_accuracy"])
    name = result["settings"]["dataset"]
    built_in = "+" not in result["fingerprint"]["methods"].get(f"dataset:{name}", "+")
    classes = {**dict.fromkeys(_TEN_CLASSES, 10), "cifar100": 100}
    return 1 / classes[name] if built_in and name in classes else 0.0


def _rows(folder: CellFolder) -> list[dict[str, str]]:
    """Return the whole rows of rounds.csv. Whoever needs that file finds out if it is damaged."""
    text = (folder.read(folder.rounds) or b"").decode(errors="replace")
    rows = csv.DictReader(io.StringIO(text, newline=""))
    return [row for row in rows if (row.get("non_finite") or "").isdecimal()]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def provenance(
    folder: CellFolder, result: Mapping[str, Any], current: Fingerprint
) -> dict[Path, str]:
    """Return provenance.json for a current result of format 1 that reads the user's files.

    It adds what can be known only while those files are unchanged: their locations, and the
    digests of the plugins' code and modules. For any other result, return no file.
    """
    parts = list(lineage(current))
    versions = (version for part in parts for version in part["methods"].values())
    reads_files = any("files" in part for part in parts) or any("+" in one for one in versions)
    if result["format"] > 1 or not reads_files:
        return {}
    stored = json.loads(folder.read(folder.result) or b"")["fingerprint"]
    noted = (read_record(folder.provenance, dict) or {}) if folder.result.exists() else None
    if noted is None:  # The result lies in a bundle, which is never changed.
        return {}
    completed = _completed(noted["completed"] if noted.get("stored") == stored else stored, current)
    content = json_text({"stored": stored, "completed": completed})
    return {} if completed == stored else {folder.provenance: content}


def _completed(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(stored)
    if None not in current["data"].values():
        found = {key: current[key] for key in ("files", "implied") if key in current} | found
    if "inputs" in current:
        known = {name: digest for name, digest in stored.get("inputs", {}).items() if digest}
        found["inputs"] = current["inputs"] | known
    if code := {old: by_code(old) for old in stored["methods"].values() if by_code(old) != old}:
        found["code"] = stored.get("code", {}) | code
    if stored["parent"] and current["parent"]:
        found["parent"] = _completed(stored["parent"], current["parent"])
    return found


def implied_by(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Infer the defaults that followed from a data file from the settings of its results."""
    used = [result["settings"] for result in results]
    models = {settings["model"] for settings in used}
    clients = [settings["clients"] for settings in used if settings["partition"] == "natural"]
    implied = {"partition": "natural", "clients": max(clients)} if clients else {}
    features = "mlp" in models and "resnet8" not in models
    return implied | {"model": "mlp"} if features else implied


def was_planned_from(folder: CellFolder, path: Path, project: Path) -> bool | None:
    """Tell from a cell's frozen settings whether it read this file. Return None if it has none."""
    if (frozen := read_record(folder.frozen, dict)) is None:
        return None
    here = location(path, project)
    relative = os.path.relpath(path) if here.startswith("~") else here
    tail = tuple(part for part in Path(relative).parts if part != "..")
    for old in map(absolute, _absolute_paths(frozen)):
        gone = not (old.is_relative_to(project) and old.exists())
        if location(old, project) == here or gone and old.parts[-len(tail) :] == tail:
            return True
    return False


def has_namesake(path: Path, project: Path) -> bool:
    """Whether another file of this name lies nearby, from which an old result may have come."""
    near = (*project.glob("*/"), *project.glob("*/*/"), project, *path.parent.parent.glob("*/"))
    others = (folder / path.name for folder in near)
    return any(other.exists() and other.resolve() != path.resolve() for other in others)


def _absolute_paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _absolute_paths(item)
    elif isinstance(value, str) and Path(value).is_absolute():
        yield value


# Precision


def precision_used(folder: CellFolder) -> str | None:
    """Return the precision of the cell's result or checkpoint, if it has one."""
    if result := folder.readable_result():
        return result.get("settings", {}).get("precision")
    words = set().union(*map(words_in, folder.checkpoints))
    return _precision_of(words) if words else None


def precisions(planned: Mapping[str, str], used: Mapping[str, str]) -> dict[str, str]:
    """For the cells of a study that were `planned` with `auto`, give a precision by id.

    A finished cell has the one that it `used`, and any other cell the most common one.
    """
    usual = mode(used.values()) if used else "fp32"
    return {id: used.get(id, usual) for id, precision in planned.items() if precision == "auto"}


def _precision_of(used: Collection[str]) -> str:
    """A cell that resumed on other hardware may have used both. It then counts as bf16."""
    return "bf16" if "bf16" in used else "fp32"


# Checkpoints


def words_in(checkpoint: Path) -> set[str]:
    """Return the strings in a checkpoint, among them its digests and precisions, without torch."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            operations = pickletools.genops(archive.read(name))
            return {value for _, value, _ in operations if isinstance(value, str)}
    except (OSError, ValueError, zipfile.BadZipFile):
        return set()


def checkpoint(state: dict[str, Any], settings: Mapping[str, Any], counters: Any) -> list[str]:
    """Add to a checkpoint's state what it lacks. Return the faults of its rounds, if it has any."""
    if "start" in state:
        return []
    if verdicts := state["clients"]:
        verdicts.setdefault("hostile", verdicts["malicious"])
        verdicts.setdefault("finite", torch.ones_like(verdicts["kept"]))
    if "aggregate" not in state and "weights" in state["attack_memory"]:
        state["aggregate"] = state["weights"] - state["attack_memory"]["weights"]
    state.setdefault("counters", counters)
    return list(_faults_of(settings, state["rounds"]))


# Studies


def study_files(manifest: Mapping[str, Any], hints: Mapping[str, Any], results: Path) -> list[Path]:
    """Return the paths at which the file of a study without an `origin` may lie."""
    written = (manifest.get("source"), hints.get("study"))
    return [absolute(results.resolve() / path) for path in written if path]


def listed_files(hints: Mapping[str, Any], results: Path, project: Path) -> dict[str, str]:
    """Return the locations in a study's old cache: those of data by name, of plugins by digest."""
    paths = {file["name"]: file["path"] for file in hints.get("data", ())}
    paths |= {digest: path for path, digest in hints.get("plugins", {}).items()}
    return {key: location(results.resolve() / path, project) for key, path in paths.items()}


def keep_absent_digests(old: Iterable[Mapping[str, Any]], new: Iterable[Mapping[str, Any]]) -> None:
    """Give a new manifest's cells the digests that the old one had of files that are now absent."""
    known = {entry["id"]: entry["fingerprint"]["data"] for entry in old}
    for entry in new:
        digests = entry["fingerprint"]["data"]
        for key in digests.keys() & entry["fingerprint"].get("files", ()):
            digests[key] = digests[key] or known.get(entry["id"], {}).get(key)


def plugin_version(version: str, present: Collection[str | None]) -> str:
    """Keep the version of a plugin with no known file if it is among the `present` digests."""
    number, _, digest = by_code(version).partition("+")
    return version if digest in present else f"{number}+changed"
