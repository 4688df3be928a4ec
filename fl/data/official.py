"""Read and download the public image sets in their makers' formats, through torchvision."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl.data.arrays import Arrays
from fl.data.errors import DataAbsent
from fl.data.npz import read_npz
from fl.errors import InputError


class _Source(NamedTuple):
    reader: str
    """The class in torchvision.datasets."""
    last_file: str
    """The file that a download writes last. Looking for it is quicker than loading torchvision."""


SOURCES = {
    "mnist": _Source("MNIST", "MNIST/raw/t10k-labels-idx1-ubyte"),
    "mnist_writers": _Source("QMNIST", "QMNIST/raw/qmnist-test-labels-idx2-int"),
    "fashion_mnist": _Source("FashionMNIST", "FashionMNIST/raw/t10k-labels-idx1-ubyte"),
    "cifar10": _Source("CIFAR10", "cifar-10-batches-py/test_batch"),
    "cifar100": _Source("CIFAR100", "cifar-100-python/test"),
    "svhn": _Source("SVHN", "test_32x32.mat"),
}
_CLASS, _WRITER = 0, 2
"""The columns of QMNIST's labels that hold the digit and its writer."""

WRITERS = "mnist_writers"
"""MNIST with the writer of each training image, from QMNIST (Yadav and Bottou 2019)."""
WRITER_COUNT = 539
"""The count is known in advance, so that a cell has its id before the data is downloaded."""
_WRITER_FILES = ("mnist.npz", "mnist-writers.npz")
"""These two files can replace the download. The second holds only `train_client`."""


def present(name: str, data_dir: Path) -> bool:
    """Whether `read` can find the data set in `data_dir`."""
    if name == WRITERS and all((data_dir / file).exists() for file in _WRITER_FILES):
        return True
    return _downloaded(name, data_dir)


def _downloaded(name: str, data_dir: Path) -> bool:
    return (data_dir / SOURCES[name].last_file).exists()


def read(name: str, data_dir: Path) -> Arrays:
    if not present(name, data_dir):
        raise DataAbsent.named(name, data_dir)
    if not _downloaded(name, data_dir):
        return _read_writer_files(data_dir)
    try:
        return _arrays(name, data_dir, download=False)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"The {name} files in {data_dir} are incomplete or damaged. Delete them to download "
            f"them again, or supply {data_dir / name}.npz."
        ) from error


def _read_writer_files(data_dir: Path) -> Arrays:
    arrays: Arrays = {}
    for file in _WRITER_FILES:
        try:
            arrays |= read_npz(data_dir / file)
        except InputError as error:
            raise InputError(f"{data_dir / file}: {error}") from None
    return arrays


def download(name: str, data_dir: Path) -> Arrays:
    """Download a set. torchvision checks each file against its known MD5 sum."""
    return _arrays(name, data_dir, download=True)


def _arrays(name: str, data_dir: Path, download: bool) -> Arrays:
    from torchvision import datasets

    reader = getattr(datasets, SOURCES[name].reader)
    arrays: Arrays = {}
    for split in ("train", "test"):
        if name == "svhn":
            part = reader(data_dir, split=split, download=download)
            x, y = part.data.transpose(0, 2, 3, 1), part.labels
        elif name == "mnist_writers":
            # test10k is the part of QMNIST's test set that MNIST has.
            part = reader(data_dir, "train" if split == "train" else "test10k", download=download)
            x, y = part.data, part.targets[:, _CLASS]
            if split == "train":
                arrays["train_client"] = np.asarray(part.targets[:, _WRITER])
        else:
            part = reader(data_dir, train=split == "train", download=download)
            x, y = part.data, part.targets
        arrays |= {f"{split}_x": np.asarray(x), f"{split}_y": np.asarray(y)}
    return arrays
