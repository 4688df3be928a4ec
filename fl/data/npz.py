"""Read an .npz file. Pickled objects and arrays that are too large for memory are refused."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from fl.data.arrays import Arrays
from fl.data.errors import check_size
from fl.errors import InputError


def read_npz(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(_declared_size(archive, member) for member in archive.namelist())
        check_size(size, "It")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"It is damaged, or was not written by numpy.savez ({error}).") from None


def _declared_size(archive: zipfile.ZipFile, member: str) -> int:
    with archive.open(member) as file:
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{member.removesuffix('.npy')} holds pickled Python objects, which are never loaded. "
            "Save numbers, or text with .astype(str)."
        )
    return math.prod(shape) * dtype.itemsize
