"""The dry run refuses every cell that cannot run on the data at hand."""

import json
import subprocess
import sys

import pytest

import fl
from fl.launch.plan import make_plan
from fl.studies.study import read_study

WRONG = """
import fl

@fl.register_model("one_too_many")
def build(shape, classes):
    from torch import nn
    print("built", end="")
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes + 1))
"""


def study(folder, settings, **grid):
    (folder / "study.yaml").write_text(json.dumps({"settings": settings, "grid": grid}))
    return folder / "study.yaml"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"clients": 5000}, "Lower clients"),
        ({"min_examples": 500}, "Lower min_examples"),
        ({"partition": "shards", "shards_per_client": 999}, "Lower shards_per_client"),
        ({"partition": "natural"}, "names no clients"),
        ({"coverage": 0.1}, "at least 2"),
        ({"attack": "trigger", "attack.target": 12}, "classes of digits are 0 to 9"),
        ({"watch": {"name": "scaling", "target": 12}}, "classes of digits are 0 to 9"),
        ({"watch": "lie"}, "needs a backdoor"),
        ({"record": "classes"}, "needs a backdoor"),
        ({"attack": {"name": "semantic", "indices": [9999], "test_indices": [1]}}, "names image"),
        ({"model": "vgg9"}, "at least 32x32"),
        ({"model": "resnet18", "batch_size": 1}, "Raise batch_size"),
        ({"worker_momentum": 0.9, "client_memory_gb": 1e-4}, "0.000827 GB"),
        ({"init_from": {"model": "logistic"}}, "does not fit"),
    ],
)
def test_the_plan_refuses(tiny, tmp_path, change, message):
    with pytest.raises(fl.InputError, match=f"Cell digits-.*{message}"):
        make_plan([read_study(study(tmp_path, tiny | change, seed=[0, 1]))], tmp_path / "results")


def test_one_bad_cell_among_good_ones(tiny, tmp_path):
    path = study(tmp_path, tiny | {"attack": "trigger"}, **{"attack.target": [0, 9, 10]})
    with pytest.raises(fl.InputError, match="targets class 10"):
        make_plan([read_study(path)], tmp_path / "results")
    assert len(make_plan([read_study(path)], tmp_path / "results", {"attack.target": 9}).todo) == 1


def test_weights_that_do_not_fit(tiny, tmp_path):
    fl.run(**tiny, out=tmp_path / "first")
    path = study(tmp_path, tiny | {"model": "logistic", "init_from": "first"})
    with pytest.raises(fl.InputError, match="does not fit"):
        make_plan([read_study(path)], tmp_path / "results")


def test_a_plugins_model_is_tried_without_torch_in_the_planner(tiny, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG)
    study(tmp_path, tiny | {"plugins": ["wrong.py"], "model": "one_too_many"})
    script = (
        "import atexit, sys; from fl.cli import main\n"
        "atexit.register(lambda: print('torch' in sys.modules))\n"
        "sys.argv[1:] = ['plan', 'study.yaml']; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode and "must return (batch, 10) logits" in done.stderr
    assert done.stdout.strip() == "False" and not (tmp_path / "results").exists()
