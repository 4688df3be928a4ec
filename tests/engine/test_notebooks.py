import pickle
import re
import runpy
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fl
from fl.engine.runner import cell as runner
from fl.engine.runner import pretrainings
from fl.engine.simulation import Simulation

SMALL = {"model": "mlp", "clients": 6, "rounds": 3, "eval_every": 1}
PLUGIN = """
import fl
from torch import nn

@fl.register_model("notebook_net")
def build(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.{}(), nn.Linear(9, classes))
"""


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pretrainings, "_made", {})


@pytest.fixture
def trained(monkeypatch):
    """The `rounds` setting of the cell behind each round that is trained."""
    seen, advance = [], Simulation.advance

    def counted(self):
        seen.append(self.settings.rounds)
        return advance(self)

    monkeypatch.setattr(Simulation, "advance", counted)
    return seen


def accuracy(result):
    x, y = result.test_set
    return (result.model(x).argmax(1) == y).double().mean().item()


@pytest.mark.parametrize("out", [None, "cell"])
@pytest.mark.parametrize("extra", [{}, {"model": "resnet8", "normalize": True}])
def test_the_model_has_the_reported_accuracy(out, extra, tmp_path):
    result = fl.run(**SMALL | extra, out=out)
    assert result.path == (out and tmp_path / out)
    assert isinstance(result.model, nn.Module) and not result.model.training
    assert accuracy(result) == pytest.approx(result.metrics["final_accuracy"])


def test_a_finished_cell_gives_its_model_without_training(trained):
    fl.run(**SMALL, out="cell")
    again = pickle.loads(pickle.dumps(fl.run(**SMALL, out="cell")))
    torch.testing.assert_close(again.model.state_dict(), torch.load("cell/weights.pt"))
    assert len(trained) == 3


def test_the_model_is_refused_once_its_folder_holds_another():
    first = fl.run(**SMALL, out="cell")
    shutil.rmtree("cell")
    fl.run(**SMALL, seed=1, out="cell")
    with pytest.raises(fl.InputError, match="no longer holds this result"):
        first.model  # noqa: B018


def test_absent_weights_are_named():
    fl.run(**SMALL, out="cell")
    Path("cell/weights.pt").unlink()
    with pytest.raises(fl.InputError, match="weights.pt is absent"):
        fl.run(**SMALL, out="cell").model  # noqa: B018


def test_weights_are_never_put_into_an_edited_model():
    plugin, settings = Path("net.py"), SMALL | {"model": "notebook_net", "plugins": ["net.py"]}
    plugin.write_text(PLUGIN.format("ReLU"))
    first = fl.run(**settings)
    plugin.write_text(PLUGIN.format("Sigmoid"))
    fl.run(**settings)
    with pytest.raises(fl.InputError, match="model:notebook_net has changed"):
        first.model  # noqa: B018


def test_the_callback_gets_every_row_and_cannot_change_the_run():
    rows = []

    def meddle(row):
        rows.append(dict(row))
        row.clear()
        torch.manual_seed(len(rows))
        np.random.rand()

    settings = SMALL | {"model": "lenet"}  # It has dropout.
    result = fl.run(**settings, on_round=meddle)
    assert [row["round"] for row in rows] == [1, 2, 3]
    assert [row["accuracy"] for row in rows] == pytest.approx(list(result.rounds.accuracy))
    assert result.weights_sha256 == fl.run(**settings).weights_sha256


@pytest.mark.parametrize("last", [2, 3])
def test_a_failing_callback_loses_no_round(last, tmp_path, assert_ends_as_unbroken, trained):
    with pytest.raises(ZeroDivisionError):
        fl.run(**SMALL, out="cell", on_round=lambda row: 1 / (row["round"] - last))
    assert_ends_as_unbroken(SMALL, tmp_path / "cell")
    assert len(trained) == 3 + 3


def test_a_callback_must_be_callable():
    with pytest.raises(fl.InputError, match="on_round takes a function"):
        fl.run(**SMALL, on_round="print")


def test_a_running_cell_shows_its_rounds(monkeypatch):
    monkeypatch.setattr(runner, "_ATTEMPT_SECONDS", 0)
    seen = []
    fl.run(**SMALL, out="cell", on_round=lambda _: seen.append(pd.read_csv("cell/rounds.csv")))
    assert [list(frame["round"]) for frame in seen] == [[], [1], [1, 2]]


def test_the_tensorboard_recipe_logs_the_accuracy():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    (recipe,) = re.findall(r"```python\n(from torch.utils.tensorboard.*?)```", page, re.DOTALL)
    Path("recipe.py").write_text(recipe)
    runpy.run_path("recipe.py", {"fl": fl, "small": SMALL})
    logged = EventAccumulator("runs/fedavg").Reload().Scalars("accuracy")
    assert [event.step for event in logged] == [1, 2, 3]
    assert [event.value for event in logged] == pytest.approx(list(fl.run(**SMALL).rounds.accuracy))


def test_a_pretraining_is_made_once(trained, monkeypatch):
    settings = SMALL | {"init_from": {"rounds": 2}}
    fl.run(**settings)
    reused = [fl.run(**settings, defense="median", out=out) for out in (None, "cell")]
    assert trained.count(2) == 2
    assert Path("cell/parent/weights.pt").exists()
    fl.run(**settings, seed=1)
    assert trained.count(2) == 4
    monkeypatch.setattr(pretrainings, "_made", {})
    alone = fl.run(**settings, defense="median")
    assert {result.weights_sha256 for result in reused} == {alone.weights_sha256}


def test_a_pretraining_that_may_read_a_variable_is_repeated(trained):
    @fl.register_model("live_net")
    def build(shape, classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))

    for _ in range(2):
        fl.run(**SMALL | {"model": "live_net", "init_from": {"rounds": 2}})
    assert trained.count(2) == 4


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), in_float64]
)
def test_the_callers_mode_of_torch_changes_nothing(tiny, mode):
    cell = tiny | {"attack": "lie", "defense": "fltrust"}
    with mode():
        inside = fl.run(**cell)
    assert inside.weights_sha256 == fl.run(**cell).weights_sha256
