"""`pytest -p tests.gpu.plugin` runs the tests marked `cuda`: on a card, or else an emulated one.

The emulator changes torch for the whole process, so these tests have a run to themselves.
"""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.gpu import emulator

_REAL = "import sys, torch; sys.exit(not torch.cuda.is_available())"
_EMULATED = """
from tests.gpu import emulator
with emulator.install():
    import torch
    torch.ones(2, device="cuda", requires_grad=True).sum().backward()
"""


def _find_card():
    """`real`, `emulated`, or why there is neither. Each try has a process to itself."""
    for kind, code in (("real", _REAL), ("emulated", _EMULATED)):
        command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
        tried = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if tried.returncode == 0:
            return kind
    cause = tried.stderr.strip().rpartition("\n")[2] or f"exit status {tried.returncode}"
    return f"there is no GPU, and the emulator cannot run here ({cause})"


if "GAUNTLET_TEST_CARD" not in os.environ:  # xdist's workers inherit it.
    os.environ["GAUNTLET_TEST_CARD"] = _find_card()
if os.environ["GAUNTLET_TEST_CARD"] == "emulated":
    emulator.install()


def pytest_report_header():
    return f"card: {os.environ['GAUNTLET_TEST_CARD']}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.get_closest_marker("cuda")]


@pytest.fixture(autouse=True)
def on_the_card():
    with emulator.card or nullcontext():
        yield
