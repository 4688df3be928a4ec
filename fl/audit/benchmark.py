"""A tier of the benchmark: its frozen setting and suite, and the rivals' committed cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fl.audit.matchups import Train
from fl.errors import unknown
from fl.files import SHIPPED
from fl.launch.sweep import sweep
from fl.settings.reading import read_yaml
from fl.store import bundle
from fl.store.folder import cell_folder
from fl.store.identity import Cell
from fl.studies.bundles import unpack

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1
TIERS = {"mnist": "benchmark", "cifar10": "benchmark-cifar10"}
"""The name of each tier's study."""
_SUITE = (
    *("lie", "fang", "min_max", "min_sum", "mpaf", "label_flip", "dynamic_label_flip"),
    *("sign_flip", "ipm", "gaussian", "mimic", "poisonedfl", "uniformity", "head_only"),
    *("camouflage", "impostor", "krum_adaptive", "xmam_adaptive", "optimized_lie"),
    *("optimized_ipm", "agr_tailored", "adaptive"),
    *("trigger", "dba", "neurotoxin", "scaling", "adaptive_backdoor"),
)
_ON_A_GPU = ("bn_poison", "semantic", "a3fl", "cerberus", "chameleon", "iba", "layerwise")
"""The attacks that only the CIFAR-10 tier adds.

The MNIST tier's model has no BatchNorm. And one cell of each of the last five costs as much as a
whole row of the leaderboard.
"""


@dataclass(frozen=True)
class Tier:
    name: str
    content: Mapping[str, Any]
    """The content of the tier's study file."""

    @classmethod
    def named(cls, name: str) -> Self:
        if name not in TIERS:
            raise unknown("tier of the benchmark", name, TIERS)
        return cls(name, read_yaml(SHIPPED / "config" / "studies" / f"{TIERS[name]}.yaml"))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.content["settings"])

    @property
    def attacks(self) -> tuple[str, ...]:
        return _SUITE if self.name == "mnist" else _SUITE + _ON_A_GPU

    @property
    def rivals(self) -> dict[str, list[dict[str, Any]]]:
        """The cells that the audit chose for the rival defenses, by grid.

        A tier that has never been run has none.
        """
        grids = self.content["grids"]
        return {name: grid["cells"] for name, grid in grids.items() if "cells" in grid}


def borrowing(results: Path, **options: Any) -> Train:
    """`fl.sweep` with these options, which trains no cell that is committed."""

    def train(cells: list[dict[str, Any]]) -> "pd.DataFrame":
        borrow((Cell.of(cell).id for cell in cells), results)
        return sweep(cells, results=results, **options)

    return train


def borrow(ids: Iterable[str], results: Path) -> None:
    """Copy the committed ones of these cells into `results`, unless it has begun them itself."""
    path = SHIPPED / "results" / "benchmark" / bundle.FILE
    for id in set(ids).intersection(bundle.ids_in(path) if path.exists() else ()):
        own = cell_folder(results, id)
        if not own.frozen.exists() and not own.has(own.result):
            unpack(bundle.read(path)[id], own)
