"""Remarks stand under everything that shows their cell."""

import html
import json
import re

import pytest

from fl.report.figures import draw
from fl.report.formats.latex import escape
from fl.report.load.summary import summary_frame
from fl.report.spec import KINDS, Figure
from fl.report.tables.remark_lines import RemarkedCell, summarize_remarks
from fl.settings import registry
from fl.settings.reference import listing

GRID = {"attack": ["lie", "fang"], "defense": ["fedavg", "median"], "seed": [0, 1]}
LOOK = "=The column <b>*id*</b> & $x_1$ looks like an id."


def note_of(canvas):
    return " ".join(canvas.get_supxlabel().split())


def on_median(settings):
    return {"remarks": [LOOK] if settings["defense"] == "median" else []}


def test_a_remark_is_in_every_file_as_text(invent):
    study = invent(on_median, {}, grid=GRID)
    printed = study.report(figures=True)
    line = f"† Remark on Median: {LOOK}"
    assert printed.count("Remark on") == 1 and r"\<b\>\*id\*\</b\> \& \$x_1\$" in printed
    assert printed.count("† |") == 2
    assert escape(line) in (study.folder / "tables/t.tex").read_text()
    page = (study.folder / "report.html").read_text()
    assert html.unescape(page).count(line) == 2 and "<b>*id*" not in page
    assert [r["remarks"] for r in study.records()] == ["", "", f"'{LOOK}", f"'{LOOK}"]
    assert {r["remarks"] for r in study.records("summary.csv", defense="median")} == {f"'{LOOK}"}
    frame = summary_frame(study.results, study.manifest)
    assert frame["remarks"].tolist() == [LOOK if d == "median" else "" for d in frame["defense"]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_remark_is_under_every_kind_of_figure(invent, kind):
    rows = invent(on_median, grid={"defense": ["fedavg", "median"]}).rows
    assert f"Remark on Median: {LOOK}" in note_of(draw(Figure(kind=kind), rows))


def test_a_control_or_reference_brings_its_remarks(invent):
    study = invent(on_median, {"versus": "median"}, grid=GRID)
    assert LOOK in study.one(versus="median", attack="lie")["remarks"]
    figure = Figure(filter={"defense": "fedavg"}, reference={"filter": {"defense": "median"}})
    assert LOOK in note_of(draw(figure, study.rows))
    assert LOOK not in note_of(draw(Figure(filter={"defense": "fedavg"}), study.rows))


def test_a_clean_study_shows_none(invent):
    study = invent(table={}, grid=GRID)
    assert "†" not in study.report(figures=True) + (study.folder / "report.html").read_text()
    assert {record["remarks"] for record in study.records("summary.csv")} == {""}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"attack_start": 100, "rounds": 2}, "Nobody attacked"),
        ({"malicious": 0.0001}, "rounds to no attacker"),
    ],
)
def test_a_result_stored_without_remarks_gets_those_of_its_settings(invent, settings, words):
    study = invent(table={}, settings={"attack": "lie"} | settings)
    file = study.rows[0].folder.result
    stored = json.loads(file.read_text()) | {"format": 1, "non_finite": 0}
    stored["environment"]["device"] = "cpu"
    assert "remarks" not in stored
    file.write_text(json.dumps(stored))
    assert words in study.report() and words in note_of(draw(Figure(), study.rows))


@pytest.mark.parametrize(
    ("concerns", "where"),
    [
        (lambda s: True, "all cells"),
        (lambda s: s["attack"] == "fang", "fang"),
        (lambda s: s["seed"] == 1, "seed=1"),
        (
            lambda s: (s["attack"] == "lie") == (s["defense"] == "median"),
            "median, lie; fedavg, fang",
        ),
    ],
)
def test_a_line_says_which_cells_it_concerns(invent, concerns, where):
    text = invent(lambda s: {"remarks": ["Look."] if concerns(s) else []}, {}, grid=GRID).report()
    (line,) = [line for line in text.splitlines() if "Look." in line]
    named = line.removeprefix("- † Remark on ").removesuffix(": Look.")
    assert sorted(named.split("; ")) == sorted(where.split("; "))


def test_a_long_list_is_shortened_and_loses_no_kind():
    cells = [
        RemarkedCell({"seed": str(i)}, [f"Filled {i + 1},000 gaps, {i}.5%."]) for i in range(50)
    ]
    cells += [RemarkedCell({"seed": "50"}, ["The model ends in a Softmax.\x1b"])]
    many, rare = summarize_remarks(cells)
    assert "on any seed but 50: Filled 1,000" in many and "49 more like it" in many
    (some,) = summarize_remarks([*cells[:20], *(cell._replace(remarks=()) for cell in cells[20:])])
    assert "seed=5 or 14 more:" in some
    assert rare == "† Remark on seed=50: The model ends in a Softmax. "


def test_a_figure_in_a_paper_has_its_remarks_in_the_float(invent):
    study = invent(on_median, grid=GRID, figures={"f": {"kind": "bars"}})
    study.report(figures=True)
    assert escape(f"† Remark on Median: {LOOK}") in (study.folder / "figures/f.tex").read_text()


def test_an_unverified_method_is_marked_in_tables_and_lists(invent, monkeypatch):
    study = invent(lambda _: {}, {}, grid=GRID | {"defense": ["fedavg", "clip+median"]})
    for role, name in (("defense", "median"), ("attack", "lie")):
        monkeypatch.setattr(registry.lookup(role, name).value, "unverified", "It did nothing.")
        assert "Unverified: It did nothing." in listing(name)
        assert re.search(rf"\n  {name} +\[unverified\]", listing(role))
    printed = study.report()
    assert "Remark on clip+median: median is unverified. It did nothing." in printed
    assert "Remark on lie: lie is unverified." in printed
    assert sum("unverified" in record["remarks"] for record in study.records()) == 3
