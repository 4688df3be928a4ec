"""A study that brings published figures of its own."""

from pathlib import Path

import pandas as pd
import pytest

from fl.errors import InputError
from fl.report.figures import draw
from fl.report.spec import Figure, read_report

BUCKETING = Path(__file__).parents[2] / "config" / "published" / "bucketing.csv"
TABLE = {"published": True}
GRID = {"defense": ["fedavg", "median", ["buckets", "krum"]]}
OURS = {"fedavg": 0.9, "median": 0.5, "chain": 0.6}
HEADER = "defense,metric,percent\n"


@pytest.fixture
def beside(invent, tmp_path):
    def make(text, table=TABLE, grid=GRID, **content):
        (tmp_path / "paper.csv").write_bytes(text.encode())
        return invent(
            lambda s: OURS[s["defense"]], table, grid=grid, published="paper.csv", **content
        )

    return make


def test_ours_theirs_the_difference_and_the_agreement(beside):
    study = beside(
        "defense,metric,percent,sd,note,source\n"
        "fedavg,final_accuracy,92,0.3,,Table <2>\n"
        "median,final_accuracy,64,,read *off* a plot,Table <2>\n"
        "buckets+krum,final_accuracy,53,4,,Table <2>\n"
    )
    paper = [(float(r["mean"]), r["sd"]) for r in study.records(source="paper")]
    assert paper == [(0.92, "0.003"), (0.64, ""), (0.53, "0.04")]
    gaps = [float(record["mean"]) for record in study.records(source="difference")]
    assert gaps == pytest.approx([-0.02, -0.14, 0.07])
    assert float(study.one(source="agreement")["mean"]) == pytest.approx((2 - 1) / 3)
    assert float(study.one(source="mean_absolute_difference")["mean"]) == pytest.approx(0.23 / 3)
    text = study.report()
    assert "92.00 ± 0.30" in text and "is 7.67 points" in text and "FedGraM" not in text
    assert r"paper.csv (Table \<2\>)" in text and r"on median: read \*off\* a plot." in text


def test_a_file_as_a_spreadsheet_saves_it(beside):
    study = beside(
        "\ufeffDefense , Malicious,augment,dp,Metric,Percent,,\r\n"
        "Buckets + Krum,10%,FALSE,null,Final accuracy, 53.0% ,,\r\n"
        ",,,,,,,\r\n\r\n"
    )
    assert study.one(source="paper")["defense"] == "buckets+krum"


FIGURES = (
    "defense,malicious,metric,percent,sd,source\nmedian,0.1,final_accuracy,64.25%,1.5,Müller\n"
)


@pytest.mark.parametrize(
    "content",
    [
        FIGURES.replace(",", "\t").encode("utf-16"),
        FIGURES.replace(",", ";").replace(".", ",").encode("cp1252"),
        ("Table 2,,,,,\n,,,,,\n" + FIGURES).encode(),
    ],
)
def test_figures_as_excel_exports_them(invent, tmp_path, content):
    (tmp_path / "paper.csv").write_bytes(content)
    study = invent(lambda s: OURS[s["defense"]], TABLE, grid=GRID, published="paper.csv")
    figure = study.one(source="paper")
    assert (float(figure["mean"]), float(figure["sd"])) == (0.6425, 0.015)
    assert "(Müller)" in study.report()


def test_a_workbook_is_read_unless_its_percent_are_stored_as_fractions(invent, tmp_path):
    def study(percent):
        row = {"defense": "median", "metric": "final_accuracy", "percent": percent}
        pd.DataFrame([row]).to_excel(tmp_path / "paper.xlsx", index=False)
        return invent(lambda s: OURS[s["defense"]], TABLE, grid=GRID, published="paper.xlsx")

    assert float(study(64.25).one(source="paper")["mean"]) == 0.6425
    with pytest.raises(InputError, match="Excel stores a cell that shows 92.7% as 0.927"):
        study(0.6425)


def test_the_most_specific_row_wins_and_an_empty_field_fits_any_value(beside):
    text = "defense,beta,metric,percent\nmedian,,final_accuracy,10\nmedian,0.5,final_accuracy,20\n"
    study = beside(text, TABLE | {"columns": "beta"}, {"defense": "median", "beta": [0.5, 2]})
    assert [record["mean"] for record in study.records(source="paper")] == ["0.2", "0.1"]


def test_a_cell_with_another_setting_is_not_compared_and_the_row_is_named(beside, capsys):
    study = beside("defense,rounds,metric,percent\nmedian,600,final_accuracy,64\n")
    assert "rows of paper.csv fit no cell: 2." in capsys.readouterr().err
    assert not study.records(source="paper") and "rounds is 2000, not 600" in study.report()


def test_fractions_are_pointed_out(beside):
    assert "not fractions" in beside(HEADER + "median,final_accuracy,0.64\n").report()


def test_a_curve_draws_them_too(beside):
    study = beside(HEADER + "median,late_accuracy,64\n")
    canvas = draw(Figure(published=True), study.rows, read_report(study.manifest).published)
    assert list(canvas.axes[0].lines[-1].get_ydata()) == [64, 64]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no figures"),
        ("rounds;metric;percent\n2.000;tpr;64\n", "Line 2, column 'rounds'.*thousands separator"),
        ("rounds,metric,percent\n2 000,tpr,64\n", "Line 2, column 'rounds'.*thousands separator"),
        ("Table 2\n\n" + HEADER + "\nmedain,tpr,64\n", "Row 5: .* Did you mean 'median'"),
        ("percent,metric,percent\n1,tpr,64\n", "'percent' must come once"),
        ("median,final_accuracy,64\nfedavg,final_accuracy,92\n", "no column 'metric'"),
        ("defence,metric,percent\nmedian,final_accuracy,64\n", "Did you mean 'defense'"),
        ("seed,metric,percent\n0,final_accuracy,64\n", "mean over seeds"),
        ("Metric,metric,percent\na,b,64\n", "'metric' twice"),
        (HEADER + "medain,final_accuracy,64\n", "Row 2: .* Did you mean 'median'"),
        (HEADER + "median,acuracy,64\n", "Row 2: Unknown metric"),
        (HEADER + "median,epsilon,4\n", "Unknown metric in percent"),
        (HEADER + "median,final_accuracy,\n", "'percent' is empty"),
        (HEADER + "median,final_accuracy,64,3\n", "Line 2 has 4 fields, the header 3"),
        (HEADER + "median,final_accuracy,64 ± 3\n", "column 'sd'"),
        (HEADER + "median,final_accuracy,nan\n", "from 0 to 100"),
        (HEADER + "median,final_accuracy,8614\n", "from 0 to 100"),
        (HEADER + "median,tpr,64\nMedian,tpr,65\n", "Rows 2 and 3 have the same"),
        ("defense,beta,metric,percent\nmedian,,tpr,1\n,1,tpr,2\n", "Rows 2 and 3 .* both fit"),
    ],
)
def test_a_bad_file_is_refused_when_the_study_is_planned(beside, text, message):
    with pytest.raises(InputError, match=f"paper.csv.*{message}"):
        beside(text)


def test_fedgram_s_table_numbers_have_no_meaning_beside_other_figures(beside):
    with pytest.raises(InputError, match="Write 'published: true'"):
        beside(HEADER + "median,tpr,64\n", {"published": 12})


def test_the_bucketing_paper_s_ten_figures_find_their_cells(invent):
    rules = ["fedavg", {"name": "krum", "f": 5}, "median", "rfa", "centered_clipping"]
    settings = {"dataset": "mnist", "clients": 25, "malicious": 0.2, "partition": "sorted"}
    study = invent(
        table={"metric": "late_accuracy", "published": True},
        settings=settings | {"rounds": 600, "attack": "mimic"},
        grid={"defense": rules + [["buckets", rule] for rule in rules]},
        published=str(BUCKETING),
    )
    assert len(study.records(source="paper")) == 10
    assert float(study.one(source="paper", defense="buckets+krum")["mean"]) == pytest.approx(0.5315)
