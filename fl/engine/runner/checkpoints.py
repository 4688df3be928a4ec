"""Saving a cell's state, and taking it up again."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fl.engine.state import State
from fl.errors import InputError
from fl.files import atomic
from fl.store import migrate
from fl.store.fingerprint import Fingerprint, differences
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.store.records import FromLaterRelease

FORMAT = 1
_HISTORIES = ("clients", "records")

log = logging.getLogger("fl")


class _Damaged(Exception):
    """The file itself is broken, as opposed to a full card or a failing disk."""


def serialized(content: Any) -> memoryview:
    """torch.save in memory, so that a full disk shows as a plain OSError from the write."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getbuffer()


def packed(state: State, fingerprint: Fingerprint | None) -> memoryview:
    for owner, memory in (("attack", state.attack_memory), ("defense", state.defense_memory)):
        _require_plain(memory, owner)
    content = dict(vars(state))
    for key in _HISTORIES:
        content[key] = {name: torch.from_numpy(np.stack(a)) for name, a in content[key].items()}
    return serialized({"format": FORMAT, "fingerprint": fingerprint, "state": content})


def save(folder: CellFolder, state: State, fingerprint: Fingerprint) -> None:
    content, (latest, previous) = packed(state, fingerprint), folder.checkpoints
    with atomic(latest) as file:
        file.write(content)
        file.flush()
        if latest.exists():
            latest.replace(previous)


def _require_plain(value: Any, owner: str) -> None:
    """Refuse now what `weights_only` would refuse to load after the work is done."""
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) in (list, tuple):
        for item in value:
            _require_plain(item, owner)
    elif type(value) not in (torch.Tensor, int, float, bool, str, type(None)):
        raise InputError(
            f"The {owner}'s memory holds a {type(value).__name__}, which a checkpoint cannot "
            "restore. Keep tensors, Python numbers, and lists and dicts of them."
        )


def load(
    folder: CellFolder, cell: Cell, fingerprint: Fingerprint, initial: State, rerun_stale: bool
) -> State | None:
    """Return the state in the latest whole checkpoint. `rerun_stale` discards a stale one."""
    for path in filter(Path.exists, folder.checkpoints):
        try:
            saved = _read(path, initial.weights.device)
        except _Damaged as error:
            log.warning("%s is damaged (%s); going back to what came before it.", path.name, error)
            path.replace(path.with_suffix(".damaged"))
            continue
        if saved["format"] > FORMAT:
            raise FromLaterRelease(path)
        content = saved["state"]
        faults = migrate.checkpoint(content, cell.stored_settings(), initial.counters)
        if content["stats"].shape != initial.stats.shape:
            faults.insert(0, "the model has other buffers that learn")
        if outdated(path, saved["fingerprint"], fingerprint, rerun_stale, *faults):
            remove(folder)
            return None
        return _unpacked(content)
    return None


def read_prefix(path: Path, initial: State) -> State | None:
    """Read a state that another cell has saved. Return None if it cannot be used."""
    try:
        saved = _read(path, initial.weights.device)
    except (_Damaged, OSError) as error:
        log.warning("%s of %s cannot be read (%s).", path.name, path.parent.name, error)
        return None
    usable = saved["format"] == FORMAT and saved["state"].keys() == vars(initial).keys()
    return _unpacked(saved["state"]) if usable else None


def _unpacked(content: dict[str, Any]) -> State:
    for key in _HISTORIES:
        content[key] = {name: list(a.cpu().numpy()) for name, a in content[key].items()}
    return State(**content)


def outdated(
    path: Path, stored: Fingerprint, current: Fingerprint, rerun_stale: bool, *faults: str
) -> bool:
    """Whether the work in this file is stale, and is to be discarded.

    Raise if it comes from other settings, or if it is stale and `rerun_stale` is not given.
    """
    if stored["settings"] != current["settings"]:
        raise InputError(f"{path} belongs to a cell with other settings. Choose another folder.")
    reasons = [*differences(stored, current), *faults]
    if reasons and not rerun_stale:
        raise InputError(
            f"{path} is stale ({', '.join(reasons)}). To discard it and train again, use "
            "`fl run --rerun-stale` or `snakemake --config rerun_stale=true`."
        )
    return bool(reasons)


def _read(path: Path, device: torch.device) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify the checksums of torch.save.
                raise _Damaged("wrong checksum")
        # This takes no memory for tensors, so that a full card cannot pass for damage.
        torch.load(path, map_location="meta", weights_only=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        ValueError,
    ) as error:
        raise _Damaged(error) from error
    return torch.load(path, map_location=device, weights_only=True)


def remove(folder: CellFolder) -> None:
    for path in folder.checkpoints:
        path.unlink(missing_ok=True)
        path.with_suffix(".damaged").unlink(missing_ok=True)
