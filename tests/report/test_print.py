"""Tables and figures as a paper needs them."""

import base64
import re
import shutil
import subprocess

import pytest

from fl.errors import InputError
from fl.report.figures import draw, fonts
from fl.report.formats import latex_text
from fl.report.spec import Figure
from fl.report.tables.names import VALUES, Names
from fl.settings import registry
from tests.report.conftest import Invented

GRID = {"attack": ["lie", "min_max"], "defense": ["multi_krum", "fedgram"], "seed": [0, 1]}


def outcome(s):
    return 0.51234 + 0.3 * (s["defense"] == "fedgram") + 0.1 * s["seed"]


def written(study, name):
    return (study.folder / name).read_text()


@pytest.mark.parametrize("role", registry.ROLES)
def test_every_usual_name_belongs_to_something(role):
    assert VALUES[role].keys() - {"worst case"} <= {entry.name for entry in registry.entries(role)}


@pytest.mark.parametrize(
    ("axis", "label", "alone"),
    [
        ("defense", "buckets+multi_krum(f=2)", "Buckets + Multi-Krum (f=2)"),
        ("defense", "nnm+mine", "NNM + Ours"),
        ("defense", "fedgram(drop=0.2)", "The short one"),
        ("beta", "0.2", "β = 0.2"),
        ("beta", "iid", "IID"),
        ("malicious", "0.07", "7% attackers"),
        ("label_column", "lie", "Label column = lie"),
        ("defense.drop", "0.2", "ρ = 0.2"),
    ],
)
def test_names(axis, label, alone):
    own = {"mine": "Ours", "fedgram(drop=0.2)": "The short one", "defense.drop": "ρ"}
    assert Names(own).alone(axis, label) == alone


def test_latex_has_names_decimals_and_a_label_while_csv_keeps_ids(invent):
    study = invent(
        outcome, {"decimals": 1, "worst": True}, grid=GRID, names={"fedgram": "Ours & Co"}
    )
    assert float(study.one(defense="fedgram", attack="lie")["mean"]) == pytest.approx(0.86234)
    tex = written(study, "tables/t.tex")
    assert r"Defense & LIE & MinMax & Worst case \\" in tex and r"\label{tab:mine:t}" in tex
    assert r"Multi-Krum & 56.2 $\pm$ 7.1 &" in tex and r"Ours \& Co & \textbf{86.2" in tex
    assert "(LIE)" in tex and "56.2 ± 7.1" in written(study, "tables/t.md")


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        ({}, "table"),
        ({"width": "page"}, "table*"),
        ({"columns": ["beta", "attack"]}, "table*"),
        ({"columns": ["beta", "attack"], "width": "column"}, "table"),
    ],
)
def test_parts_share_one_float_of_the_width_that_they_need(invent, table, kind):
    study = invent(outcome, table, grid=GRID | {"beta": [0.2, 1]})
    study.report()
    tex = written(study, "tables/t.tex")
    assert re.findall(r"\\begin{(table\*?)}", tex) == [kind]
    assert r"$\beta$ = 0.2" in tex and tex.count("standard deviation") == 1


def test_a_figure_has_the_width_of_a_column_and_its_caption_beside_it(invent):
    figures = {"one": {"kind": "bars", "title": "50% sure"}, "two": {}}
    study = invent(outcome, grid=GRID, figures=figures)
    (study.folder / "figures").mkdir()
    (study.folder / "figures/own.tex").write_text("mine")
    study.report(figures=True)
    for name, points, kind in (("one", 234, "figure"), ("two", 486, "figure*")):
        pdf = (study.folder / f"figures/{name}.pdf").read_bytes()
        assert re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1] == b"%d" % points
        assert rf"\begin{{{kind}}}" in written(study, f"figures/{name}.tex")
    assert r"\caption{50\% sure. Final accuracy" in written(study, "figures/one.tex")
    assert written(study, "figures/own.tex") == "mine"


def test_error_bars_stand_apart_on_a_log_axis_and_the_chosen_method_stands_out(invent):
    rows = invent(outcome, grid=GRID | {"attack": "lie", "malicious": [0.1, 0.2]}).rows
    figure = Figure(kind="lines", x="malicious", xscale="log", highlight="fedgram")
    canvas = draw(figure, rows)
    (panel,) = canvas.axes
    assert (panel.get_xlabel(), panel.get_xscale()) == ("Attackers (%)", "log")
    assert [text.get_text() for text in canvas.legends[0].texts] == ["Multi-Krum", "FedGraM"]
    other, ours = panel.lines
    assert list(other.get_xdata()) == list(ours.get_xdata()) == [10, 20]
    left, right = (bars.get_transform().transform((10, 50))[0] for bars in panel.collections)
    assert right - left > 2 and ours.get_linewidth() > 1.5 * other.get_linewidth()


def test_a_plugin_stands_out_unasked(invent, pytestconfig):
    settings = {"plugins": [str(pytestconfig.rootpath / "examples/my_defense.py")]}
    rows = invent(settings=settings, grid={"defense": ["median", "near_median"]}).rows
    other, ours = draw(Figure(), rows).axes[0].lines
    assert ours.get_linewidth() > 1.5 * other.get_linewidth()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"figures": {"f": {"kind": "lines", "xscale": "log"}}}, "values are above 0"),
        ({"figures": {"f": {"kind": "heatmap", "xscale": "log"}}}, "no meaning"),
        ({"figures": {"f": {"highlight": "fedgramm"}}}, "fedgram"),
        ({"tables": {"t": {"width": "wide"}}}, "column"),
        ({"names": ["Ours"]}, "names"),
    ],
)
def test_what_cannot_be_printed_is_refused_before_training(invent, content, message):
    with pytest.raises(InputError, match=message):
        invent(grid=GRID, **content)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_a_paper_of_two_columns_compiles(invent):
    tables = {"narrow": {"metric": "final_accuracy"}, "wide_one": {"worst": True}}
    study = invent(outcome, grid=GRID, tables=tables, figures={"a_b.c": {"kind": "bars"}, "d": {}})
    study.report(figures=True)
    assert len(list(study.folder.glob("*/*.tex"))) == 4
    assert_compiles(study, r"See \ref{tab:mine:wide_one} and \ref{fig:mine:a_b.c}.")


def test_a_wide_leaderboard_keeps_its_rows_whole_with_a_letter_for_each_attack(invent):
    def falls(s):
        return 0.1 if (s["attack"] == "lie") == (s["defense"] == "fedgram") else 0.9

    measures = {f"measure {number}": {} for number in range(6)}
    grid = GRID | {"attack": ["lie", "dynamic_label_flip"]}
    study = invent(falls, grid=grid, tables={"t": {"measures": measures}})
    study.report()
    tex = written(study, "tables/t.tex")
    rows = {line.split(" &")[0]: line for line in tex.splitlines()}
    assert tex.count(r"\toprule") == 1 and "(a) Dynamic label flip; (b) LIE." in tex
    assert rows["Multi-Krum"].count("(a)") == rows["FedGraM"].count("(b)") == 6


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_remarks_that_would_run_off_the_page_follow_the_table(invent):
    remarks = [f"Look at {first}{second}." for first in "abcde" for second in "abcde"]
    grid = {"lr": list(range(1, 37))}
    study = invent(lambda s: {"remarks": remarks}, {"rows": "lr"}, grid=grid)
    study.report()
    assert all(written(study, "tables/t.tex").count(remark) == 1 for remark in remarks)
    assert_compiles(study)


needs_pdflatex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and poppler",
)


def compiled(folder, body, preamble=""):
    """Compile a document in this folder, and return its text."""
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}{preamble}"
        rf"\begin{{document}}\listoffigures {body}\end{{document}}"
    )
    for _ in range(2):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
    command = ["pdftotext", "paper.pdf", "-"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@needs_pdflatex
def test_two_studies_with_a_figure_of_one_name_each_get_their_own(tmp_path):
    for name, defense in (("one_a", "krum"), ("two", "fedgram")):
        content = {"settings": {"defense": defense}, "figures": {"curves": {}}}
        study = Invented(tmp_path, content, lambda s: 0.5, name)
        study.report(figures=True)
        links = re.findall(r'download="(.*?)" href=".*?,(.*?)"', written(study, "report.html"))
        for file, data in links:
            (tmp_path / file).write_bytes(base64.b64decode(data))
    folders = r"\input{results/one_a/figures/curves}\input{results/two/figures/curves}"
    downloads = r"\input{one_a-figure-curves}\input{two-figure-curves}\input{two-table-accuracy}"
    for body, preamble, counts in (
        (folders, "", (1, 1)),
        (folders, r"\graphicspath{{results/one_a/}{results/two/}}", (1, 1)),
        (downloads, "", (1, 2)),
    ):
        text = compiled(tmp_path, body, preamble)
        assert (text.count("Krum"), text.count("FedGraM")) == counts


@needs_pdflatex
def test_symbols_print_and_other_scripts_name_the_engine_that_they_need(invent, capsys):
    title = "Δ ≤ −3, Ada’s ε² --flag"
    figures = {"f": {"title": title}}
    study = invent(table={"title": title}, grid=GRID, figures=figures)
    study.report(figures=True)
    assert capsys.readouterr().err == ""
    every = latex_text.escape(" ".join(latex_text._SPECIAL))
    text = compiled(study.folder, rf"\input{{tables/t}}\input{{figures/f}}{every}")
    assert len(re.findall(r"[Δ∆] ?≤ ?−3, Ada’s [εϵ] ?2 --flag", text)) == 3 and "[?]" not in text

    study = invent(table={"title": "Точность"}, grid=GRID, figures={"f": {"title": "Точность"}})
    study.report(figures=True)
    warnings = capsys.readouterr().err
    assert warnings.count("pdflatex prints [?] for Точнсть") == 2
    assert "xelatex" in warnings and "xelatex" in written(study, "tables/t.tex")
    assert "[?]" in compiled(study.folder, r"\input{tables/t}\input{figures/f}")


def test_a_character_that_no_font_has_is_reported(invent, capsys, monkeypatch):
    monkeypatch.setattr(fonts, "_family_with", lambda char: None)
    invent(grid=GRID, figures={"f": {}}, names={"fedgram": "平均"}).report(figures=True)
    assert "'f' of mine shows boxes for 均平" in capsys.readouterr().err


def test_a_defense_keeps_its_colour_and_its_name_throughout_a_study(invent, monkeypatch):
    canvases = []
    monkeypatch.setattr("fl.report.figures.find_fonts", lambda one: canvases.append(one) or set())

    def remarked(s):
        remarks = ["fedgram looks odd."] if s["defense"] == "fedgram" else []
        return "failed" if s["attack"] == "fang" else {"remarks": remarks}

    defenses = ["fedavg", "median", "fedgram"]
    figures = {
        "all": {},
        "some": {"filter": {"defense": defenses[1:]}, "kind": "lines"},
        "alone": {"filter": {"defense": "fedgram"}},
    }
    study = invent(
        remarked,
        {"versus": "fedgram", "test": {"against": "fedgram"}, "worst": True},
        grid={"defense": defenses, "attack": ["lie", "fang"]},
        figures=figures,
        names={"fedgram": "Ours"},
    )
    study.report(figures=True)
    legends = [canvas.legends[0] for canvas in canvases]
    (colour,) = {
        handle.get_color()
        for legend in legends
        for handle, text in zip(legend.legend_handles, legend.texts, strict=True)
        if text.get_text() == "Ours"
    }
    page = written(study, "report.html")
    style = re.search(r'class="(s\d+)"[^>]*><title>Ours', page)[1]
    assert f".{style} {{ stroke: {colour};" in page
    text = re.sub(r"<[^>]*>|\S*-s0-\S*", "", page)  # The ids of cells stay.
    for shown in (text, written(study, "tables/t.tex"), written(study, "figures/all.tex")):
        assert "Ours looks odd" in shown and "fedgram" not in shown.lower()


def test_a_bar_without_a_result_does_not_look_like_zero(invent):
    states = {"fedavg": "failed", "median": "missing", "krum": {"status": "diverged"}, "rfa": 0.0}
    rows = invent(lambda s: states[s["defense"]], grid={"defense": list(states)}).rows
    canvas = draw(Figure(kind="bars"), rows)
    words = [text.get_text() for text in canvas.axes[0].texts]
    assert words == ["1 failed", "1 missing", "1 diverged"]
    caption = " ".join(canvas.get_supxlabel().split())
    assert "Failed after round 1 (out of memory): FedAvg." in caption
    assert "Diverged in round 2" in caption


def assert_compiles(study, text=""):
    files = sorted(study.folder.glob("*/*.tex"))
    body = "".join(rf"\input{{{file.parent.name}/{file.name}}}" for file in files)
    (study.folder / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        rf"{text} {body}\end{{document}}"
    )
    for _ in range(2):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        done = subprocess.run(command, cwd=study.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
    assert not re.search("Overfull|undefined|too large", done.stdout)
