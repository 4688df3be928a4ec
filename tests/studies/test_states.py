import dataclasses
import json

import pytest

from fl.cli.status import command as status
from fl.errors import InputError
from fl.settings import registry
from fl.store.folder import cell_folder
from fl.store.lease import hold
from fl.store.status import CellStatus
from fl.studies.cost import ROUND_MS, STEP_MS, estimate
from fl.studies.manifest import find_manifests
from fl.studies.status import entry_status
from fl.studies.study import read_study
from tests.workflow.project import pretend_finished, write_manifest, write_toy


def planned(project, path, finished=False):
    write_manifest(project.results, read_study(path))
    (manifest,) = find_manifests(project.results)
    for cell in manifest["cells"] if finished else ():
        pretend_finished(project.results, cell)
    return manifest["cells"]


def states(project):
    (manifest,) = find_manifests(project.results)
    return [entry_status(project.results, cell).state for cell in manifest["cells"]]


def test_status_shows_every_state_with_its_cause_and_the_compute(project, capsys):
    cells = planned(project, project.study(grid={"seed": list(range(7))}))
    folders = [cell_folder(project.results, cell["id"]) for cell in cells]
    pretend_finished(project.results, cells[0], seconds=6)
    pretend_finished(project.results, cells[1], "diverged", seconds=6)
    folders[2].note_attempt("running", round=2, seconds=4.0)
    folders[3].note_attempt("failed", round=1, seconds=2.0, cause="disk full")
    folders[4].note_attempt("running", round=1, seconds=2.0)
    folders[5].path.mkdir()
    folders[5].result.write_text("{")
    with hold(folders[2]):
        status(None, project.results, True)
        (study,) = json.loads(capsys.readouterr().out)["studies"]
        status(["mine"], project.results, False)
    expected = ["done", "diverged", "running", "failed", "failed", "damaged", "missing"]
    assert [cell["state"] for cell in study["cells"]] == expected
    assert study["seconds_spent"] == 20
    assert study["estimate_left"]["seconds"] == 2 * (1 + 2 + 2 + 3 + 3)
    text = capsys.readouterr().out
    for part in ("round 2/3", "disk full", str(folders[3].log), "killed", "damaged", "estimate"):
        assert part in text


@pytest.mark.parametrize(
    ("steps", "round_ms"), [(500, 4 * 500 * 2 * STEP_MS["mlp"][0]), (1, ROUND_MS)]
)
def test_the_estimate_counts_steps_or_rounds_until_something_has_run(
    project, capsys, steps, round_ms
):
    planned(project, project.study(settings={"batch_size": 64, "local_steps": steps}))
    status(None, project.results, True)
    left = json.loads(capsys.readouterr().out)["studies"][0]["estimate_left"]
    assert left["unmeasured_gpu_seconds"] == pytest.approx(3 * round_ms / 1000)


def test_a_new_version_makes_exactly_that_methods_cells_stale(project, monkeypatch):
    planned(project, project.study(grid={"defense": ["fedavg", "fedgram"]}), finished=True)
    newer = dataclasses.replace(registry.lookup("defense", "fedgram"), version="99")
    monkeypatch.setitem(registry._entries["defense"], "fedgram", newer)
    assert states(project) == ["done", "stale"]


def test_an_edited_plugin_is_noticed_without_planning(project):
    grid = {"defense": ["fedavg", "moody"]}
    planned(project, project.study(grid=grid, plugins=["moody.py"]), finished=True)
    plugin = project.root / "moody.py"
    plugin.write_text(plugin.read_text().replace("0.5", "0.4"))
    assert states(project) == ["done", "stale"]
    plugin.unlink()
    assert states(project) == ["done", "done"]


def test_changed_data_is_noticed_but_rewritten_or_absent_data_is_not(project):
    planned(project, project.study(), finished=True)
    write_toy(project.root / "toy.npz", seed=1)
    assert states(project) == ["stale"]
    write_toy(project.root / "toy.npz", seed=0)
    assert states(project) == ["done"]
    (project.root / "toy.npz").unlink()
    assert states(project) == ["done"]


def test_a_manifest_holds_no_local_path(project):
    planned(project, project.study(settings={"defense": "moody"}, plugins=["moody.py"]))
    assert project.root.name not in (project.results / "mine" / "study.json").read_text()


def test_published_figures_follow_their_file(project):
    figures = project.root / "paper.csv"
    figures.write_text("\ufeffdefense,metric\nfedavg,tpr\n")
    planned(project, project.study(published="paper.csv"))
    figures.write_text("\ufeffdefense,metric\nfedavg,fpr\nkrum\n")
    (manifest,) = find_manifests(project.results)
    rows = [
        {"defense": "fedavg", "metric": "fpr"},
        {"defense": "krum", "metric": ""},
    ]
    assert manifest["report"]["published"] == {"file": "paper.csv", "rows": rows}


@pytest.mark.parametrize(
    "content, message",
    [(None, "No such file"), (b"a\n\xff", "no column"), (b"a,metric\n1,2,3", "Line 2 has 3")],
)
def test_unreadable_published_figures_are_refused(project, content, message):
    if content:
        (project.root / "paper.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_study(project.study(published="paper.csv"))


def test_the_estimate_names_the_hardware_whose_pace_it_takes(project):
    settings = planned(project, project.study())[0]["settings"]
    known = [
        (
            settings,
            CellStatus("done", {"environment": {"hardware": name}}, round=3, seconds=seconds),
        )
        for name, seconds in [("H100", 3), ("H100", 6), ("EPYC", 300)]
    ]
    left = estimate([(settings, CellStatus("missing"))], known)
    assert str(left) == "6 s at the pace of similar cells on H100"
