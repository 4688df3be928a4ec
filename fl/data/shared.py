"""Partitions and auxiliary sets as files that cells share.

A file is named after the settings that decide it and records what it was made from. One that is
missing, damaged or made from other data is made again.
"""

import hashlib
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from fl.data.examples import Dataset
from fl.data.partition import Partition, make_auxiliary, make_partition, withheld
from fl.files import atomic
from fl.settings import hub
from fl.settings.resolve import is_path
from fl.settings.schema import Settings, affecting

VERSION = 1
"""Raise it, with the engine's version, when the same settings give another partition."""


def partition_path(root: Path, settings: Settings) -> Path:
    return root / f"partition-{_key(settings)}.npz"


def auxiliary_path(root: Path, settings: Settings) -> Path:
    return root / f"auxiliary-{_key(settings, 'coverage')}.npz"


def split_for(
    dataset: Dataset, settings: Settings, root: Path | None
) -> tuple[Partition, np.ndarray]:
    """The cell's partition and auxiliary indices, through the files under `root` if given."""
    if root is None:
        partition = make_partition(dataset, settings)
        return partition, make_auxiliary(dataset, partition, settings)
    partition = shared_partition(dataset, settings, partition_path(root, settings))
    return partition, shared_auxiliary(dataset, partition, settings, auxiliary_path(root, settings))


def shared_partition(dataset: Dataset, settings: Settings, path: Path) -> Partition:
    origin = f"{dataset.digest} {_key(settings)}"
    if stored := _read(path, origin):
        clients = np.split(stored["held"], stored["sizes"].cumsum()[:-1])
        return Partition(clients, stored["pool"], stored["validation"])
    made = make_partition(dataset, settings)
    with atomic(path) as file:
        np.savez_compressed(
            file,
            origin=origin,
            held=np.concatenate(made.clients),
            sizes=[len(held) for held in made.clients],
            pool=made.pool,
            validation=made.validation,
        )
    return made


def shared_auxiliary(
    dataset: Dataset, partition: Partition, settings: Settings, path: Path
) -> np.ndarray:
    pool = hashlib.sha256(partition.pool.tobytes()).hexdigest()
    origin = f"{dataset.digest} {_key(settings, 'coverage')} {pool}"
    if stored := _read(path, origin):
        return stored["auxiliary"]
    auxiliary = make_auxiliary(dataset, partition, settings)
    with atomic(path) as file:
        np.savez(file, origin=origin, auxiliary=auxiliary)
    return auxiliary


def _key(settings: Settings, *more: str) -> str:
    pooled = ("attacker_data", "malicious") if settings.attacker_data == "pooled" else ()
    deciding = settings.model_dump(
        mode="json", include={*affecting("reading", "partition"), *pooled, *more}
    )
    name = settings.dataset
    source = str(Path(name).resolve()) if is_path(name) else hub.absolute(name)
    text = json.dumps([VERSION, source, deciding, withheld(settings)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read(path: Path, origin: str) -> dict[str, np.ndarray] | None:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return dict(stored) if stored["origin"] == origin else None
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError):
        return None
