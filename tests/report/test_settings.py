"""The settings of clients and server as axes, and the metrics and files that come with them."""

import numpy as np
import pytest

from fl.report.figures import draw
from fl.report.load.by_round import curve
from fl.report.spec import Figure

OPTIMIZERS = ["sgd", "yogi", "adam", {"name": "adam", "tau": 0.1}]
PRIVACY = [None, {"clip": 1, "noise": 0.5}, {"clip": 1, "noise": 2}]


def test_a_server_optimizer_reads_like_a_method(invent):
    study = invent(table={"rows": "server_optimizer"}, grid={"server_optimizer": OPTIMIZERS})
    labels = [record["server_optimizer"] for record in study.records()]
    assert labels == ["sgd", "yogi", "adam(tau=0.001)", "adam(tau=0.1)"]
    taus = [record["server_optimizer.tau"] for record in study.records("summary.csv")]
    assert taus == ["", "0.001", "0.001", "0.1"]


def test_variants_that_no_axis_names_are_never_averaged(invent):
    study = invent(table={}, grid={"server_optimizer": OPTIMIZERS, "dp": PRIVACY})
    assert len(study.records()) == 12
    assert "dp=off" in study.report() and "dp=gaussian(noise=2)" in study.report()


def test_parameters_are_filters_and_axes(invent):
    table = {"filter": {"server_optimizer": "Adam", "server_optimizer.tau": 0.1}}
    grid = {"server_optimizer": OPTIMIZERS, "dp": PRIVACY}
    study = invent(table=table | {"columns": "dp.noise"}, grid=grid)
    assert [record["dp.noise"] for record in study.records()] == ["0.5", "2", "–"]
    assert "also differ" not in study.report()


def test_a_setting_that_a_stored_study_lacks_has_its_default(invent):
    table = {"rows": "optimizer", "filter": {"server_optimizer": "sgd", "dp": None}}
    study = invent(table=table, grid={"seed": [0, 1]})
    for key in ("optimizer", "server_optimizer", "dp", "client_buffers"):
        del study.manifest["cells"][0]["settings"][key]
    assert (study.one()["optimizer"], study.one()["n"]) == ("sgd", "2")


def test_beta_has_no_meaning_under_shards_and_sorted(invent):
    grid = {"partition": ["dirichlet", "shards", "sorted"]}
    study = invent(table={"columns": "partition"}, grid=grid)
    assert "beta" not in study.report()
    assert invent(table={"filter": {"beta": 1}}, grid=grid).one()["n"] == "1"


def test_epsilon_is_unscaled_lower_is_better_and_its_assumption_is_stated(invent):
    def outcome(s):
        return {"epsilon": 5 / s["dp"]["noise"]} if s["dp"] else {}

    study = invent(
        outcome, {"rows": "dp", "compare": "dp", "metric": "epsilon"}, grid={"dp": PRIVACY}
    )
    text = study.report()
    assert all(
        shown in text
        for shown in (" n/a |", " 10.00 |", "**2.50**", "δ (1e-05)", "one honest client")
    )
    assert "Hardware" not in text and "()" not in text
    assert [r["epsilon"] for r in study.records("summary.csv")] == ["", "10.0", "2.5"]


@pytest.mark.parametrize(
    ("status", "accuracies", "late"),
    [
        ("done", [0.9, "", 0.1, "", 0.2, "", 0.3, 0.4, "", 0.5], 0.3),
        ("done", ["", 0.3, 0.5], 0.4),
        ("diverged", [0.9, 0.9, 0.5], 0.1),
    ],
)
def test_late_accuracy_is_the_mean_of_the_last_five_evaluations(invent, status, accuracies, late):
    study = invent(
        lambda s: {"status": status, "accuracies": accuracies},
        {"metric": "late_accuracy"},
        grid={"seed": 0},
    )
    assert float(study.one()["mean"]) == pytest.approx(late)
    assert float(study.one(name="summary.csv")["late_accuracy"]) == pytest.approx(late)


def test_a_dropout_is_not_drawn_as_a_rejection(invent):
    (row,) = invent(settings={"attack": "lie"}).rows
    arrays = row.folder.read_clients()
    sent = np.array([[True, True, False], [False, True, True]])
    np.savez(row.folder.clients, **arrays | {"sent": sent, "kept": arrays["kept"] & sent})
    canvas = draw(Figure(kind="verdicts"), [row])
    labels = [text.get_text() for text in canvas.legends[0].get_texts()]
    counts = [len(line.get_xdata()) for line in canvas.axes[0].lines[::2]]
    assert dict(zip(labels, counts, strict=True)) == {
        "honest, kept": 3,
        "attacker, rejected": 1,
        "dropped out": 2,
    }
    assert canvas.axes[1].get_title() == "scores"


def test_a_loss_that_is_not_finite_is_a_gap_and_not_the_mean_of_the_other_seeds(invent):
    rows = invent(grid={"seed": [0, 1]}).rows
    rows[0].folder.rounds.write_text("round,accuracy,loss\n1,0.1,2\n2,,\n3,0.1,nan\n4,0.5,1\n")
    rows[1].folder.rounds.write_text("round,accuracy,loss\n1,0.1,4\n2,,\n3,0.3,3\n4,0.5,2\n")
    np.testing.assert_allclose(curve(rows, "loss").mean, [3, np.nan, 1.5])
    np.testing.assert_allclose(curve(rows, "accuracy").mean, [10, 20, 50])
    assert "gap" in draw(Figure(metric="loss"), rows).get_supxlabel()
