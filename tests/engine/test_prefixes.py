"""A cell that goes on from another's rounds ends as an unbroken run does."""

import logging

import numpy as np
import pytest

from fl.engine.runner.cell import run_cell
from fl.engine.simulation import Simulation
from fl.store.folder import CellFolder
from fl.store.identity import Cell


@pytest.fixture
def train(tmp_path, tiny, monkeypatch):
    """Returns the rounds that were trained, and all that the cell has stored."""
    advance, trained = Simulation.advance, []
    monkeypatch.setattr(Simulation, "advance", lambda self: trained.append(1) or advance(self))

    def train(place="cells", **given):
        cell = Cell.of(tiny | {"rounds": 6, "eval_every": 2} | given)
        folder = CellFolder(tmp_path / place / cell.id)
        trained.clear()
        result = run_cell(cell, folder.path)
        stored = {key: result[key] for key in ("metrics", "weights_sha256", "remarks")}
        arrays = folder.read_clients() | (folder.read_records() if "record" in given else {})
        return len(trained), stored | arrays | {"rounds": folder.rounds.read_text()}

    return train


@pytest.mark.parametrize(
    "given",
    [
        {"attack": "adaptive", "defense": "gauntlet", "server_optimizer": "momentum"},
        {"attack": "trigger", "attack_stop": 2, "defense": "crfl", "record": ["classes"]},
        {"attack": "lie", "defense": "foolsgold", "model": "resnet8", "protocol": "authors"},
    ],
)
def test_more_rounds_go_on_from_a_shorter_cell(train, given):
    train(**given, rounds=3)
    (count, continued), (whole, unbroken) = train(**given), train("apart", **given)
    assert (count, whole) == (4, 6)
    np.testing.assert_equal(continued, unbroken)


@pytest.mark.parametrize(
    ("first", "second", "trained"),
    [
        ({"attack": "lie"}, {"attack": "mpaf"}, 3),
        ({"attack": "lie"}, {"attack": "none"}, 3),
        ({"attack": "lie"}, {"attack": "fang", "attack_start": 6}, 3),
        ({"attack": "trigger"}, {"attack": "neurotoxin"}, 3),
        ({"attack": "none", "rounds": 3}, {"attack": "label_flip"}, 4),
        ({"attack": "lie"}, {"attack": "fang", "attack_start": 3}, 6),
        ({"attack": "none"}, {"attack": "lie"}, 6),
        ({"attack": "lie"}, {"attack": "trigger"}, 6),
        ({"attack": "trigger"}, {"attack": "trigger", "attack.target": 3}, 6),
        ({"attack": "lie"}, {"attack": "fang", "lr": 0.01}, 6),
        ({"attack": "lie"}, {"attack": "fang", "defense.drop": 0.5}, 6),
        ({"attack": "lie"}, {"attack": "fang", "engine": "looped"}, 6),
    ],
)
def test_cells_share_the_rounds_before_their_attacks_if_those_are_equal(
    train, first, second, trained
):
    common = {"attack_start": 4, "defense": "fedgram"}
    train(**common | first)
    (count, shared), (_, alone) = train(**common | second), train("apart", **common | second)
    assert count == trained
    np.testing.assert_equal(shared, alone)


def test_a_damaged_stretch_is_passed_over_and_left_alone(train, tmp_path, caplog):
    train(rounds=3)
    (stretch,) = tmp_path.glob("cells/*/stretch-*.pt")
    stretch.write_bytes(stretch.read_bytes()[:500])
    with caplog.at_level(logging.WARNING, "fl"):
        assert train()[0] == 6
    assert "cannot be read" in caplog.text and stretch.stat().st_size == 500


def test_a_new_version_of_a_method_starts_afresh(train, tmp_path):
    plugin = tmp_path / "mine.py"
    text = "import fl\n@fl.register\nclass D(fl.Defense):\n name = 'stretched'\n"
    text += " def __call__(self, updates, server):\n  return updates.rows.mean(0) * "
    for factor, rounds, trained in (("1", 3, 3), ("1", 5, 3), ("2", 6, 6)):
        plugin.write_text(text + factor)
        assert train(defense="stretched", plugins=[str(plugin)], rounds=rounds)[0] == trained
