"""Whatever a plugin imports or loads is part of its cells."""

import sys
from pathlib import Path

import pytest
import torch

import fl
from fl.studies.manifest import current_manifest
from fl.studies.status import entry_status
from tests.workflow.project import SETTINGS, write_toy

DEFENSE = """
import fl
{imports}

@fl.register
class Mine(fl.Defense):
    name = "mine"

    def __call__(self, updates, server):
        {inside}
        return helper.FACTOR * updates.rows.mean(0)
"""


@pytest.fixture(autouse=True)
def importable(project, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    monkeypatch.setenv("PYTHONPATH", str(project.root), prepend=":")
    yield
    for name in ("helper", "kit", "kit.parts", "kit.factor"):
        sys.modules.pop(name, None)


def mended(path):
    path.write_text(path.read_text().replace("-1", "+1"))


@pytest.mark.parametrize(
    ("imports", "inside", "buggy"),
    [
        ("import helper", "", "helper.py"),
        ("", "import helper", "helper.py"),
        ("from kit import parts as helper", "", "kit/factor.py"),
    ],
)
def test_a_mended_module_makes_its_cells_stale_and_hands_on_no_round(imports, inside, buggy):
    Path("kit").mkdir()
    Path("kit/__init__.py").touch()
    Path("kit/parts.py").write_text("from .factor import FACTOR")
    Path(buggy).write_text("FACTOR = -1")
    Path("mine.py").write_text(DEFENSE.format(imports=imports, inside=inside))
    cell = SETTINGS | {"plugins": "mine.py", "defense": "mine"}
    first = "results/cells/" + fl.sweep(**cell, name="s", workers=1).cell[0]
    fl.run(**cell)  # This process now holds the module too.

    mended(Path(buggy))
    (entry,) = current_manifest(Path("results"), "s")["cells"]
    assert entry_status(Path("results"), entry).cause.startswith("module ")
    with pytest.raises(fl.InputError, match="module .* changed"):
        fl.run(**cell, out=first)
    longer = cell | {"rounds": 4}
    want = fl.run(**longer | {"defense": "fedavg"}).model.state_dict()
    beside = "results/cells/" + fl.sweep(**longer, workers=1).cell[0]
    for result in (fl.run(**longer, out=beside), fl.run(**longer)):
        torch.testing.assert_close(result.model.state_dict(), want)


MODEL = """
import fl

@fl.register_model("warm")
def warm(shape, classes):
    import torch
    from torch import nn

    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 4), nn.Linear(4, classes))
    model[1].load_state_dict(torch.load("body.pt"))
    return model
"""


def test_a_result_knows_the_weights_that_its_model_loaded(project):
    Path("warm.py").write_text(MODEL)
    torch.save(torch.nn.Linear(16, 4).state_dict(), "body.pt")
    project.study(settings={"model": "warm"}, plugins=["warm.py"])
    cell = SETTINGS | {"plugins": "warm.py", "model": "warm"}
    assert list(fl.sweep(**cell, workers=1).status) == ["done"]
    assert "1 done" in project.fl("plan", "mine.yaml")  # A process that has not loaded torch.
    torch.save(torch.nn.Linear(16, 4).state_dict(), "body.pt")
    assert list(fl.sweep(**cell, workers=1).status) == ["stale"]
    assert "1 stale" in project.fl("plan", "mine.yaml")
    Path("body.pt").unlink()
    assert list(fl.sweep(**cell, workers=1).status) == ["done"]


def test_a_result_knows_the_data_that_its_plugin_read():
    Path("loader.py").write_text(
        "import fl, numpy\nfl.register_dataset('ours')(lambda _: dict(numpy.load('toy.npz')))\n"
    )
    cell = SETTINGS | {"plugins": "loader.py", "dataset": "ours", "out": "cell"}
    fl.run(**cell)
    write_toy(Path("toy.npz"), seed=3)
    with pytest.raises(fl.InputError, match="data ours changed"):
        fl.run(**cell)


def test_what_a_plugin_draws_on_loading_is_always_the_same():
    Path("drawn.py").write_text(
        "import fl, numpy as np\n"
        "SHIFT = np.random.randn(4)\n"
        "fl.register_dataset('drawn')(\n"
        "    lambda _: {'train_x': np.random.randn(90, 4) + SHIFT, 'train_y': np.arange(90) % 2}\n"
        ")\n"
    )
    cell = SETTINGS | {"plugins": "drawn.py", "dataset": "drawn"}
    assert list(fl.sweep(**cell, workers=1).status) == ["done"]
