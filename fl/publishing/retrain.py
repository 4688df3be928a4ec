"""Training some of an archive's cells again, and comparing them with the results that it holds."""

import math
import random
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fl.errors import InputError, unknown
from fl.publishing.archive import listed
from fl.publishing.contents import Contents, code_used
from fl.report.load.cell_files import metrics_by_round
from fl.settings import hub, plugins, registry
from fl.settings.baseline import BASELINE
from fl.settings.schema import affecting
from fl.store.fingerprint import differences, lineage
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.studies.cost import counted
from fl.studies.paths import with_paths

_CODE = "code"
"""The folder beside the scratch results into which trusted code is unpacked."""
_LOCAL = ("device", "data_dir", "plugins", "checkpoint_seconds", "client_memory_gb")
"""The settings that describe the author's machine, and so are not taken from the archive."""


def retrain(
    contents: Contents,
    count: int,
    named: list[str],
    changes: Mapping[str, Any],
    tolerance: float,
    run_plugins: bool,
) -> Iterator[str]:
    """Train cells anew in a temporary folder, and yield a line for each. Raise if one differs.

    Args:
        contents: The archive.
        count: How many cells to draw at random, besides the named ones.
        named: The ids of cells to train.
        changes: Settings that are no part of an id, such as `device`.
        tolerance: The largest difference in any metric that counts as agreement.
        run_plugins: Whether the archive's code may run.
    """
    obstacles = {id: _obstacle(contents, id, run_plugins) for id in contents.cells}
    for id in named:
        if id not in obstacles:
            raise unknown("cell of this bundle:", id, obstacles)
        if obstacles[id]:
            raise InputError(f"{id} cannot be retrained: {obstacles[id]}.")
    skipped = [f"{counted(n)}: {why}" for why, n in Counter(obstacles.values()).items() if why]
    pool = [id for id, obstacle in obstacles.items() if not obstacle and id not in named]
    # The draw has no fixed seed, so that an author cannot know which cells will be checked.
    chosen = [*dict.fromkeys(named), *random.SystemRandom().sample(pool, min(count, len(pool)))]
    if not chosen:
        raise InputError(listed("No cell can be retrained.", skipped))
    yield f"Retraining {len(chosen):,} of {counted(len(obstacles))}."
    if count and skipped:
        yield listed("Left out of the draw:", skipped)

    if run_plugins:
        sources = contents.archive.index["sources"].values()
        contents.archive.extract(contents.results.with_name(_CODE), sorted(set(sources)))
    gaps = []
    for id in chosen:
        gap, text = _compared(contents, id, changes, run_plugins)
        gaps.append(gap)
        yield f"  {id}: {text}"
    inexact = [gap for gap in gaps if gap is not None]
    if beyond := sum(gap > tolerance for gap in inexact):
        raise InputError(
            f"{beyond} of {len(gaps)} retrained cells do not agree within {tolerance:g}."
        )
    within = f"; the others agree within {max(inexact):.2g}" if inexact else ""
    yield f"Retrained: {len(gaps) - len(inexact)} of {len(gaps)} agree exactly{within}."


def check_changes(changes: Mapping[str, Any]) -> None:
    allowed = [key for key in affecting("runtime") if key != "plugins"]
    for key in changes:
        if key not in allowed:
            raise InputError(f"Retraining cannot change '{key}', only: {', '.join(allowed)}.")


def _obstacle(contents: Contents, id: str, run_plugins: bool) -> str | None:
    """Say why this cell cannot be trained here, if it cannot."""
    result = contents.result(id)
    settings, fingerprint = result["settings"], result["fingerprint"]
    for key, digest, _ in code_used(fingerprint):
        role, _, name = key.partition(":")
        if digest in contents.code and not run_plugins:
            return "it runs a plugin of the bundle, which needs --run-plugins"
        if digest not in contents.code and name and not registry.find(role, name):
            return f"its {role} {name} is neither in the bundle nor installed"
    for key, place in fingerprint.get("files", {}).items():
        if key in fingerprint["data"] and not Path(place).exists():
            return f"it reads {place}, which is not in the working folder"
    if not run_plugins and any(hub.is_prefixed(key) for key in fingerprint["data"]):
        return "it loads what the bundle names from the Hugging Face hub, which needs --run-plugins"
    if not run_plugins and "init_from" in fingerprint["data"]:
        return "it loads a weights.pt that the bundle names, which needs --run-plugins"
    if fingerprint["parent"] and settings["init_from"] not in contents.cells:
        return "its pretraining is not in the bundle"
    if fingerprint["parent"]:
        parent = contents.result(settings["init_from"])["fingerprint"]
        if len(list(lineage(parent))) >= len(list(lineage(fingerprint))):
            return "its pretraining is not the one that it names"
        return _obstacle(contents, settings["init_from"], run_plugins)
    return None


def _compared(
    contents: Contents, id: str, changes: Mapping[str, Any], run_plugins: bool
) -> tuple[float | None, str]:
    """Retrain a cell. Return its largest difference, or None if it has none, and a description."""
    from fl.engine.runner.cell import run_cell

    theirs = contents.result(id)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        stack.enter_context(registry.apart())
        stack.enter_context(redirect_stdout(sys.stderr))  # A plugin may print.
        code = []
        if run_plugins:
            stack.callback(setattr, sys, "path", list(sys.path))
            code = _plugins_of(contents, theirs["fingerprint"])
        else:
            stack.enter_context(plugins.refusing())
        folder = CellFolder(scratch / "cell")
        try:
            cell = Cell.of(_given(contents, id, {**changes, "plugins": code}))
            for part in cell.lineage():
                part.fetch()
            expected = theirs["fingerprint"]
            cell = next((c for c, _ in cell.aliases() if c.digest == expected["settings"]), cell)
            if reasons := differences(expected, cell.fingerprint()):
                return math.inf, f"it is another experiment here ({'; '.join(reasons)})"
            ours = run_cell(cell, folder.path)
        except InputError as error:
            return math.inf, f"it cannot be trained here. {error}"
        return _difference(ours, folder, theirs, contents.folder(id))


def _plugins_of(contents: Contents, fingerprint: Any) -> list[str]:
    """List a cell's unpacked plugins, and make the modules that they import importable."""
    folder, named = contents.results.with_name(_CODE), []
    for key, digest, place in code_used(fingerprint):
        if digest not in contents.code:
            continue
        path = folder / contents.archive.index["sources"].get(place, contents.code[digest])
        if key.startswith("module "):
            depth = key.count(".") + (path.name == "__init__.py")
            sys.path.insert(0, str(path.parents[depth]))
        else:
            named.append(str(path))
    return list(dict.fromkeys(named))


def _given(contents: Contents, id: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a result's stored settings back into those that a user would give."""
    result = contents.result(id)
    fingerprint = result["fingerprint"]
    settings = BASELINE["settings"] | result["settings"]
    places = {k: at for k, at in fingerprint.get("files", {}).items() if k in fingerprint["data"]}
    parent, settings["init_from"] = settings["init_from"], None
    settings = with_paths(settings, lambda name: places.get(name, name))
    for key in ("dataset", "model"):
        if hub.is_prefixed(settings[key]) and settings[key] in places:
            settings[key] = hub.in_folder(settings[key], Path(places[settings[key]]).absolute())
    settings["init_from"] = (
        _given(contents, parent, changes) if fingerprint["parent"] else places.get("init_from")
    )
    for role, key in (("attack", "attack"), ("attack", "watch"), ("defense", "defense")):
        settings[key] = settings[key] and _completed(role, settings[key])
    return {key: value for key, value in settings.items() if key not in _LOCAL} | dict(changes)


def _completed(role: str, method: Mapping[str, Any]) -> dict[str, Any]:
    """Give a parameter that is newer than the result the value that keeps the old behaviour."""
    stages = [_completed(role, stage) for stage in method.get("stages", ())]
    baseline = BASELINE.get(f"{role}:{method['name']}", {})
    return {**baseline, **method, **({"stages": stages} if stages else {})}


def _difference(
    ours: Mapping[str, Any], our_folder: CellFolder, theirs: Mapping[str, Any], folder: CellFolder
) -> tuple[float | None, str]:
    if ours["status"] != theirs["status"]:
        return math.inf, f"it is {ours['status']} here, and {theirs['status']} in the bundle"
    here, there = dict(ours["metrics"]), dict(theirs["metrics"])
    if folder.has(folder.rounds):
        here |= metrics_by_round(our_folder, ours)
        there |= metrics_by_round(folder, theirs)
    gaps = {name: _gap(here[name], there[name]) for name in here if name in there}
    name = max(gaps, key=gaps.__getitem__)
    if not gaps[name] and ours["weights_sha256"] == theirs["weights_sha256"]:
        return None, "agrees exactly, in its final weights and every metric"
    text = "its final weights differ, but every metric is equal"
    if gaps[name]:
        values = [f"{one[name]:.4g}" if one[name] is not None else "null" for one in (here, there)]
        text = (
            f"differs by up to {gaps[name]:.2g}: {name} is {values[0]} here, and {values[1]} there"
        )
    machines = ours["environment"], theirs["environment"]
    others = [
        f"{key} {machines[0][key]} here, {machines[1].get(key)} there"
        for key in ("hardware", "torch", "precision", "engine", "threads")
        if machines[0][key] != machines[1].get(key)
    ]
    return gaps[name], text + (f" ({'; '.join(others)})" if others else "")


def _gap(ours: float | None, theirs: float | None) -> float:
    """The absolute difference of two fractions, and the relative one of larger numbers."""
    if ours is None or theirs is None:
        return 0.0 if ours is theirs else math.inf
    gap = abs(ours - theirs) / max(1, abs(ours), abs(theirs))
    return math.inf if math.isnan(gap) else gap
