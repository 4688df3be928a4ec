"""No change moves a cell's numbers and leaves its stored results marked as current."""

import json
from pathlib import Path

import numpy as np
import pytest

from fl.store.placement import Store
from fl.studies.manifest import find_manifests
from fl.studies.status import entry_status
from fl.studies.study import read_study
from tests.reference.pinning import CELLS, PINNED, measure, versions

ROOT = Path(__file__).parents[2]
COMMITTED = sorted(path.parent.name for path in ROOT.glob("results/*/study.json"))
MOVED = "If the numbers were meant to move, raise the method's version or ENGINE_VERSION."


@pytest.mark.parametrize("name", CELLS)
def test_a_reference_cell_keeps_its_numbers(name):
    pinned = json.loads(PINNED.read_text())[name]
    if pinned["versions"] != versions(name):
        pytest.skip("a version was raised; pin it again: python -m tests.reference.pinning")
    found = measure(name)
    for key in ("id", "client", "malicious", "kept"):
        assert found[key] == pinned[key], MOVED
    # The tolerances leave room for another CPU's rounding, and for one test image.
    np.testing.assert_allclose(found["loss"], pinned["loss"], rtol=2e-4, err_msg=MOVED)
    np.testing.assert_allclose(found["moved"], pinned["moved"], rtol=2e-3, err_msg=MOVED)
    np.testing.assert_allclose(found["weight"], pinned["weight"], atol=2e-3, err_msg=MOVED)
    np.testing.assert_allclose(found["accuracy"], pinned["accuracy"], atol=3e-3, err_msg=MOVED)


def test_the_committed_results_are_current():
    manifests = [m for m in find_manifests(ROOT / "results") if m["name"] in COMMITTED]
    states = {c["id"]: entry_status(ROOT / "results", c) for m in manifests for c in m["cells"]}
    assert len(states) > 900
    assert {id: state.cause for id, state in states.items() if state.state == "stale"} == {}


@pytest.mark.parametrize("name", [name for name in COMMITTED if "+" not in name])
def test_a_committed_study_asks_for_its_committed_cells(name):
    recorded = json.loads((ROOT / "results" / name / "study.json").read_text())
    asked = read_study(ROOT / "config" / "studies" / f"{name}.yaml")
    store = Store(ROOT / "results")
    assert [store.place(cell).id for cell in asked.cells] == [
        cell["id"] for cell in recorded["cells"]
    ]
