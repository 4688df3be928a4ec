"""Downloading data sets. Reading one never does."""

import sys
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fl.data import huggingface, official, southwest
from fl.errors import InputError
from fl.files import atomic
from fl.settings import hub, registry


def prepare(name: str, data_dir: Path) -> None:
    """Download a built-in data set as `<data_dir>/<name>.npz`, unless it is there in some form.

    A set on the Hugging Face hub becomes a folder there. Any other name or path is left alone.
    """
    if hub.is_prefixed(name) and not hub.own_folder(name):
        if not (folder := hub.folder_of("dataset", name, data_dir)).exists():
            huggingface.download(name, folder)
        return
    entry = registry.find("dataset", name)
    if entry is None or entry.name not in (*official.SOURCES, "southwest"):
        return
    name = entry.name
    target = data_dir / f"{name}.npz"
    if target.exists() or _at_hand(name, data_dir):
        return
    print(f"Downloading {name} to {target}", file=sys.stderr)
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        # With a scratch folder, a broken or concurrent download cannot leave half a set.
        with TemporaryDirectory(dir=data_dir, prefix=".download-") as scratch:
            if name == "southwest":
                arrays = southwest.download()
            else:
                arrays = official.download(name, Path(scratch))
        with atomic(target) as file:
            np.savez(file, **arrays)
    except (OSError, HTTPException, RuntimeError, InputError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{target} is missing, and downloading {name} failed ({cause}). Try again where there "
            "is a network, or put the file there, or set data_dir to the folder that has it."
        ) from None


def _at_hand(name: str, data_dir: Path) -> bool:
    if name == "southwest":
        return southwest.present(data_dir)
    return official.present(name, data_dir)
