"""The main job, from `snakemake --profile slurm` to its table, on a real or an emulated card."""

import os
from pathlib import Path

import pytest
import torch
import yaml

from fl.store.folder import cell_folder
from fl.studies.study import read_study
from tests.gpu.finding import find_card
from tests.slurm.test_cluster import head

pytestmark = pytest.mark.slurm

ROOT = Path(__file__).parents[2]


def test_fedgram_under_lie_on_cifar10(project, cluster, real_data):
    real = torch.cuda.is_available()
    if not real:
        if (card := find_card()) != "emulated":
            pytest.skip(card)
        paths = map(str, (ROOT / "tests" / "gpu" / "site", ROOT))
        project.environment = {"PYTHONPATH": os.pathsep.join(paths)}
    settings = {
        "dataset": "cifar10",
        "data_dir": str(real_data),
        "device": "cuda",
        "precision": "bf16",
        "kernels": real,  # Triton's interpreter would take hours over the test set.
        "per_round": 10,
        "attackers": "count",
        "rounds": 3,
        "eval_every": 3,
    }
    study = {"settings": settings, "grid": {"attack": ["lie"], "defense": ["fedgram"]}}
    (project.root / "mine.yaml").write_text(yaml.safe_dump(study))
    output = project.finish(head(project, "gpu_type: fake"))

    (cell,) = read_study(project.root / "mine.yaml").cells
    result = cell_folder(project.results, cell.id).read_result()
    used = result["environment"]
    assert (used["device"], used["graph"], used["kernels"]) == ("cuda", True, real)
    assert result["status"] == "done" and result["metrics"]["tpr"] is not None
    assert [job["State"] for job in cluster()] == ["COMPLETED"]
    row = next(line for line in output.splitlines() if line.startswith("| fedgram"))
    assert f"{100 * result['metrics']['final_accuracy']:.2f}" in row
