"""The committed leaderboard, and what the README quotes from it."""

import re

import pytest

from fl.benchmark.definition import Benchmark
from fl.benchmark.tables import Leaderboard
from fl.files import SHIPPED

FOLDER = Benchmark.shipped().folder(SHIPPED / "results")


@pytest.fixture(scope="module")
def board():
    return Leaderboard.read(FOLDER)


def test_the_committed_table_is_what_the_record_gives(board, tmp_path):
    board.write(tmp_path)
    assert (tmp_path / "leaderboard.md").read_bytes() == (FOLDER / "leaderboard.md").read_bytes()


def test_every_declared_defense_has_faced_every_added_attack(board):
    benchmark = Benchmark.shipped()
    assert board.benchmark.added == benchmark.added
    for task in benchmark.used_as("ranked", "held_out", "backdoors"):
        assert set(board.record.finished(task)) == {*benchmark.controls, *benchmark.rivals}


def test_the_readme_quotes_the_leaderboard(board):
    ranked, held_out = (
        {one.defense: one for one in board.standings(tasks)} for tasks in board.parts()[:2]
    )
    readme = (SHIPPED / "README.md").read_text(encoding="utf-8")
    rows = re.findall(
        r"^\| `?([\w+]+)[^|]*\| (\d+)(?:–(\d+))? \| (\d+) \| (\d+) \| (\d+) \|$", readme, re.M
    )
    assert {"FedGraM", "XMAM", "gauntlet"} <= {row[0] for row in rows}
    for name, best, worst, *quoted in rows:
        own = ranked[name.lower()]
        assert (int(best), int(worst or best)) == own.ranks[2]
        scores = own.scores[2], own.scores[3], held_out[name.lower()].scores[2]
        assert list(map(int, quoted)) == [round(100 * score) for score in scores]
