import csv
import re
from pathlib import Path

import pytest
import yaml

from fl.report.figures import draw
from fl.report.spec import Figure

PAPER = {"dataset": "cifar10", "attack": "lie", "defense": "fedgram"}
TABLE = {"metric": "best_accuracy", "published": True}
FILE = Path(__file__).parents[2] / "config" / "published" / "fedgram.csv"


def test_the_file_is_whole():
    assert len(FILE.read_text().splitlines()) == 1 + 1437


@pytest.mark.parametrize(("epochs", "reproduces"), [("honest", True), ("auto", False)])
def test_the_papers_backdoors_train_as_long_as_honest_clients(invent, epochs, reproduces):
    settings = PAPER | {"attack": {"name": "scaling", "epochs": epochs}}
    study = invent(table=TABLE | {"metric": "attack_success"}, settings=settings)
    assert ("no reproduction" not in study.report()) == reproduces


def test_ours_theirs_and_the_difference(invent):
    study = invent(lambda s: 0.7, TABLE, settings=PAPER | {"eval_every": 20})
    assert float(study.one(source="paper")["mean"]) == pytest.approx(0.7247)
    assert float(study.one(source="difference")["mean"]) == pytest.approx(-0.0247)
    assert "Evaluated every 20 rounds" in study.report()


@pytest.mark.parametrize(
    "change",
    [
        {"rounds": 100},
        {"lr": 0.05},
        {"validation": 0.1},
        {"partition": "iid"},
        {"coverage": 0.5},
        {"attack.z": 1.5},
        {"defense.drop": 0.25},
        {"preset": "xmam", "beta": 1, "malicious": 0.1},
    ],
    ids=str,
)
def test_another_setting_is_no_reproduction(invent, change):
    study = invent(table=TABLE, settings=PAPER | change)
    assert study.one()["source"] == "ours"
    assert "no reproduction" in study.report() and "72.47" not in study.report()


def test_each_drop_and_each_setting_finds_its_own_figure(invent):
    silo = {"clients": 50, "model": "resnet18", "rounds": 1000, "defense": "fedavg", "beta": 10}
    grids = {"a": {"settings": {"defense.drop": 0.2}}, "b": {"settings": silo}}
    study = invent(table=TABLE, settings=PAPER, grids=grids)
    theirs = [float(record["mean"]) for record in study.records(source="paper")]
    assert theirs == pytest.approx([0.7167, 0.8042])


@pytest.mark.parametrize(("published", "percent"), [(True, 38.69), (12, 39.68)])
def test_tables_that_disagree(invent, published, percent):
    settings = PAPER | {"attack": "fang", "defense": "fedavg"}
    study = invent(table=TABLE | {"published": published}, settings=settings)
    assert float(study.one(source="paper")["mean"]) == pytest.approx(percent / 100)
    assert "same run, other figure" in study.report()


def test_rank_agreement(invent):
    # The paper has fedgram > fedavg > trimmed_mean. Two of our three pairs agree.
    ours = {"fedgram": 0.7, "fedavg": 0.5, "trimmed_mean": 0.6}
    study = invent(
        lambda s: ours[s["defense"]], TABLE, settings=PAPER, grid={"defense": list(ours)}
    )
    assert float(study.one(source="agreement")["mean"]) == pytest.approx((2 - 1) / 3)


def test_the_fedgram_study_meets_every_figure_of_the_paper(tmp_path):
    from fl.report.build import write_study
    from fl.studies.manifest import manifest_of
    from fl.studies.study import read_study

    write_study(
        tmp_path, manifest_of(read_study(FILE.parents[1] / "studies/fedgram.yaml")), figures=False
    )
    with FILE.open() as file:
        figures = [row for row in csv.DictReader(file) if "implausible" not in row["note"]]
    for number in range(1, 14):
        with (tmp_path / f"fedgram/tables/table{number:02}.csv").open() as file:
            shown = [float(r["mean"]) * 100 for r in csv.DictReader(file) if r["source"] == "paper"]
        printed = [float(row["percent"]) for row in figures if row["table"] == str(number)]
        assert sorted(shown) == pytest.approx(sorted(printed)), number


def test_a_protocol_is_judged_by_settings_and_not_by_its_label(invent):
    """The first release stored `authors` cells that lack the authors' handling of buffers."""
    older = {"client_buffers": "global", "update_vector": "parameters"}
    study = invent(table=TABLE, settings=PAPER | {"protocol": "authors"} | older)
    for key in older:
        del study.manifest["cells"][0]["settings"][key]
    assert "its setting, standard protocol" in study.report() and "labelled" in study.report()


def test_half_of_a_protocol_is_no_reproduction(invent):
    study = invent(table=TABLE, settings=PAPER | {"client_buffers": "own"})
    assert "no reproduction" in study.report() and not study.records(source="paper")


def test_known_differences_are_stated_for_the_entries_shown(invent):
    grid = {"attack": ["lie", "min_sum"], "defense": ["fedavg", "crfl", "rfa"]}
    tables = {
        "t": TABLE,
        "u": TABLE | {"filter": {"attack": "lie", "defense": "fedavg"}},
    }
    study = invent(settings={"dataset": "cifar10"}, grid=grid, tables=tables)
    study.report()
    whole, plain = ((study.folder / f"tables/{name}.md").read_text() for name in "tu")
    assert re.findall(r"Not expected to agree \((.*?)\)", whole) == ["min_sum", "crfl, rfa"]
    assert "Not expected" not in plain


def test_min_sum_is_expected_to_agree_where_all_clients_take_part(invent):
    silo = {"clients": 50, "model": "resnet18", "rounds": 1000, "attack": "min_sum"}
    study = invent(table=TABLE, settings=PAPER | silo)
    assert study.records(source="paper") and "Not expected" not in study.report()


def test_both_readings_stand_beside_the_figure_and_only_the_default_counts(invent):
    readings = [{"name": "rlr", "theta": theta} for theta in (6, 1, 3)]
    study = invent(
        lambda s: 0.7 if s["parameters"].get("theta") == 1 else 0.3,
        TABLE,
        settings=PAPER,
        grid={"defense": ["fedgram", *readings]},
    )
    differences = study.records(source="difference")
    assert [r["remark"] for r in differences] == ["", "default reading", "reading: theta=1"]
    assert "defense.theta is 3, not 6" in study.report()
    counted = [abs(float(record["mean"])) for record in differences[:2]]
    assert float(study.one(source="mean_absolute_difference")["mean"]) == pytest.approx(
        sum(counted) / 2
    )


def test_every_note_is_about_some_figure():
    notes = yaml.safe_load(FILE.with_name("fedgram-notes.yaml").read_bytes())
    with FILE.open() as file:
        figures = [
            row | {"protocol": p} for row in csv.DictReader(file) for p in ("standard", "authors")
        ]
    for note in (*notes["readings"], *notes["differences"]):
        for key, wanted in note["when"].items():
            names = wanted if isinstance(wanted, list) else [wanted]
            assert set(names) <= {figure[key] for figure in figures}, note


def test_a_curve_draws_the_figure_of_each_series_that_has_the_setting(invent):
    grid = {"defense": ["fedgram", "median", {"name": "trimmed_mean", "f": 2}]}
    (panel,) = draw(Figure(published=True), invent(settings=PAPER, grid=grid).rows).axes
    assert [list(line.get_ydata()) for line in panel.lines[3:]] == [[72.47, 72.47]]
    assert [text.get_text() for text in panel.texts] == ["paper: 72.47"]
    assert "defense.f is 2, not 15" in " ".join(panel.figure.get_supxlabel().split())


def test_the_uniformity_attack_counts_on_embeddings_of_unit_length(invent):
    settings = PAPER | {"attack": "uniformity", "beta": 10}
    study = invent(
        table=TABLE | {"published": 2},
        settings=settings,
        grid={"attack.unit_length": [True, False]},
    )
    remarks = [record["remark"] for record in study.records(source="difference")]
    assert remarks == ["default reading", "reading: unit_length=False"]
