"""The Southwest Airlines images of Wang et al. 2020, "Attack of the Tails"."""

import hashlib
import pickle
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from fl.data.arrays import Arrays
from fl.data.errors import DataAbsent
from fl.errors import InputError

URL = (
    "https://raw.githubusercontent.com/ksreenivasan/OOD_Federated_Learning/"
    "90969695cf0f1c5b009744fc2ccd4fbde817b8cb/saved_datasets"
)
SHA256 = {
    "train": "4dfb293d5bfc073cb26f9019d37b7660bb4cfbe4b8d0cf9843523e884539b26a",
    "test": "cad0410ce01bd53af349fd2094799a8c58c508ae39ec1c01d038868cb1e5d64d",
}
_FILES = {split: f"southwest_images_new_{split}.pkl" for split in SHA256}
_AIRPLANE = 0


def present(data_dir: Path) -> bool:
    """Whether the user has put the authors' two files in `data_dir`."""
    return all((data_dir / file).exists() for file in _FILES.values())


def read(data_dir: Path) -> Arrays:
    if not present(data_dir):
        raise DataAbsent.named("southwest", data_dir)
    return _arrays({split: (data_dir / file).read_bytes() for split, file in _FILES.items()})


def download() -> Arrays:
    contents = {}
    for split, file in _FILES.items():
        with urlopen(f"{URL}/{file}", timeout=60) as response:
            contents[split] = response.read()
    return _arrays(contents)


def _arrays(contents: dict[str, bytes]) -> Arrays:
    arrays: Arrays = {}
    for split, content in contents.items():
        # A pickle can run code, so only these exact bytes are ever loaded.
        if hashlib.sha256(content).hexdigest() != SHA256[split]:
            raise InputError(f"{_FILES[split]} has the wrong SHA-256, so it was not opened.")
        x = pickle.loads(content)
        arrays |= {f"{split}_x": x, f"{split}_y": np.full(len(x), _AIRPLANE)}
    return arrays
