import importlib
import shutil
import sys
from copy import copy
from pathlib import Path

import numpy as np
import pytest

import fl
from fl.errors import InputError
from fl.settings import plugins, registry
from fl.settings.plugins import load_plugins
from fl.settings.reference import listing
from fl.store.fingerprint import differences
from fl.store.identity import Cell
from fl.studies.study import read_study

EXAMPLES = Path(__file__).parents[2] / "examples"
DEFENSE = """
import fl

@fl.register
class Mine(fl.Defense):
    name = "mine"

    def __call__(self, updates, server):
        return 2 * updates.rows[0]
"""
ROWS = np.ones((3, 2), np.float32)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    registry.entries("defense")
    entries = {role: copy(named) for role, named in registry._entries.items()}
    monkeypatch.setattr(registry, "_entries", entries)
    monkeypatch.setattr(plugins, "_loaded", {})


@pytest.fixture
def plugin(tmp_path):
    def plugin(source, name="mine.py"):
        (tmp_path / name).write_text(source)
        return tmp_path / name

    return plugin


def test_a_plugin_works_by_name(plugin, tiny):
    path = plugin(DEFENSE)
    load_plugins([path, path])
    assert fl.aggregate("Mine", ROWS).update.tolist() == [2, 2]
    assert "[plugin mine.py]" in listing("defenses")
    assert fl.run(**tiny, plugins=path, defense="clip+mine").status == "done"


def test_an_edit_is_loaded_and_makes_cells_stale(plugin):
    given = {"plugins": [plugin(DEFENSE)], "defense": "clip+mine"}
    cell, before = Cell.of(given), Cell.of(given).fingerprint()
    plugin(DEFENSE.replace("\n", "\r\n"))
    assert Cell.of(given).fingerprint() == before
    plugin(DEFENSE.replace("2 *", "3 *"))
    assert Cell.of(given).id == cell.id
    assert differences(before, Cell.of(given).fingerprint()) == ["defense:mine changed"]
    assert fl.aggregate("mine", ROWS).update.tolist() == [3, 3]


def test_what_an_edit_removed_or_broke_is_gone(plugin):
    load_plugins([plugin(DEFENSE)])
    load_plugins([plugin(DEFENSE.replace('"mine"', '"yours"'))])
    assert registry.find("defense", "mine") is None
    for _ in range(2):
        with pytest.raises(InputError, match=r"mine\.py: line 10: ZeroDivisionError"):
            load_plugins([plugin(DEFENSE + "1 / 0")])
    assert registry.find("defense", "mine") is registry.find("defense", "yours") is None
    load_plugins([plugin(DEFENSE)])
    assert registry.lookup("defense", "mine").plugin == "mine.py"


def test_a_notebook_cell_can_be_run_again():
    def version(source):
        exec(source, {"__name__": "__main__"})
        return registry.lookup("defense", "mine").version

    assert version(DEFENSE) == version("\n" + DEFENSE) != version(DEFENSE.replace("2 *", "3 *"))
    assert fl.aggregate("mine", ROWS).update.tolist() == [3, 3]


@pytest.fixture
def installed(plugin, tmp_path, monkeypatch):
    """A distribution whose entry point names the module `their_module`."""
    (tmp_path / "theirs-1.dist-info").mkdir()
    plugin("Name: theirs\nVersion: 1\n", "theirs-1.dist-info/METADATA")
    plugin("[fl.plugins]\ntheirs = their_module\n", "theirs-1.dist-info/entry_points.txt")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    plugins.load_installed.cache_clear()
    yield lambda source: plugin(source, "their_module.py")
    sys.modules.pop("their_module", None)
    plugins.load_installed.cache_clear()


def test_an_entry_point_is_found_and_can_be_reloaded(installed):
    installed(DEFENSE)
    assert registry.lookup("defense", "mine").plugin == "their_module.py"
    installed(DEFENSE.replace("2 *", "30 *"))
    importlib.reload(sys.modules["their_module"])
    assert fl.aggregate("mine", ROWS).update.tolist() == [30, 30]


def test_a_broken_entry_point_is_named(installed):
    installed("import absent_package")
    with pytest.raises(InputError, match="Installed plugin theirs.*line 1: ModuleNotFoundError"):
        registry.entries("defense")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DEFENSE.replace('"mine"', '"Fed-Avg"'), "already taken by a built-in defense"),
        (DEFENSE + DEFENSE.replace("Mine", "Other"), "already taken by plugin mine.py"),
        (DEFENSE.replace('name = "mine"', ""), "Mine needs a line such as"),
        (DEFENSE.replace('"mine"', '"a+b"'), "needs a name of letters"),
        (DEFENSE.replace("(fl.Defense)", ""), "takes a subclass"),
        ("import fl\n@fl.register_model\ndef net(shape, classes): ...", "needs a name"),
        ("def (", r"SyntaxError.*line 1"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_faults_name_the_plugin(plugin, source, message):
    with pytest.raises(InputError, match=rf"Plugin .*mine\.py: .*{message}"):
        load_plugins([plugin(source)])


def test_two_files_cannot_share_a_name(plugin):
    with pytest.raises(InputError, match="of plugin b.py is already taken by plugin a.py"):
        load_plugins([plugin(DEFENSE, "a.py"), plugin(DEFENSE, "b.py")])
    with pytest.raises(InputError, match="Cannot read the plugin absent.py"):
        load_plugins(["absent.py"])


@pytest.mark.parametrize(
    ("file", "old", "new", "settings"),
    [
        ("my_defense.py", "return updates", "return distances #", {"defense": "near_median"}),
        ("my_attack.py", "own.rows)", "own.rows[:, :3])", {"attack": "backwards"}),
        ("my_model.py", "32, classes", "32, 3", {"model": "narrow"}),
        ("my_dataset.py", ": y}", ": y[:9]}", {"dataset": "blobs"}),
        ("my_dataset.py", "return {", "return y, {", {"dataset": "blobs"}),
    ],
)
def test_an_output_of_the_wrong_shape_names_the_plugin(plugin, tiny, file, old, new, settings):
    path = plugin((EXAMPLES / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=r"plugin mine\.py"):
        fl.run(**tiny | settings, plugins=[path], attackers="count")


def test_the_example_defense_rejects_the_example_attack(tmp_path):
    study = read_study(shutil.copytree(EXAMPLES, tmp_path / "examples") / "mine.yaml")
    metrics = {
        cell.settings.defense.name: fl.run(**cell.settings.describe()).metrics
        for cell in study.cells
    }
    assert metrics["near_median"]["tpr"] > 0.9
    assert metrics["near_median"]["final_accuracy"] > 0.9
    assert metrics["fedavg"]["final_accuracy"] < 0.5
    assert metrics["fedavg"]["tpr"] is None


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("import fl", '"""About."""\n# A comment.\nimport fl', True),
        ('name = "mine"', "'''Doc.'''\n    name = 'mine'\n    '''Its name.'''", True),
        ("2 * updates.rows[0]", "(\n  2\n  * updates.rows[ 0 ]  # Twice.\n)", True),
        ("2 *", "2.0 *", False),
        ("[0]", "[None]", False),
        ("import fl", "import fl\nSCALE = 'a'", False),
    ],
)
def test_only_a_change_of_code_changes_the_version(plugin, old, new, same):
    def version(source):
        load_plugins([plugin(source)])
        return registry.lookup("defense", "mine").version

    assert (version(DEFENSE) == version(DEFENSE.replace(old, new))) == same
