"""Users' files are left alone, and reading results runs nobody's code."""

from pathlib import Path

import pytest
import torch

import fl
from fl.cli.report import command as report
from fl.cli.status import command as status
from fl.launch.plan import make_plan
from fl.launch.worker import _train
from fl.settings import registry
from fl.store.folder import cell_folder
from fl.studies.study import read_study
from tests.workflow.project import SETTINGS

RESULTS = Path("results")


def run(path):
    with registry.apart():
        plan = make_plan([read_study(path, results=RESULTS)], RESULTS)
        plan.record()
        for cell in plan.todo:
            _train(cell_folder(RESULTS, cell.id), False, 0, False)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    "name",
    ["checkpoint.pt", "weights.pt", "rounds.csv", "result.json", "log.txt", "parent/weights.pt"],
)
def test_a_folder_with_the_users_own_files_is_refused_untouched(project, name):
    own = Path("mine", name)
    own.parent.mkdir(parents=True)
    torch.save({"epoch": 3}, own) if name.endswith(".pt") else own.write_text('{"round": 1}')
    before = own.read_bytes()
    with pytest.raises(fl.InputError, match=f"{own.name}, which no cell wrote"):
        fl.run(**SETTINGS, init_from={"rounds": 1}, out="mine")
    assert [path for path in Path("mine").rglob("*") if path.is_file()] == [own]
    assert own.read_bytes() == before
    own.rename("mine/notes.txt")
    assert fl.run(**SETTINGS, out="mine").status == "done"


def test_a_report_deletes_only_what_it_wrote(project):
    study = project.study(tables={"old": {}, "edited": {}}, figures={"drawn": {}})
    run(study)
    report()
    folder = RESULTS / "mine"
    own = ["tables/old_edited.tex", "tables/notes.md", "figures/logo.png", "tables/edited.tex"]
    for name in own:
        (folder / name).write_text("mine")
    for name in ("csv", "md", "tex"):
        (RESULTS / f"scoreboard.{name}").write_text("mine")
    project.study(tables={"new": {}})
    report()
    left = {path.relative_to(folder).as_posix() for path in folder.glob("*/*")}
    assert left == {*own, "tables/new.csv", "tables/new.md", "tables/new.tex"}
    assert len(list(RESULTS.glob("scoreboard.*"))) == 3


TELLTALE = "import pathlib, fl, numpy\npathlib.Path('ran').touch()\n"
LOADER = TELLTALE + "fl.register_dataset('ours')(lambda _: dict(numpy.load('toy.npz')))\n"
METRIC = TELLTALE + "fl.register_metric('half', higher_is_better=True)(lambda cell: 0.5)\n"


@pytest.mark.parametrize("edited", [False, True])
def test_reading_runs_no_plugin(project, edited):
    Path("loader.py").write_text(LOADER)
    study = project.study(settings={"dataset": "ours"}, plugins=["loader.py"])
    run(study)
    Path("ran").unlink()
    if edited:
        edit(study, "rounds: 3", "rounds: 4")
    status(), report(), fl.load()
    assert not Path("ran").exists()
    assert ("as it last ran" in (RESULTS / "mine/tables/accuracy.md").read_text()) == edited


@pytest.mark.parametrize("inside", [None, "study", "plugin"])
def test_a_metrics_plugin_runs_only_from_outside_the_results(project, inside):
    RESULTS.mkdir()
    plugin = (RESULTS if inside == "plugin" else Path()) / "metric.py"
    plugin.write_text(METRIC)
    Path("other.py").write_text(TELLTALE.replace("ran", "other ran"))
    up = "../" if inside == "study" else ""
    content = {"plugins": [f"{up}{plugin}", f"{up}other.py"], "tables": {"t": {"metric": "half"}}}
    study = project.study(settings={"dataset": "digits"}, **content)
    run(study.rename(RESULTS / study.name) if inside == "study" else study)
    Path("ran").unlink(), Path("other ran").unlink()
    with registry.apart():
        status(), fl.load()
        assert not Path("ran").exists()
        if inside:
            with pytest.raises(fl.InputError, match="half"):
                report()
        else:
            report()
    assert Path("ran").exists() == (not inside) and not Path("other ran").exists()


def test_a_real_servers_draws_are_fresh_unless_seeded():
    rows = torch.ones(5, 9)
    fresh, seeded = (
        [fl.aggregate("weak_dp", rows, **given).update for _ in range(2)]
        for given in ({}, {"seed": 0})
    )
    assert not torch.equal(*fresh) and torch.equal(*seeded)


@pytest.mark.parametrize("defense", ["foolsgold", "clip+centered_clipping", "rsa"])
def test_a_defense_that_needs_state_refuses_to_run_without(defense):
    rows = torch.eye(5)
    given = {"foolsgold": {"features": "all"}, "rsa": {"rate": 5e-5}}.get(defense, {})
    with pytest.raises(fl.InputError, match="Give it state="):
        fl.aggregate(defense, rows, **given)
    assert fl.aggregate(defense, rows, state={}, **given).update.isfinite().all()
