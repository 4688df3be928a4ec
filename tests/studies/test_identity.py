"""A table never shows the numbers of other data, code or settings than its study names."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fl
from fl.cli._steps import collect
from fl.cli.report import command as report
from fl.cli.run import command as run_command
from fl.cli.status import command as status
from fl.errors import InputError
from fl.launch.plan import make_plan
from fl.launch.worker import _train
from fl.settings import registry
from fl.store.folder import CellFolder, cell_folder
from fl.store.locations import location
from fl.studies.manifest import current_manifest
from fl.studies.status import entry_status
from fl.studies.study import read_study
from tests.workflow.project import SETTINGS, pretend_finished, write_toy

RESULTS = Path("results")


@pytest.fixture(autouse=True)
def in_project(project):
    write_toy(Path("siteA/data.npz"), seed=1)
    write_toy(Path("siteB/data.npz"), seed=2)


def run(*paths, overrides=None, results=RESULTS, really=False):
    with registry.apart():
        plan = make_plan([read_study(path, overrides, results) for path in paths], results)
        plan.record()
        for cell in plan.todo:
            if really:
                _train(cell_folder(results, cell.id), False, 0, False)
            else:
                result = pretend_finished(results, plan.entries[cell.id]).result
                whole = json.loads(result.read_text()) | {"environment": {}, "phases": {}}
                result.write_text(json.dumps(whole))
    return plan


def states(name="mine", results=RESULTS):
    return [entry_status(results, cell).state for cell in current_manifest(results, name)["cells"]]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def words(**changes):
    return [f"{key}={value}" for key, value in (SETTINGS | changes).items()]


def test_an_absent_file_does_not_get_its_namesakes_result():
    run_command(words(dataset="siteA/data.npz"))
    (folder,) = RESULTS.glob("cells/*")
    absent = SETTINGS | {"dataset": "site_B/data.npz"}
    for attempt in (
        lambda: fl.sweep(**absent),
        lambda: run_command(words(**absent)),
        lambda: fl.run(**absent, out=folder),
    ):
        with pytest.raises(InputError, match="site_B/data.npz does not exist"):
            attempt()
    run_command(words(dataset="siteB/data.npz"))
    shutil.rmtree("siteA")
    found = fl.sweep(grid={"dataset": ["siteA/data.npz", "siteB/data.npz"]}, **SETTINGS)
    assert list(found.status) == ["done", "done"] and found.cell[0] == folder.name != found.cell[1]


def edge_case(site):
    return {"attack": {"name": "edge_case", "images": f"{site}/data.npz", "target": 1}}


@pytest.mark.parametrize(
    ("settings", "file"),
    [
        (lambda site: {"dataset": f"{site}/data.npz"}, "data.npz"),
        (lambda site: {"dataset": f"{site}/data.npz", "init_from": {"rounds": 1}}, "data.npz"),
        (lambda site: {"init_from": {"dataset": f"{site}/data.npz", "rounds": 1}}, "data.npz"),
        (edge_case, "data.npz"),
        (lambda site: {"dataset": f"{site}/data.npz", **edge_case("siteB")}, "data.npz"),
        (lambda site: {"init_from": f"{site}/start"}, "start/result.json"),
        (lambda site: {"defense": "moody", "plugins": [f"{site}/moody.py"]}, "moody.py"),
    ],
)
def test_files_of_one_name_have_their_own_cells(project, settings, file):
    for seed, site in enumerate(("siteA", "siteB", "siteC")):
        fl.run(**SETTINGS | {"rounds": 1}, seed=seed, out=f"{site}/start")
        edit(shutil.copy("moody.py", Path(site, "moody.py")), "0.5", f"0.{seed}")
    write_toy(Path("siteC/data.npz"), seed=3)
    first = run(project.study("a", settings("siteA")), really=True)
    second = run(project.study("b", settings("siteB")), really=True)
    assert second.todo and not first.entries.keys() & second.entries.keys()
    assert not run("a.yaml").todo and states("a") == states("b") == ["done"]
    shutil.rmtree(RESULTS / "shared")
    shutil.copy(Path("siteC", file), Path("siteA", file))
    assert (states("a"), states("b")) == (["stale"], ["done"])


def test_two_studies_that_are_planned_together_do_not_meet(project):
    paths = [project.study(site, {"dataset": f"{site}/data.npz"}) for site in ("siteA", "siteB")]
    assert len(run(*paths).todo) == 2
    assert states("siteA") == states("siteB") == ["done"]


def test_a_moved_file_keeps_its_results(project):
    run(project.study(settings={"dataset": "siteA/data.npz"}))
    Path("siteA").rename("archive")
    assert not run(project.study(settings={"dataset": "archive/data.npz"})).todo
    shutil.rmtree("archive")
    assert states() == ["done"]


def test_one_process_can_use_two_plugins_of_one_name():
    digests = []
    for site, factor in (("siteA", "0.1"), ("siteB", "0.2"), ("siteA", "0.1")):
        edit(shutil.copy("moody.py", Path(site, "moody.py")), "0.5", factor)
        result = fl.run(**SETTINGS, plugins=f"{site}/moody.py", defense="moody")
        digests.append(result.weights_sha256)
    assert digests[0] == digests[2] != digests[1]


def test_versions_of_absent_data_are_never_mixed(project):
    run(project.study(grid={"seed": [0]}))
    write_toy(Path("toy.npz"), seed=1)
    run(project.study(grid={"seed": [0, 1]}))
    Path("toy.npz").unlink()
    assert not run("mine.yaml").todo and states() == ["stale", "done"]
    # A sweep has no record of which version came last.
    assert list(fl.sweep(grid={"seed": [0, 1]}, **SETTINGS).status) == ["stale", "stale"]


@pytest.mark.parametrize("overrides", [{}, {"dataset": "siteA/data.npz", "seed": range(1)}])
def test_an_edited_study_shows_what_it_asks_for_now(project, overrides, capsys):
    path = project.study(tables={"t": {"title": "After 3 rounds"}})
    name = run(path, overrides=overrides, really=True).studies[0].name
    shutil.rmtree(RESULTS / "shared")
    edit(path, "rounds: 3", "rounds: 60")
    edit(path, "After 3", "After 60")
    capsys.readouterr()
    report([name], RESULTS, tables_only=True)
    table = capsys.readouterr().out
    assert "After 60" in table and "missing" in table and states(name) == ["missing"]
    edit(path, "rounds: 60", "rounds: -1")
    with pytest.raises(InputError, match="'rounds' cannot be -1"):
        report([name], RESULTS, tables_only=True)
    edit(path, "rounds: -1", "rounds: 3")
    assert states(name) == ["done"]


def test_overrides_that_name_two_files_of_one_name_are_two_studies(project):
    sites = [{"dataset": f"{site}/data.npz"} for site in ("siteA", "siteB", "siteA", "siteB")]
    names = [run(project.study(), overrides=site).studies[0].name for site in sites]
    assert names[0] == names[2] != names[1] == names[3]
    assert states(names[0]) == states(names[1]) == ["done"]


def test_results_far_from_the_project_need_no_cache_and_name_no_folder(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    far = project.root.parent / "scratch" / "results"
    run(project.study(), results=far)
    assert project.root.name not in (far / "mine" / "study.json").read_text()
    shutil.rmtree(far / "shared")
    write_toy(Path("toy.npz"), seed=1)
    assert states(results=far) == ["stale"]


def test_status_reads_the_same_files_from_any_folder(project, monkeypatch):
    Path("studies").mkdir()
    run(project.study().rename("studies/mine.yaml"))
    write_toy(Path("siteA/toy.npz"), seed=1)
    monkeypatch.chdir("siteA")
    assert states(results=Path("../results")) == ["done"]
    write_toy(Path("../toy.npz"), seed=1)
    assert states(results=Path("../results")) == ["stale"]


def test_locations(tmp_path):
    project = tmp_path / "project"
    assert location(project / "a/../data/x.csv", project) == "data/x.csv"
    assert location(tmp_path / "x.csv", project) == "../x.csv"
    far = [location(f"/{folder}/x.csv", project) for folder in ("datasets", "other")]
    assert far[0] != far[1] and "datasets" not in far[0]
    assert location("/datasets/x.csv", project / "deeper") == far[0]


def test_the_files_of_a_plugins_data_set_count(project):
    Path("loader.py").write_text(
        "import fl, numpy\n"
        "fl.register_dataset('ours')(lambda folder: dict(numpy.load(folder / 'data.npz')))\n"
    )
    run(project.study(settings={"dataset": "ours", "data_dir": "siteA"}, plugins=["loader.py"]))
    write_toy(Path("siteA/data.npz"), seed=5)
    assert states() == ["stale"]


def test_a_study_does_not_take_over_anothers_folder(project):
    run(project.study(grid={"seed": [0, 1]}))
    other = shutil.copy("mine.yaml", Path("siteA/mine.yaml"))
    edit(other, "rounds: 3", "rounds: 4")
    before = project.snapshot()
    for attempt in (lambda: run(other), lambda: fl.sweep(name="mine", **SETTINGS)):
        with pytest.raises(InputError, match="holds the tables of the study .*mine.yaml"):
            attempt()
    assert project.snapshot() == before
    Path("mine.yaml").unlink()
    assert len(run(other).todo) == 2


@pytest.mark.parametrize("kind", ["features", "table"])
def test_a_finished_study_needs_no_data_to_know_its_defaults(project, kind):
    x, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    if kind == "features":
        data, settings = Path("siteA/own.npz"), {"clients": 3}
        np.savez(data, train_x=x, train_y=y, test_x=x, test_y=y)
    else:
        data, settings = Path("siteA/own.csv"), {"client_column": "site"}
        data.write_text(
            "a,site,label\n" + "".join(f"{x[i, 0]},{i % 3},{y[i]}\n" for i in range(60))
        )
    settings |= {"rounds": 1, "server_pool": 4}
    path = Path("siteA/mine.yaml")
    path.write_text(json.dumps({"settings": settings | {"dataset": data.name}}))
    run(path)
    alone = fl.run(**settings, dataset=data, out="alone")
    data.unlink()
    assert not run(path).todo and states() == ["done"]
    assert list(fl.sweep(**settings, dataset=data).status) == ["done"]
    assert fl.run(**settings, dataset=data, out="alone").metrics == alone.metrics


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("rounds.csv", lambda text: "".join(text.splitlines(keepends=True)[:3])),
        ("rounds.csv", lambda text: text[:-4]),
        ("rounds.csv", lambda text: ""),
        ("result.json", lambda text: ""),
        ("result.json", lambda text: "[]"),
        ("result.json", lambda text: '{"format": 1}'),
    ],
)
def test_a_damaged_cell_is_marked_and_trained_again(project, file, change):
    (cell,) = run(project.study(), really=True).todo
    folder = cell_folder(RESULTS, cell.id)
    path, rounds = folder.path / file, folder.rounds.read_text()
    for train in (lambda: run("mine.yaml", really=True), lambda: run_command(words())):
        path.write_text(change(path.read_text()))
        assert states() == ["damaged"]
        train()
        assert states() == ["done"] and folder.rounds.read_text() == rounds


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format": 1, "cells": [1], "report": {}}'])
def test_damaged_records_block_nothing_else(project, content, capsys):
    plan = run(project.study(grid={"seed": [0, 1]}), project.study("other"))
    folder = cell_folder(RESULTS, plan.todo[1].id)
    folder.result.unlink()
    for path in (
        folder.attempt,
        RESULTS / "shared/origins/mine.json",
        RESULTS / "other/study.json",
    ):
        path.write_text(content)
    status(["mine"], RESULTS)
    with pytest.raises(InputError, match="other/study.json is damaged"):
        status(None, RESULTS)
    assert capsys.readouterr().out.count("1 done, 0 diverged, 0 stale, 1 failed") == 2
    run("other.yaml")
    assert states("other") == ["done"]


def test_init_from_takes_a_cells_weights_file():
    fl.run(**SETTINGS, out="start")
    by_folder = fl.run(**SETTINGS, init_from="start")
    assert fl.run(**SETTINGS, init_from="start/weights.pt").settings == by_folder.settings
    shutil.copy(CellFolder(Path("start")).weights, "other.pt")
    with pytest.raises(InputError, match="cell's folder or its weights.pt"):
        fl.run(**SETTINGS, init_from="other.pt")


def test_numpy_values_name_the_same_cells(project):
    grid = {"seed": [0, 1, 2], "lr": [0.5], "normalize": [True]}
    ids = [cell.id for cell in run(project.study(settings={"attack": "lie"}, grid=grid)).todo]
    grid = {"seed": np.arange(3), "lr": [np.float32(0.5)], "normalize": np.True_}
    given = SETTINGS | {"rounds": np.int64(3), "attack": np.str_("lie")}
    assert list(fl.sweep(grid=grid, **given).cell) == ids
    result = fl.run(**given, defense={"name": "trimmed_mean", "f": np.int8(1)})
    assert result.settings["defense"]["f"] == 1


def test_remarks_reach_the_user_once(project, capsys):
    late = {"attack": "lie", "malicious": 0.5, "attack_start": 100}
    run(project.study(settings=late, grid={"seed": [0, 1]}), really=True)
    jobs = Path("jobs.json")
    jobs.write_text(json.dumps({"results": "results", "studies": ["mine"], "awaited": []}))
    for command in (
        lambda: run_command(words(**late, seed=5)),
        lambda: run_command(words(**late)),
        lambda: fl.sweep(grid={"seed": [0, 1]}, **SETTINGS, **late),
        lambda: status(None, RESULTS),
        lambda: collect(jobs),
    ):
        capsys.readouterr()
        command()
        assert "".join(capsys.readouterr()).count("Nobody attacked") == 1
