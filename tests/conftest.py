import gc
import os
from pathlib import Path

import pytest

# Importing submitit closes all logging handlers. That of absl, once it exists, would take pytest's
# captured stream with it.
import submitit  # noqa: F401
import torch
from hypothesis import settings

from fl.settings import registry

# Triton reads this when it is first imported, which any test module may cause through torch.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SLOW = ("tests/test_docs", "tests/workflow", "tests/test_matrix", "tests/slurm", "tests/launch")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that the workers end together."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW))
    if not torch.cuda.is_available():
        why = os.environ.get("GAUNTLET_TEST_CARD", "there is no GPU; `make test` emulates one")
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason=why))
    gc.freeze()  # The collector then no longer walks through all that was imported.


@pytest.fixture(scope="module", autouse=True)
def plugins_apart():
    """The plugins of one file of tests do not reach the next."""
    with registry.apart():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets (../shared/data) are absent")
    return folder


@pytest.fixture
def tiny():
    """Settings of a cell that takes a fraction of a second."""
    return {
        "dataset": "digits",
        "model": "mlp",
        "clients": 12,
        "per_round": 8,
        "malicious": 0.25,
        "rounds": 2,
        "local_steps": 2,
        "batch_size": 8,
        "device": "cpu",
    }
