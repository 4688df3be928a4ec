"""A tier of the benchmark: its frozen setting and suite, and the rivals' committed cells."""

import csv
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fl.audit.measuring import Train
from fl.errors import unknown
from fl.files import atomic
from fl.launch.sweeps import sweep
from fl.settings.reading import read_yaml
from fl.store.folder import CellFolder
from fl.store.identity import Cell

if TYPE_CHECKING:
    import pandas as pd

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
"""A wheel carries the checkout's files in fl/template. An editable install is the checkout."""

VERSION = 1
TIERS = {"mnist": "benchmark", "cifar10": "benchmark-cifar10"}
"""The study of each."""
_SUITE = (
    *("lie", "fang", "min_max", "min_sum", "mpaf", "label_flip", "dynamic_label_flip"),
    *("sign_flip", "ipm", "gaussian", "mimic", "poisonedfl", "uniformity", "head_only"),
    *("camouflage", "impostor", "krum_adaptive", "xmam_adaptive", "optimized_lie"),
    *("optimized_ipm", "agr_tailored", "adaptive"),
    *("trigger", "dba", "neurotoxin", "scaling", "adaptive_backdoor"),
)
_ON_A_GPU = ("bn_poison", "semantic", "a3fl", "cerberus", "chameleon", "iba", "layerwise")
"""The small model has no BatchNorm, and one cell of the last five costs as much as a whole row."""


@dataclass(frozen=True)
class Tier:
    name: str
    content: Mapping[str, Any]
    """Its study file."""

    @classmethod
    def named(cls, name: str) -> Self:
        if name not in TIERS:
            raise unknown("tier of the benchmark", name, TIERS)
        return cls(name, read_yaml(_ROOT / "config" / "studies" / f"{TIERS[name]}.yaml"))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.content["settings"])

    @property
    def attacks(self) -> tuple[str, ...]:
        return _SUITE if self.name == "mnist" else _SUITE + _ON_A_GPU

    @property
    def rivals(self) -> dict[str, list[dict[str, Any]]]:
        """By grid, the cells that the audit chose for them. A tier that nobody has run has none."""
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
    for id in ids:
        own = CellFolder(results / "cells" / id)
        if id in _committed() and not own.frozen.exists() and not own.result.exists():
            for path in (own.rounds, own.result):
                with atomic(path) as file:
                    file.write((_shipped() / "cells" / id / path.name).read_bytes())


@cache
def _shipped() -> Path | zipfile.Path:
    packed = _ROOT / "benchmark.zip"
    return zipfile.Path(packed) if packed.exists() else _ROOT / "results"


@cache
def _committed() -> set[str]:
    listing = _shipped() / "benchmark" / "runs.csv"
    lines = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    return {row["cell"] for row in csv.DictReader(lines)}
