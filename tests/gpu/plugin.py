"""`pytest -p tests.gpu.plugin` runs the tests marked `cuda`: on a card, or else an emulated one.

The emulator changes torch for the whole process, so these tests have a run to themselves.
"""

import os
from contextlib import nullcontext

import pytest

from tests.gpu import emulator
from tests.gpu.finding import find_card

if "GAUNTLET_TEST_CARD" not in os.environ:  # xdist's workers inherit it.
    os.environ["GAUNTLET_TEST_CARD"] = find_card()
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
