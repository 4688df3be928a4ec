"""Users' text stays text in each format."""

import csv
import io
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fl.report.formats import markdown
from fl.report.formats.spreadsheet import to_csv
from fl.report.spec import Table
from fl.report.tables.layout import lay_out
from fl.report.tables.subtables import subtables_of

BOTH = ["final_accuracy", "best_accuracy"]
HOSTILE = r"[1]*50% a_b & $x^2$ #{ \input{none} ~<b>| é β 中"


@given(st.text(alphabet="a_*`[]()<>|\\&#;~!: ", min_size=1))
def test_markdown_shows_any_label_as_written(label):
    source = f"| x |\n|---|\n| {markdown.escape(label)} |"
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    parts = [token for token in tokens if token.type == "inline"][-1].children
    assert {part.type for part in parts} <= {"text"}
    assert "".join(part.content for part in parts) == " ".join(label.split())


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("=1+1", "'=1+1"),
        ("-2+3", "'-2+3"),
        ("a\r=1+1", "a\r=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-0.5", "-0.5"),
        (-0.5, "-0.5"),
        ('a,"b"\nc', 'a,"b"\nc'),
    ],
)
def test_csv_holds_no_formula(value, written):
    assert list(csv.reader(io.StringIO(to_csv([{"k": value}], ["k"])))) == [["k"], [written]]


@pytest.mark.parametrize("characters", [1, 40, 70, 1000])
def test_blocks_of_a_wide_table_hold_each_column_once(invent, characters):
    rows = invent(grid={"attack": ["none", "lie", "fang", "mpaf"]}).rows
    whole = lay_out(subtables_of(Table(metric=BOTH), rows)[0])
    blocks = whole.blocks(characters)
    assert [head for block in blocks for head in block.headers] == whole.headers
    assert [box for block in blocks for box in block.body[0][1]] == whole.body[0][1]
    assert all(len(block.headers) % 2 == 0 for block in blocks), "final stays beside best"
    assert (len(blocks) == 1) == (characters >= 70)


def test_a_label_is_inert_in_the_summary_and_the_table(invent):
    study = invent(table={"rows": "label_column"}, settings={"label_column": "=cmd()"})
    assert study.one()["label_column"] == study.one(name="summary.csv")["label_column"] == "'=cmd()"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(invent, tmp_path):
    tables = {
        "t": {"title": HOSTILE, "rows": ["label_column", "defense"], "worst": True},
        "u": {"columns": "attack", "split": "label_column", "versus": "oracle", "published": True}
        | {"metric": BOTH},
        "v": {"title": HOSTILE, "filter": {"beta": 7}},
    }
    grid = {
        "label_column": ["label", HOSTILE],
        "attack": ["lie", "min_max"],
        "defense": ["fedavg", "trimmed_mean", "fedgram", "oracle"],
        "seed": [0, 1],
    }

    def outcome(s):
        return "missing" if s["attack"] == "lie" and s["seed"] else len(s["defense"]) / 20

    study = invent(outcome, settings={"dataset": "cifar10"}, grid=grid, tables=tables)
    study.report()
    body = "".join(path.read_text() for path in sorted(study.folder.glob("tables/*.tex")))
    assert "continued" in body
    assert body.isascii() and r"\textbackslash{}input\{none\}" in body and r"$\tau$" in body
    (tmp_path / "all.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        f"\n{body}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull \\hbox" not in done.stdout


@pytest.mark.parametrize(
    ("rows", "sizes"), [(12, [12]), (11, [6, 6]), (5, [3] * 4), (2, [2, 1] * 4)]
)
def test_a_long_table_is_cut_between_groups_of_rows(invent, rows, sizes):
    study = invent(grid={"lr": [1, 2, 3, 4], "beta": [1, 2, 3]})
    whole = lay_out(subtables_of(Table(rows=("lr", "beta")), study.rows)[0])
    pieces = whole.pieces(rows)
    assert [line for piece in pieces for line in piece.body] == whole.body
    assert [len(piece.body) for piece in pieces] == sizes
