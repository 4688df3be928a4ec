"""Resume from another cell's checkpoint when both runs share their first rounds.

The result equals training from scratch. A cell saves its state before its last round, which is
measured differently, and before its attack starts. Each file is named by a digest of everything
that decides the rounds up to that point.
"""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fl.attacks.learned import LearnedBackdoor
from fl.engine.hardware import hardware_name
from fl.engine.runner import checkpoints
from fl.engine.simulation import Simulation
from fl.errors import InputError
from fl.files import atomic
from fl.settings.schema import affecting
from fl.store.fingerprint import Fingerprint
from fl.store.folder import CellFolder
from fl.store.identity import Cell

_LARGEST = 128 * 2**20
"""Bytes. A state with a memory for each client could fill the disk."""

log = logging.getLogger("fl")


class PrefixCheckpoints:
    def __init__(
        self, cell: Cell, folder: CellFolder, fingerprint: Fingerprint, simulation: Simulation
    ) -> None:
        s = cell.settings
        self._cell, self._folder, self._simulation = cell, folder, simulation
        self._rounds, self._taken = s.rounds, 0
        self._unattacked = (
            s.rounds if s.attack.name == "none" and not s.attack_stop else s.attack_start - 1
        )
        """The number of first rounds that do not depend on which attack follows."""
        if isinstance(s.watch, LearnedBackdoor) or isinstance(s.attack, LearnedBackdoor):
            self._unattacked = 0
        hardware = hardware_name(simulation.device), torch.__version__
        machine = replace(simulation.choice, remarks=()), s.threads, hardware
        sources = {key: fingerprint.get(key) for key in ("methods", "data", "inputs", "parent")}
        self._own = _digest(machine, sources, _settings_without(cell, "rounds"))
        sources["methods"] = {
            key: version
            for key, version in fingerprint["methods"].items()
            if not key.startswith("attack:")
        }
        settings = _settings_without(cell, "rounds", *affecting("attack"))
        self._shared = _digest(
            machine, sources, settings, _data_digest(simulation) if self._unattacked else 0
        )

    def resume(self) -> None:
        """Give the simulation the furthest state that a cell beside this one has kept."""
        data, _, defense, seed, *_ = self._cell.id.split("-")
        siblings = self._folder.path.parent.glob(f"{data}-*-{defense}-{seed}-*")
        found = [
            (round, path)
            for path in (path for folder in siblings for path in folder.glob("stretch-*.pt"))
            if 0 < (round := _round_of(path)) < self._rounds and path.name == self._name(round)
        ]
        for round, path in sorted(found, reverse=True):
            if state := checkpoints.read_prefix(path, self._simulation.state):
                log.info(
                    "%s takes its first %d rounds from %s", self._cell.id, round, path.parent.name
                )
                self._simulation.state, self._taken = state, round
                return

    def save(self) -> None:
        """Save the state if another cell could resume from it. Call this after each round."""
        state = self._simulation.state
        if state.round not in (self._unattacked, self._rounds - 1) or state.round <= self._taken:
            return
        if self._simulation.paths.remarks:  # These rounds did not take the path that names them.
            return
        try:
            content = checkpoints.packed(state, None)
            if len(content) <= _LARGEST:
                with atomic(self._folder.path / self._name(state.round)) as file:
                    file.write(content)
        except (InputError, OSError) as error:
            log.info("No other cell can go on from round %d: %s", state.round, error)

    def _name(self, round: int) -> str:
        return f"stretch-{self._shared if round <= self._unattacked else self._own}-{round}.pt"


def _round_of(path: Path) -> int:
    number = path.stem.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _settings_without(cell: Cell, *keys: str) -> dict[str, object]:
    ignored = {*affecting("runtime", "defaults"), *keys}
    return {key: value for key, value in cell.stored_settings().items() if key not in ignored}


def _data_digest(simulation: Simulation) -> str:
    """Hash what an attack decides before it starts: who holds which data, and its test set."""
    federation, hashed = simulation.federation, hashlib.sha256()
    arrays = [federation.attackers, federation.pool, federation.sizes, *federation.own]
    if federation.backdoor is not None:
        arrays += [federation.backdoor.x.cpu().numpy(), federation.backdoor.y.cpu().numpy()]
    for array in arrays:
        hashed.update(f"{array.shape}".encode() + np.ascontiguousarray(array).tobytes())
    return hashed.hexdigest()


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]
