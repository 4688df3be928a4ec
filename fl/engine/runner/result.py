"""What `fl.run` returns."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from fl import data
from fl.data.examples import Dataset
from fl.engine.data.device import device_loader
from fl.errors import InputError
from fl.models.building import build_for
from fl.models.network import Network
from fl.settings.resolve import resolve
from fl.store.fingerprint import Fingerprint, same_version
from fl.store.folder import CellFolder
from fl.store.identity import Cell


@dataclass(frozen=True)
class Recipe:
    """What the trained model is rebuilt from. It is plain data, so a result can be pickled."""

    settings: dict[str, Any]
    fingerprint: Fingerprint
    weights: bytes | None
    """The content of weights.pt, if no folder keeps it."""


@dataclass(frozen=True)
class Result:
    """A finished cell. Its fields are those of result.json, and `rounds` is rounds.csv."""

    status: str
    """`done` or `diverged`."""
    metrics: dict[str, float | None]
    rounds: pd.DataFrame = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    weights_sha256: str = field(repr=False)
    remarks: list[str] = field(default_factory=list)
    """What to look at before trusting the numbers. A clean run has none."""
    path: Path | None = None
    """The cell's folder, if it was given one."""
    class_accuracy: dict[str, float | None] | None = field(default=None, repr=False)
    """The final accuracy by label. Older results have none."""
    _recipe: Recipe = field(repr=False, kw_only=True)

    @cached_property
    def model(self) -> nn.Module:
        """The final global model, on the CPU and in eval mode."""
        module = self._built[2].module
        module.load_state_dict(torch.load(io.BytesIO(self._weights()), weights_only=True))
        return module.eval()

    @cached_property
    def test_set(self) -> tuple[Tensor, Tensor]:
        """The test inputs as `model` takes them, and their labels."""
        cell, dataset, network = self._built
        bank = device_loader(cell.settings, dataset, torch.device("cpu"), network.text)(
            dataset.test
        )
        return bank.inputs(slice(None)).contiguous(), bank.y

    @cached_property
    def _built(self) -> tuple[Cell, Dataset, Network]:
        cell = Cell(resolve(self._recipe.settings))
        s = cell.settings
        cell.fetch()
        dataset = data.load(s.dataset, s)
        then, now = self._recipe.fingerprint, cell.fingerprint()
        models = (key for key in now["methods"] if key.startswith(("model:", "dataset:")))
        changed = [key for key in models if not same_version(then, now, key)]
        changed += [key for key, digest in now["data"].items() if then["data"].get(key) != digest]
        if changed:
            raise InputError(f"{changed[0]} has changed since this cell was trained. Run it again.")
        return cell, dataset, build_for(s, dataset.shape, dataset.classes)

    def _weights(self) -> bytes:
        if self._recipe.weights is not None:
            return self._recipe.weights
        assert self.path is not None
        folder = CellFolder(self.path)
        stored = folder.read_result()
        if not stored or stored["weights_sha256"] != self.weights_sha256:
            raise InputError(f"{self.path} no longer holds this result. Run it again.")
        if not folder.weights.exists():
            raise InputError(f"{folder.weights} is absent. Delete the folder and run it again.")
        return folder.weights.read_bytes()
