"""A bundle stands in for the folders of a study's cells."""

import shutil
import subprocess
from pathlib import Path

import pytest

import fl
from fl.cli.bundle import command as bundle
from fl.cli.report import command as report
from fl.launch.plan import make_plan
from fl.launch.worker import _train
from fl.store.folder import cell_folder
from fl.studies.study import read_study
from tests.workflow.project import project, write_toy

__all__ = ["project"]

RESULTS = Path("results")
BUNDLE = RESULTS / "mine" / "cells.tar.xz"


def plan(path, **options):
    return make_plan([read_study(path, results=RESULTS)], RESULTS, **options)


def run(path, rerun_stale=False):
    (made := plan(path, rerun_stale=rerun_stale)).record()
    for cell in made.todo:
        _train(cell_folder(RESULTS, cell.id), rerun_stale, None, False)


def as_in_a_clone():
    bundle()
    shutil.rmtree(RESULTS / "cells")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_reports_are_the_same_from_a_bundle_and_tar_unpacks_it(project):
    grid = {"seed": [0, 1], "defense": ["fedgram"]}
    study = project.study(grid=grid, figures={"curves": {}}, inspect=[{"filter": {"seed": 0}}])
    run(study)
    report()
    cells, reports = files(RESULTS / "cells"), files(RESULTS / "mine")
    as_in_a_clone()
    packed = BUNDLE.read_bytes()
    report(), bundle()
    assert files(RESULTS / "mine") == reports | {BUNDLE: packed}
    assert not plan(study).todo and len(fl.load()) == 2 and not (RESULTS / "cells").exists()

    subprocess.run(["tar", "-xf", BUNDLE, "-C", RESULTS], check=True)
    unpacked = files(RESULTS / "cells")
    assert unpacked.items() < cells.items()
    assert {path.name for path in unpacked} == {"result.json", "rounds.csv", "clients.npz"}


def test_a_retrained_cell_replaces_its_copy_in_every_bundle(project):
    studies = [project.study(name) for name in ("a", "mine")]
    for study in studies:
        run(study)
    as_in_a_clone()
    write_toy(project.root / "toy.npz", seed=1)
    assert list(fl.load().status) == ["stale"]
    run(studies[1], rerun_stale=True)
    bundle(["mine"])
    shutil.rmtree(RESULTS / "cells")
    assert list(fl.load(RESULTS / "a").status) == list(fl.load(RESULTS / "mine").status) == ["done"]


def test_a_cell_that_the_study_has_dropped_is_not_lost(project):
    run(project.study(grid={"seed": [0, 1]}))
    as_in_a_clone()
    run(project.study(grid={"seed": [0]}))
    bundle()
    assert len(list(RESULTS.glob("cells/*"))) == 1
    assert not plan(project.study(grid={"seed": [0, 1]})).todo


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:200] + b[300:]])
def test_a_damaged_bundle_is_an_error_and_trains_nothing_again(project, damage):
    run(study := project.study())
    as_in_a_clone()
    BUNDLE.write_bytes(damage(BUNDLE.read_bytes()))
    with pytest.raises(fl.InputError, match="cells.tar.xz is damaged. Restore it"):
        plan(study)
