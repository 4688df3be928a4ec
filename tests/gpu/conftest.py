import gc
from pathlib import Path

import numpy as np
import pytest

from tests.gpu import emulator
from tests.gpu.cells import KERNELS


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for name, classes in (("pictures", 3), ("southwest", 1)):
        arrays = {}
        for split, count in (("train", 60), ("test", 6)):
            arrays[f"{split}_x"] = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
            arrays[f"{split}_y"] = np.arange(count) % classes
        np.savez(folder / f"{name}.npz", **arrays)
    return folder / "pictures.npz"


@pytest.fixture
def small(pictures):
    return {
        "dataset": str(pictures),
        "data_dir": pictures.parent,
        "plugins": [Path(__file__).with_name("small_net.py")],
        "model": "small_net",
        "clients": 9,
        "per_round": 7,
        "malicious": 0.3,
        "attackers": "count",
        "partition": "iid",
        "rounds": 2,
        "local_steps": 2,
        "batch_size": 4,
        "eval_every": 2,
        "lr": 0.05,
        "lr_decay": 0.5,
        "precision": "fp32",
        "device": "cuda",
        "kernels": KERNELS,
    }


@pytest.fixture
def card():
    """The emulated card, for a test that reads its counts or changes what it is like."""
    if emulator.card is None:
        pytest.skip("it needs the emulated card, and this one is real")
    gc.collect()
    return emulator.card
