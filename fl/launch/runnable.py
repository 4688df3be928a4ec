"""Refusing, before any job starts, the cells that cannot run on the data at hand."""

import json
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from fl import data
from fl.attacks.base import Attack
from fl.data.arrays import DataAbsent
from fl.data.examples import Dataset
from fl.engine.data.client_data import ClientData
from fl.errors import InputError
from fl.launch.frozen import frozen
from fl.models.catalog import NAMES, check_shape
from fl.settings.method import Method, with_parts
from fl.settings.schema import Settings, affecting
from fl.store.identity import Cell
from fl.studies.study import about


def check_runnable(cells: Iterable[Cell]) -> None:
    """Each distinct question is asked once, however many cells share it."""
    by_source: dict[str, list[Cell]] = {}
    for cell in cells:
        by_source.setdefault(_key(cell.settings, *affecting("source", "reading")), []).append(cell)
    questions: dict[str, dict[str, Any]] = {}
    for group in by_source.values():
        try:
            dataset = data.load(group[0].settings.dataset, group[0].settings)
        except DataAbsent:
            continue
        _check_data(group, dataset)
        for cell in group:
            s = cell.settings
            if _needs_a_model(s) and (not cell.model_folder or cell.model_folder.exists()):
                start = s.init_from.model if isinstance(s.init_from, Settings) else s.init_from
                key = repr(
                    (
                        dataset.shape,
                        dataset.classes,
                        start,
                        _key(s, *affecting("model", "lora", "model_check")),
                    )
                )
                if key not in questions:
                    asked = {"id": cell.id, "shape": dataset.shape, "classes": dataset.classes}
                    questions[key] = asked | {"settings": frozen(s)}
    if questions:
        _ask_of_models(list(questions.values()))


def _key(s: Settings, *names: str) -> str:
    return repr([getattr(s, name) for name in names])


def _check_data(cells: list[Cell], dataset: Dataset) -> None:
    dealt = set()
    for cell in cells:
        s = cell.settings
        hooks = ("poison", "backdoor_test", "withheld")
        poisons = any(getattr(type(s.attack), hook) is not getattr(Attack, hook) for hook in hooks)
        # The seed and beta change who gets which example, but not whether there are enough.
        names = [n for n in affecting("partition", "client_data") if n not in ("seed", "beta")]
        key = _key(s, *names), repr(s.attack) if poisons else None
        with about(f"Cell {cell.id}"):
            check_shape(s.model, dataset.shape)
            if key not in dealt and all(data.digest(name, s) for name in cell.data_sets.values()):
                ClientData(s, dataset)
        dealt.add(key)


def _needs_a_model(s: Settings) -> bool:
    """Whether only the built model can tell. A built-in one is known to suit the usual cells."""
    checking = [
        m for m in with_parts(s.methods) if type(m).check_network is not Method.check_network
    ]
    start = s.init_from
    return bool(
        s.model not in NAMES
        or s.batch_size == 1
        or s.worker_momentum
        or (start and (isinstance(start, str) or start.model != s.model))
        or any(not type(m).__module__.startswith("fl.") or getattr(m, "votes", 0) for m in checking)
    )


def _ask_of_models(questions: list[dict[str, Any]]) -> None:
    """In a process of its own, unless this one has torch already: planning never loads it."""
    if "torch" in sys.modules:
        from fl.launch.model_check import refusal

        answer = refusal(questions)
    else:
        command = [sys.executable, "-m", "fl.launch.model_check"]
        done = subprocess.run(
            command, input=json.dumps(questions), stdout=subprocess.PIPE, text=True
        )
        if done.returncode:
            raise InputError(f"Trying the cells' models ended with the status {done.returncode}.")
        answer = json.loads(done.stdout.splitlines()[-1])
    if answer:
        raise InputError(answer)
