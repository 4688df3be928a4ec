"""Refusing, before any job starts, the cells that cannot run on the data at hand."""

from collections.abc import Iterable
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from fl import data
from fl.attacks.base import Attack
from fl.data.errors import DataAbsent
from fl.data.examples import Dataset
from fl.engine.data.client_data import ClientData
from fl.errors import InputError
from fl.lazy import call_with_torch
from fl.models.catalog import NAMES, check_shape
from fl.settings import hub
from fl.settings.method import Method, with_parts
from fl.settings.resolve import is_path
from fl.settings.schema import Settings, affecting
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.studies.study import about


def check_files(cell: Cell) -> None:
    """Check that the user's own files exist. Named data sets are downloaded later."""
    for name in cell.data_sets.values():
        if is_path(name) and not Path(name).exists():
            raise InputError(f"Cell {cell.id}: the data set {name} does not exist.")
    for name in filter(hub.is_prefixed, (cell.settings.dataset, cell.settings.model)):
        if (folder := hub.own_folder(name)) and not folder.exists():
            raise InputError(f"Cell {cell.id}: the folder of {name} does not exist.")
        hub.require_extra(name)
    start = cell.settings.init_from
    if isinstance(start, str) and not CellFolder(Path(start)).weights.exists():
        raise InputError(f"Cell {cell.id}: init_from needs {CellFolder(Path(start)).weights}.")


def check_devices(cells: Iterable[Cell]) -> None:
    """Check that this machine has the GPUs that cells name. Only such cells make it load torch."""
    for device in {cell.settings.device for cell in cells} - {"auto", "cpu"}:
        from fl.engine.hardware import pick_device

        pick_device(device)


def check_runnable(cells: Iterable[Cell]) -> None:
    """Deal out the cells' data and try their models, once for all cells that are alike in that."""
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
                    questions[key] = asked | {"settings": cell.frozen_settings()}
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
    """Whether the model must be built to check the cell. A built-in one suits the usual cells."""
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
    try:
        error = call_with_torch("fl.launch.model_check", "first_error", questions)
    except CalledProcessError as crash:
        error = f"Trying the cells' models ended with the status {crash.returncode}."
    if error:
        raise InputError(error)
