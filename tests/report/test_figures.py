import numpy as np
import pytest

from fl.report.figures import draw, render
from fl.report.load.by_round import curve
from fl.report.spec import KINDS, RECORDS, Figure

GRID = {"attack": ["lie", "fang", "mpaf"], "defense": ["fedavg", "fedgram"], "seed": [0, 1]}


def rising(settings):
    return 0.2 + 0.4 * (settings["defense"] == "fedgram") + 0.2 * settings["seed"]


def test_curves_average_seeds_and_give_other_axes_their_own_panels(invent):
    canvas = draw(Figure(), invent(rising, grid=GRID).rows)
    assert [panel.get_title() for panel in canvas.axes] == ["LIE", "Fang", "MPAF"]
    assert [line.get_ydata().tolist() for line in canvas.axes[0].lines] == [
        pytest.approx([15, 30]),
        pytest.approx([35, 70]),
    ]


def test_a_diverged_seed_stays_at_chance(invent):
    def outcome(s):
        return {"status": "diverged", "final_accuracy": 0.2} if s["seed"] else 0.8

    rows = invent(outcome, settings={"rounds": 2}, grid={"seed": [0, 1]}).rows
    rows[1].folder.rounds.write_text("round,accuracy,loss,validation_accuracy\n1,0.2,1,\n")
    assert curve(rows, "accuracy").mean.tolist() == pytest.approx([25, 45])
    assert "1 diverged" in draw(Figure(), rows).axes[0].get_title()


def test_each_panel_gets_the_reference_that_watches_its_backdoor(invent):
    backdoors = ["trigger", "dba"]
    grids = {"on": {"grid": {"attack": backdoors}}, "off": {"grid": {"watch": backdoors}}}
    rows = invent(lambda s: len(s["watch"]["name"]) / 10 if s["watch"] else 0.9, grids=grids).rows
    canvas = draw(Figure(grid="on", panels="backdoor", reference={"grid": "off"}), rows)
    ends = [[line.get_ydata()[-1] for line in panel.lines] for panel in canvas.axes]
    assert ends == [pytest.approx([90, 70]), pytest.approx([90, 30])]


def test_a_missing_cell_is_no_bar_of_height_zero(invent):
    rows = invent(lambda s: "missing" if s["attack"] == "fang" else rising(s), grid=GRID).rows
    (panel,) = draw(Figure(kind="bars"), rows).axes
    heights = [bar.get_height() for bar in panel.patches]
    np.testing.assert_allclose(heights, [30, np.nan, 30, 70, np.nan, 70])
    assert "4 missing" in panel.get_title()


def test_the_highest_score_has_rank_one(invent):
    (panel,) = draw(Figure(kind="ranks"), invent(settings={"attack": "lie"}).rows).axes
    assert panel.lines[0].get_xydata().tolist() == [[1, 1], [2, 1]]


def test_verdicts_draw_attackers_above_honest_clients(invent):
    who, _ = draw(Figure(kind="verdicts"), invent(settings={"attack": "lie"}).rows).axes
    honest, attackers = (set(line.get_ydata()) for line in who.lines[::2])
    assert (honest, attackers) == ({1, 2}, {3})


@pytest.mark.parametrize("kind", KINDS)
def test_a_study_with_no_results_still_gets_its_figures(invent, kind):
    grid = {"attack": "lie"} if kind in RECORDS else GRID
    canvas = draw(Figure(kind=kind), invent(lambda s: "missing", grid=grid).rows)
    assert "missing" in canvas.axes[0].get_title()


def test_equal_results_give_equal_bytes_and_labels_are_not_parsed(invent, monkeypatch):
    rows = invent(rising, grid=GRID).rows
    figure = Figure(kind="heatmap", title=r"$\nonsense{$ 中")
    first = render(figure, rows, ("png", "pdf"))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    assert render(figure, rows, ("png", "pdf")) == first
    assert first["png"].startswith(b"\x89PNG") and first["pdf"].startswith(b"%PDF")


def test_a_curve_is_never_drawn_from_some_of_its_finished_seeds(invent):
    rows = invent(rising, grid={"defense": ["fedavg", "fedgram"], "seed": [0, 1]}).rows
    rows[0].folder.rounds.unlink()
    canvas = draw(Figure(), rows)
    assert [line.get_ydata()[-1] for line in canvas.axes[0].lines] == [pytest.approx(70)]
    assert "rounds.csv is absent (1 of the cells)" in " ".join(canvas.get_supxlabel().split())
