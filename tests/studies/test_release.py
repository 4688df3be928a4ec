"""Results that release 0.1.0 stored for a user's own table and plugin are still found.

That release wrote format1/ in a folder /tmp/old. It is never regenerated.
"""

import json
import shutil
from pathlib import Path

import pytest

import fl
from fl.errors import InputError
from fl.launch.plan import make_plan
from fl.settings import registry
from fl.store.folder import cell_folder
from fl.studies.manifest import find_manifests
from fl.studies.status import entry_status
from fl.studies.study import read_study

RESULTS, DATA, PLUGIN, STUDY = map(Path, ("results", "siteA/data.csv", "mine.py", "old.yaml"))
IDS = ["data-none-mine-s0-5d3b79df376b", "data-none-mine-s1-a41899b1ace5"]
SETTINGS = {"client_column": "site", "defense": "mine", "rounds": 2, "server_pool": 4}


@pytest.fixture(autouse=True, params=["moved", "cloned"])
def old_project(request, tmp_path, monkeypatch):
    left = shutil.ignore_patterns(*(["shared", "cell.json"] if request.param == "cloned" else []))
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "p", ignore=left)
    )
    with registry.apart():
        yield


def states():
    (manifest,) = find_manifests(RESULTS)
    return [entry_status(RESULTS, cell).state for cell in manifest["cells"]]


def run(path=STUDY):
    plan = make_plan([read_study(path, results=RESULTS)], RESULTS)
    plan.record()
    return plan


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("with_data", [True, False])
def test_they_keep_their_ids_and_all_that_they_held(with_data):
    if not with_data:
        shutil.rmtree(DATA.parent)
    path = RESULTS / "cells" / IDS[0] / "result.json"
    before = json.loads(path.read_text())
    assert states() == ["done", "done"]
    plan = run()
    assert list(plan.entries) == IDS and not plan.todo
    assert states() == ["done", "done"]
    assert json.loads(path.read_text()) == before
    completed = cell_folder(RESULTS, IDS[0]).read_result()["fingerprint"]
    assert before["fingerprint"].items() < completed.items()


@pytest.mark.parametrize(
    ("path", "old", "new", "state"),
    [
        (PLUGIN, "1.0", "2.0", "stale"),
        (DATA, "0,0,s0,0", "1,0,s0,0", "stale"),
    ],
)
def test_edits_are_noticed_before_any_run(path, old, new, state):
    edit(path, old, new)
    assert states() == [state, state]


def test_an_edited_study_is_said_to_be_shown_as_it_last_ran(capsys):
    edit(STUDY, "rounds: 2", "rounds: 3")
    assert states() == ["done", "done"] and "cells of its last run" in capsys.readouterr().err
    assert len(run().todo) == 2


def test_after_one_run_a_comment_is_known_to_change_nothing(monkeypatch):
    run()
    edit(PLUGIN, "import fl", "import fl  # Ours.")
    monkeypatch.setattr("fl.settings.plugins._code_digests", {})  # As in a new process.
    assert states() == ["done", "done"]


def test_another_file_of_the_name_does_not_get_them():
    given = SETTINGS | {"plugins": PLUGIN}
    with pytest.raises(InputError, match="site_B/data.csv does not exist"):
        fl.sweep(dataset="site_B/data.csv", **given)
    shutil.copytree("siteA", "siteB")
    edit(Path("siteB/data.csv"), "0,0,s0,0", "1,0,s0,0")
    edit(shutil.copy(STUDY, Path("new.yaml")), "siteA", "siteB")
    todo = [cell.id for cell in run("new.yaml").todo]
    assert len(todo) == 2 and set(todo).isdisjoint(IDS)
    assert list(fl.sweep(dataset=DATA, **given)["status"]) == ["done"]
