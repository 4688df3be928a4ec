from pathlib import Path

import pytest

from fl.errors import InputError
from fl.studies import study as study_module
from fl.studies.manifest import find_manifests, manifest_of
from fl.studies.slices import selects
from fl.studies.study import read_study
from tests.workflow.project import write_manifest, write_toy

GRID = {"attack": ["none", "lie"], "defense": ["fedavg", {"name": "fedgram", "drop": 0.25}]}


def test_a_grid_is_the_product_of_its_axes(project):
    study = read_study(project.study(grid=GRID | {"seed": [0, 1, 2]}))
    found = [
        (c.settings.attack.name, c.settings.defense.name, c.settings.seed) for c in study.cells
    ]
    assert sorted(found) == sorted(
        (a, d, s) for a in ("none", "lie") for d in ("fedavg", "fedgram") for s in range(3)
    )
    assert study.name == "mine"


def test_grids_share_equal_cells(project):
    grids = {
        "a": {"grid": {"seed": [0, 1]}},
        "b": {"settings": {"seed": 1}, "grid": {"lr": [0.1, 0.2]}},
    }
    cells = manifest_of(read_study(project.study(grids=grids)))["cells"]
    assert [cell["grids"] for cell in cells] == [["a"], ["a", "b"], ["b"]]


def test_a_cell_equal_under_two_protocols_is_listed_under_each(project):
    cells = read_study(project.study(grid={"protocol": ["standard", "authors"]})).cells
    assert [cell.settings.protocol for cell in cells] == ["standard", "authors"]
    assert cells[0].id == cells[1].id


def test_paths_are_found_beside_the_study_from_any_folder(project, monkeypatch, tmp_path):
    path = project.study(settings={"defense": "moody"}, plugins=["moody.py"])
    here = read_study(path).cells[0]
    monkeypatch.chdir(tmp_path)
    there = read_study(path).cells[0]
    assert Path(there.settings.dataset) == project.root / "toy.npz"
    assert there.fingerprint() == here.fingerprint()


def test_two_files_of_one_name_are_two_cells_that_tables_tell_apart(project):
    write_toy(project.root / "other" / "toy.npz", seed=1)
    grid = {"dataset": ["toy.npz", "other/toy.npz", "other/../toy.npz"]}
    write_manifest(project.results, read_study(project.study(grid=grid)))
    first, second = find_manifests(project.results)[0]["cells"]
    assert first["id"] != second["id"]
    assert [c["settings"]["dataset"] for c in (first, second)] == ["./toy.npz", "other/toy.npz"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"grid": {"engine": ["stacked", "looped"]}}, "differ only in 'engine'"),
        ({"grid": {"defense": ["fedavg", "fedgrm"]}}, "cell defense=fedgrm.*'fedgram'"),
        ({"grids": {"a": {}, "b": {"grid": {"per_round": [7]}}}}, "grid 'b', cell per_round=7"),
        ({"gird": {"seed": [0]}}, "Did you mean 'grid'"),
        ({"grid": {"seed": []}}, "'seed' has no values"),
        ({"grid": ["seed"]}, "must be a mapping"),
        ({"grid": GRID, "grids": {"a": {}}}, "not both"),
        ({"grids": {"a": {"seed": [0]}}}, "grid 'a'"),
    ],
)
def test_errors_name_the_study_and_the_place(project, content, message):
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        read_study(project.study(**content))


@pytest.mark.parametrize("name", ["cells", "shared", "all", "Tables", ".hidden"])
def test_reserved_names_are_refused(project, name):
    with pytest.raises(InputError, match="cannot be named"):
        read_study(project.study(name))


def test_a_huge_grid_is_refused_before_any_cell_is_made(project, monkeypatch):
    monkeypatch.setattr(study_module.Cell, "of", None)
    half = {"grid": {"seed": list(range(300)), "rounds": list(range(1, 201))}}
    with pytest.raises(InputError, match="120,000 cells.*100,000"):
        read_study(project.study(grids={"a": half, "b": half}))


def test_overrides_replace_axes_and_rename_the_study(project):
    path = project.study(grid=GRID | {"seed": [0]}, description="Mine.")
    study = read_study(path, {"seed": [4, 5], "attack": "lie", "local_epochs": 2})
    assert len(study.cells) == 4
    assert {(c.settings.attack.name, c.settings.local_steps) for c in study.cells} == {
        ("lie", None)
    }
    assert study.name.startswith("mine+") and "seed=[4, 5]" in study.description
    assert read_study(path, {"lr": 1.5}).name != read_study(path, {"lr": [1, 5]}).name
    assert read_study(path, {"device": "cpu", "data_dir": "elsewhere"}).name == "mine"


def test_a_pretrainings_override_reaches_only_cells_that_have_one(project):
    grids = {"cold": {}, "warm": {"settings": {"init_from": {"rounds": 50}}}}
    cold, warm = read_study(project.study(grids=grids), {"init_from.rounds": 1}).cells
    assert cold.parent is None and warm.parent.settings.rounds == 1


@pytest.mark.parametrize(
    ("only", "count"),
    [
        ({"defense": "FedGraM"}, 6),
        ({"defense": "fedavg,fedgram", "attack": ["lie"]}, 6),
        ({"defense.drop": "25%"}, 6),
        ({"beta": 1}, 4),
        ({"beta": "iid"}, 4),
        ({"beta": 0.1, "grid": "main"}, 4),
        ({"rounds": 30}, 0),
    ],
)
def test_slices(project, only, count):
    manifest = manifest_of(read_study(project.study(grid=GRID | {"beta": [1, 0.1, "iid"]})))
    assert sum(selects(only, cell) for cell in manifest["cells"]) == count
    one = manifest["cells"][3]
    assert [cell for cell in manifest["cells"] if selects({"cell": one["id"]}, cell)] == [one]
