"""Pretrained models in studies: every method, the fingerprint, and the fetching of files."""

import json
import math
import shutil
import subprocess
import sys

import pytest

from fl.cli._steps import prepare
from fl.engine.runner.cell import run_cell
from fl.errors import InputError
from fl.launch.plan import make_plan
from fl.settings import hub, registry
from fl.store.folder import cell_folder
from fl.store.identity import Cell
from fl.studies.manifest import current_manifest
from fl.studies.status import entry_status
from fl.studies.study import read_study
from tests.cheap import cheap
from tests.models import pretrained
from tests.models.test_pretrained import simulated
from tests.workflow.project import jobs_for


def study(folder, settings, **grid):
    (folder / "mine.yaml").write_text(json.dumps({"settings": settings, "grid": grid}))
    return read_study(folder / "mine.yaml", results=folder / "results")


def plan(folder, settings, **grid):
    return make_plan([study(folder, settings, **grid)], folder / "results")


def methods():
    """A stage runs in front of a mean."""
    for role in ("attack", "defense"):
        for entry in registry.entries(role):
            stage = getattr(entry.value, "kind", None) in ("filter", "map")
            if not entry.plugin and entry.name != "chain":
                yield role, f"{entry.name}+fedavg" if stage else entry.name
    yield "defense", {"name": "xmam", "probe": "random"}


@pytest.mark.parametrize(("role", "method"), list(methods()), ids=str)
def test_a_method_runs_on_text_or_says_why_when_the_study_is_read(
    text_cell, role, method, tmp_path
):
    cell = {**text_cell, "attack": "sign_flip", "max_tokens": 16, "local_steps": 1}
    cell[role] = cheap(method)
    try:
        study(tmp_path, cell)
    except InputError as error:
        assert method in str(error)
        assert "needs images" in str(error) or "needs BatchNorm" in str(error)
        return
    state = simulated(cell, 2).state
    assert not state.diverged and math.isfinite(state.rounds[-1]["loss"])
    assert sum(row["non_finite"] for row in state.rounds) == 0


def test_the_dry_run_builds_the_model(text_cell, tmp_path):
    with pytest.raises(InputError, match="Unknown layer in lora_targets"):
        plan(tmp_path, text_cell, lora_targets=["query", "nothing"])
    assert len(plan(tmp_path, text_cell, finetune=["head", "lora"]).todo) == 2


def states(folder):
    cells = current_manifest(folder / "results", "mine")["cells"]
    return [entry_status(folder / "results", cell) for cell in cells]


def trained(planned):
    planned.record()
    for cell in planned.todo:
        run_cell(cell, cell_folder(planned.results, cell.id).path)


def test_a_folder_s_weights_are_in_the_fingerprint_and_its_path_is_not(text_cell, tmp_path):
    home = tmp_path / "home"
    pretrained.save_bert(home / "bert")
    pretrained.save_reviews(home / "reviews.tsv")
    cell = {**text_cell, "model": "hf:bert", "dataset": "reviews.tsv"}
    trained(plan(home, cell))
    stored = [*home.glob("results/cells/*/result.json"), home / "results/mine/study.json"]
    assert not any(str(tmp_path) in file.read_text() for file in stored)

    moved = home.rename(tmp_path / "moved")
    assert not plan(moved, cell).todo
    pretrained.save_bert(moved / "bert", seed=1)
    assert [(one.state, one.cause) for one in states(moved)] == [
        ("stale", "data hf:./bert changed")
    ]
    shutil.rmtree(moved / "bert")
    (moved / "reviews.tsv").unlink()
    assert [one.state for one in states(moved)] == ["done"] and not plan(moved, cell).todo


def test_two_folders_of_one_name_are_two_cells(text_cell, tmp_path):
    models = [pretrained.save_bert(tmp_path / side / "bert", at) for at, side in enumerate("ab")]
    planned = plan(tmp_path, text_cell, model=models)
    shown = [entry["settings"]["model"] for entry in planned.entries.values()]
    assert len({cell.id for cell in planned.todo}) == 2 and shown == ["hf:./a/bert", "hf:./b/bert"]


def test_the_head_node_fetches_a_model_and_a_job_never_does(text_cell, tmp_path, monkeypatch):
    asked = []
    source = hub.own_folder(text_cell["model"])
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or source
    )
    cell = {**text_cell, "model": "hf:lab/bert", "data_dir": str(tmp_path / "data")}
    planned = plan(tmp_path, cell)
    planned.record()
    with pytest.raises(InputError, match="hf:lab/bert is missing"):
        run_cell(planned.todo[0], tmp_path / "early")
    jobs = jobs_for(planned)
    (fetch,) = (name for name in jobs if name.startswith("prepare/"))
    assert all(fetch in job["needs"] for name, job in jobs.items() if name.startswith("train/"))
    assert asked == []

    frozen = cell_folder(planned.results, planned.todo[0].id).frozen
    prepare(frozen)
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)  # It downloads only once.
    prepare(frozen)
    trained(planned)
    assert set(asked) == {"lab/bert"} and [one.state for one in states(tmp_path)] == ["done"]
    assert Cell.of(cell).id != Cell.of(cell | {"model": "hf:other/bert"}).id
    pretrained.save_bert(tmp_path / "data" / "models" / "lab--bert", seed=1)
    assert [one.cause for one in states(tmp_path)] == ["data hf:lab/bert changed"]


def test_a_pinned_revision_is_downloaded_apart_and_recorded(text_cell, tmp_path, monkeypatch):
    commits = {None: "a" * 40, "refs/pr/1": "b" * 40}
    for seed, commit in enumerate(commits.values()):
        pretrained.save_bert(tmp_path / "cache" / commit, seed)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda name, revision, **_: tmp_path / "cache" / commits[revision],
    )
    cell = {**text_cell, "data_dir": str(tmp_path / "data")}
    planned = plan(tmp_path, cell, model=["hf:lab/bert", "hf:lab/bert@refs/pr/1"])
    for one in planned.todo:
        one.fetch()
    trained(plan(tmp_path, cell, model=["hf:lab/bert", "hf:lab/bert@refs/pr/1"]))
    results = [one.result for one in states(tmp_path)]
    assert [one["environment"]["model_revision"] for one in results] == [*commits.values()]
    assert results[0]["weights_sha256"] != results[1]["weights_sha256"]


def test_a_result_from_before_the_libraries_own_pooling_is_stale(text_cell, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hub, "model_version", lambda _: "1")
        trained(plan(tmp_path, text_cell))
    assert [one.cause for one in states(tmp_path)] == ["model:hf:./bert changed"]


def test_another_pooling_makes_a_result_stale(text_cell, tmp_path):
    trained(plan(tmp_path, text_cell | {"model": pretrained.save_bert(tmp_path / "bert")}))
    pretrained.save_bert(tmp_path / "bert", pooling={"pooling_mode": "cls"})
    assert [one.cause for one in states(tmp_path)] == ["data hf:./bert changed"]


def test_reading_such_a_study_loads_no_torch(text_cell, tmp_path):
    study(tmp_path, text_cell)
    script = (
        "import sys; from fl.studies import manifest, study\n"
        "manifest.manifest_of(study.read_study('mine.yaml'))\n"
        "assert not {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
