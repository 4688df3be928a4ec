"""`fl inspect`, `server.record`, and how an error in a plugin is shown."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fl
from fl.report.figures import draw
from fl.report.load.rows import Row, flatten
from fl.report.spec import Figure
from fl.store.folder import CellFolder

SMALL = ("model=mlp", "clients=8", "per_round=8", "malicious=0.25", "rounds=3", "local_steps=1")


@pytest.fixture(scope="module", autouse=True)
def recorder(plugins_apart):
    @fl.register
    class Telling(fl.Defense):
        name = "telling_its_values"
        ids: bool = True

        def __call__(self, updates, server):
            norms = updates.rows.norm(dim=1)
            server.record("norm", norms)
            if self.ids and server.round == 2:
                server.record("id", updates.clients.tolist())
            return updates.scored(norms).mean()


def clients_of(result):
    return CellFolder(result.path).read_clients()


def test_inspect_shows_a_cell_with_default_settings(command):
    command("run", *SMALL, "attack=mpaf", "defense=multi_krum", "client_dropout=0.2")
    (folder,) = map(CellFolder, Path("results/cells").iterdir())
    rows = pd.read_csv(io.StringIO(command("inspect", "mpaf-multi", "--csv")))
    rounds = folder.read_rounds().set_index("round")

    def count(role, verdict):
        chosen = rows["role"].isin(role) & (rows["verdict"] == verdict)
        return chosen.groupby(rows["round"]).sum().tolist()

    assert count(["attacker"], "rejected") == rounds.attackers_rejected.tolist()
    assert count(["honest"], "rejected") == rounds.benign_rejected.tolist()
    assert count(["honest", "attacker"], "dropped out") == rounds.dropped_out.tolist()
    assert rounds.attackers_rejected.any() and rounds.dropped_out.any()
    assert rows.groupby("round").weight.sum().tolist() == pytest.approx([1, 1, 1])

    caught = rows.query("round == 3 and role == 'attacker' and verdict == 'rejected'").client
    summary = command("inspect", folder.path).split("\n\n")[1].splitlines()
    assert ",".join(map(str, caught)) in summary[-1].split()
    _, header, *lines = filter(None, command("inspect", folder.path, "--client", 5).splitlines())
    assert header.split() == list(rows) and [line.split()[1] for line in lines] == ["5"] * 3
    assert "no round 9" in command("inspect", folder.path, "--round", 9)
    assert "no part of an id" in command("inspect", "nothing")
    folder.clients.unlink()
    assert "came without its clients.npz" in command("inspect", folder.path.name)


def test_recorded_values_reach_their_clients_inspect_and_the_figure(command, tiny):
    chain = [{"name": "gram_filter", "drop": 0.25}, "telling_its_values"]
    cell = tiny | {"rounds": 3, "defense": chain, "client_dropout": 0.2, "out": "cell"}

    def stop(row):
        if row["round"] == 2:
            raise OSError

    with pytest.raises(OSError):
        fl.run(**cell, on_round=stop)
    arrays = clients_of(result := fl.run(**cell))
    ids, kept = arrays["recorded.id"], arrays["kept"]
    assert np.isnan(ids[[0, 2]]).all() and not kept[1].all()
    np.testing.assert_array_equal(ids[1], np.where(kept[1], arrays["client"][1], np.nan))
    assert (np.isfinite(arrays["recorded.norm"]) == kept).all()

    rows = pd.read_csv(io.StringIO(command("inspect", "cell", "--csv"))).dropna(subset="id")
    assert rows["id"].tolist() == rows["client"].tolist() and len(rows) == kept[1].sum()
    flat, folder = flatten(result.settings), CellFolder(result.path)
    row = Row("cell", ("main",), flat, flat, "done", folder.read_result(), folder)
    panel = next(a for a in draw(Figure(kind="verdicts"), [row]).axes if a.get_ylabel() == "id")
    assert sorted(y for line in panel.lines for y in line.get_ydata()) == rows["client"].tolist()


@pytest.mark.parametrize(
    "more",
    [
        {"attack": "adaptive"},  # It queries the defense with other rows.
        {"secure_groups": 2},
        {"defense": ["buckets", {"name": "telling_its_values", "ids": False}]},
    ],
    ids=["queries", "groups", "buckets"],
)
def test_a_record_equals_the_scores_of_the_same_values(tiny, tmp_path, more):
    defense = {"name": "telling_its_values", "ids": False}
    arrays = clients_of(fl.run(**tiny | {"defense": defense} | more, out=tmp_path))
    assert np.isfinite(arrays["score"]).all()
    np.testing.assert_array_equal(arrays["recorded.norm"], arrays["score"])


def test_a_row_that_mixes_neighbours_keeps_its_own_client(tiny, tmp_path):
    arrays = clients_of(fl.run(**tiny, defense="nnm+telling_its_values", out=tmp_path))
    np.testing.assert_array_equal(arrays["recorded.id"][1], arrays["client"][1])


@pytest.mark.parametrize(
    ("name", "values", "error"),
    [("short", [1, 2], "each of the 3 rows"), ("a/b", [1, 2, 3], "letters, digits")],
)
def test_a_wrong_record_is_refused_also_where_nothing_keeps_it(name, values, error):
    @fl.register
    class Wrong(fl.Defense):
        name = "recording_wrongly"

        def __call__(self, updates, server):
            server.record(name, values)

    with pytest.raises(fl.InputError, match=error):
        fl.aggregate("recording_wrongly", torch.ones(3, 2))


BROKEN = """import fl

@fl.register
class Broken(fl.Defense):
    name = "broken_at_line_8"

    def __call__(self, updates, server):
        return updates.keep_lowest(updates.rows, 2)
"""


def test_an_error_shows_the_users_frames_first_and_the_log_keeps_all(command):
    Path("broken.py").write_text(BROKEN)
    said = command("run", *SMALL, "plugins=broken.py", "defense=broken_at_line_8", "--out", "cell")
    assert said.count('File "') == 1 and 'broken.py", line 8' in said
    assert "RuntimeError: The size" in said and "updates.py" in said.splitlines()[-1]
    log = Path("cell/log.txt").read_text()
    assert log.index('broken.py", line 8') < log.index("simulation.py")
    assert "(broken.py, line 8, in __call__)" in command("inspect", "cell")
