import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from fl.report.tables.entries import TableEntry, ranks


def by(*keys, **values):
    """An outcome looked up by the settings' values, joined with `_`, and then by seed."""

    def outcome(settings):
        found = values["_".join(str(settings[key]) for key in keys)]
        return found[settings["seed"]] if isinstance(found, list) else found

    return outcome


def test_mean_spread_and_n(invent):
    study = invent(by("defense", fedavg=[0.2, 0.4, 0.9]), {}, grid={"seed": [0, 1, 2]})
    record = study.one()
    assert float(record["mean"]) == pytest.approx(0.5)
    assert float(record["sd"]) == pytest.approx(np.std([0.2, 0.4, 0.9], ddof=1))
    assert "50.00 ± 36.06" in study.report() and "n = 3 seeds" in study.report()


def test_unfinished_cells_are_marked_and_never_counted(invent):
    outcome = by(
        "defense", fedavg=[0.8, "missing"], median="failed", krum="stale", rfa=["stale", "failed"]
    )
    grid = {"defense": ["fedavg", "median", "krum", "rfa"], "seed": [0, 1]}
    study = invent(outcome, {}, grid=grid)
    lines = dict(re.findall(r"\| (\w+) +\| +(.*) \|", study.report()))
    assert lines["fedavg"] == "80.00 [1 missing]"
    assert (lines["median"], lines["krum"], lines["rfa"]) == (
        "failed",
        "stale",
        "1 failed, 1 stale",
    )
    stale = study.one(defense="krum")
    assert (stale["mean"], stale["n"], stale["stale"]) == ("", "0", "2")


def test_a_diverged_seed_stays_in_the_mean(invent):
    outcome = by("defense", fedavg=[0.9, {"status": "diverged", "final_accuracy": 0.1}])
    text = invent(outcome, {}, grid={"seed": [0, 1]}).report()
    assert "50.00 ± 56.57 [1 diverged]" in text


def test_mixed_precision_is_stated(invent):
    outcome = by("defense", fedavg=[{"precision": "bf16"}, {"precision": "fp32"}])
    text = invent(outcome, {}, grid={"seed": [0, 1]}).report()
    assert "[mixed precision]" in text and "bf16 and fp32" in text


def test_precision_as_an_axis_is_no_mixture(invent):
    grid = {"precision": ["fp32", "bf16"]}
    study = invent(lambda s: {"precision": s["precision"]}, {"rows": "precision"}, grid=grid)
    assert "ixed precision" not in study.report()


def test_ties_are_judged_by_paired_seeds_and_controls_do_not_compete(invent):
    outcome = by(
        "defense",
        fedgram=[0.50, 0.70, 0.90],
        median=[0.49, 0.69, 0.889],  # always a point behind, far inside the spread
        krum=[0.505, 0.69, 0.898],
        oracle=[0.95, 0.95, 0.95],
    )
    grid = {"defense": ["fedgram", "median", "krum", "oracle"], "seed": [0, 1, 2]}
    study = invent(outcome, {}, grid=grid)
    assert [record["rank"] for record in study.records()] == ["best", "", "tie", ""]
    assert study.report().count("**") == 2


def test_a_lucky_subset_of_seeds_does_not_win(invent):
    outcome = by("defense", fedgram=[0.9, 0.5], median=[0.8, "missing"])
    study = invent(outcome, {}, grid={"defense": ["fedgram", "median"], "seed": [0, 1]})
    assert study.one(rank="best")["defense"] == "fedgram"
    assert "80.00 (n=1) [1 missing]" in study.report()


@given(st.integers(0, 10**6), st.integers(2, 20), st.sampled_from([0, 0.02, 0.05]))
def test_ties_agree_with_scipy(seed, count, lead):
    one, other = np.random.default_rng(seed).normal([[0.5 + lead], [0.5]], 0.02, (2, count))
    rivals = [TableEntry({}, "final_accuracy", dict(enumerate(values))) for values in (one, other)]
    best, behind = sorted((one, other), key=np.mean, reverse=True)
    differs = ttest_rel(best, behind).pvalue < 0.05
    close = ttest_rel(best, behind + 0.02, alternative="less").pvalue < 0.05
    assert set(ranks(rivals)) == {"best", "" if differs else "tie" if close else "unclear"}


def test_too_few_seeds_to_say_is_no_tie(invent):
    outcome = by(
        "defense",
        fedgram=[0.968, 0.970, 0.972],
        bucketing=[0.36, 0.55, 0.74],
        median=[0.970, 0.966, 0.971],
    )
    grid = {"defense": ["fedgram", "bucketing", "median"], "seed": [0, 1, 2]}
    study = invent(outcome, {}, grid=grid)
    assert [record["rank"] for record in study.records()] == ["best", "unclear", "tie"]
    text = study.report()
    assert "55.00 ± 19.00 ? " in text and "96.90 ± 0.26 ≈ " in text and "?: too few seeds" in text


def test_less_is_better_for_attack_success(invent):
    outcome = by("defense", fedavg={"attack_success": 0.9}, xmam={"attack_success": 0.1})
    table = {"metric": "attack_success"}
    study = invent(outcome, table, grid={"attack": "trigger", "defense": ["fedavg", "xmam"]})
    assert study.one(rank="best")["defense"] == "xmam"


def test_an_axis_that_is_neither_row_nor_column_splits_the_table(invent):
    study = invent(lambda s: s["beta"] / 10, {}, grid={"beta": [5, 1], "lr": [0.1, 0.2]})
    assert re.findall("### (.*)", study.report()) == [
        f"beta={beta}, lr={lr}" for beta in (1, 5) for lr in (0.1, 0.2)
    ]
    assert [record["mean"] for record in study.records()] == ["0.1", "0.1", "0.5", "0.5"]


def test_seeds_with_other_settings_are_not_averaged(invent):
    grids = {"a": {"settings": {"seed": 0}}, "b": {"settings": {"seed": 1, "rounds": 7}}}
    assert [record["n"] for record in invent(table={}, grids=grids).records()] == ["1", "1"]


def test_a_setting_that_differs_between_entries_is_stated(invent):
    grids = {
        "a": {"settings": {"defense": "fedavg", "rounds": 5}},
        "b": {"settings": {"defense": "median", "rounds": 7}},
    }
    assert "also differ in rounds (5, 7)" in invent(table={}, grids=grids).report()


def test_variants_of_one_method_get_their_own_labels(invent):
    defenses = [
        "fedgram",
        {"name": "fedgram", "drop": 0.2},
        ["gram_filter", "median"],
        [{"name": "gram_filter", "drop": 0.1}, "median"],
        {"name": "krum", "f": 1},
    ]
    assert [r["defense"] for r in invent(table={}, grid={"defense": defenses}).records()] == [
        "fedgram(drop=0.3)",
        "fedgram(drop=0.2)",
        "gram_filter+median(gram_filter.drop=0.3)",
        "gram_filter+median(gram_filter.drop=0.1)",
        "krum",
    ]


def test_a_default_that_follows_the_column_keeps_one_row(invent):
    grid = {"preset": "xmam", "defense": "krum", "malicious": [0.1, 0.2]}
    study = invent(table={"columns": "malicious"}, grid=grid)
    assert {record["defense"] for record in study.records()} == {"krum"}
    assert "f of krum (3, 6)" in study.report()


def test_pretrainings_are_told_apart_but_their_seeds_are_averaged(invent):
    study = invent(table={}, grid={"init_from.rounds": [1, 2], "seed": [0, 1]})
    found = [(record["init_from"], record["n"]) for record in study.records()]
    assert found == [("pretraining 1", "2"), ("pretraining 2", "2")]


def test_filters_take_the_spellings_of_settings(invent):
    grid = {"attack": ["lie", "min_max"], "malicious": [0.1, 0.2]}
    study = invent(table={"filter": {"attack": "MinMax", "malicious": "20%"}}, grid=grid)
    assert study.one()["attack"] == "min_max"


def test_worst_case_and_distance_from_a_control(invent):
    outcome = by(
        "defense",
        "attack",
        median_none=[0.1, 0.1],
        median_lie=[0.6, 0.8],
        median_fang=[0.9, 0.3],
        oracle_none=[0.9, 0.9],
        oracle_lie=[0.9, 1.0],
        oracle_fang=[0.8, "missing"],
    )
    grid = {"defense": ["median", "oracle"], "attack": ["none", "lie", "fang"], "seed": [0, 1]}
    study = invent(outcome, {"worst": True, "versus": "oracle"}, grid=grid)
    worst = study.one(defense="median", attack="worst case", versus="")
    assert (float(worst["mean"]), worst["remark"]) == (pytest.approx(0.6), "fang")
    assert study.one(defense="oracle", attack="worst case")["missing"] == "1"
    assert float(study.one(attack="lie", versus="oracle")["mean"]) == pytest.approx(-0.25)
    partial = study.one(attack="fang", versus="oracle")
    assert (float(partial["mean"]), partial["n"]) == (pytest.approx(0.1), "1")
    assert study.one(attack="worst case", versus="oracle")["remark"] == "lie"


def test_tuning_by_validation_accuracy_ignores_the_test_set(invent):
    table = {"rows": "lr", "compare": "lr", "metric": "validation_accuracy"}
    study = invent(lambda s: s["lr"], table, settings={"validation": 0.1}, grid={"lr": [0.25, 0.5]})
    assert [(r["mean"], r["rank"]) for r in study.records()] == [("0.75", "best"), ("0.5", "")]
    assert study.one(name="summary.csv", lr="0.25")["validation_accuracy"] == "0.75"


def test_screening_overhead(invent):
    outcome = by("defense", fedavg={"defense_seconds": 0.002}, krum={"defense_seconds": 0.012})
    table = {"metric": "screening_ms", "columns": [], "versus": "fedavg"}
    study = invent(outcome, table, grid={"defense": ["fedavg", "krum"]})
    assert float(study.one(versus="fedavg")["mean"]) == pytest.approx(5)
    assert "Hardware: an abacus" in study.report()


def test_default_tables_show_the_final_accuracy_and_add_what_was_measured(invent):
    study = invent(
        lambda s: {"final_accuracy": 0.1, "best_accuracy": 0.9, "fpr": 0.3}, grid={"seed": 0}
    )
    assert "10.00" in study.report() and "90.00" not in study.report()
    names = {path.stem for path in (study.folder / "tables").iterdir()}
    assert names == {"accuracy", "detection"}
    assert re.search(r"n/a \| +30.00", study.report())


def test_a_result_older_than_a_metric_is_not_left_out_of_the_worst_case(invent):
    def outcome(s):
        return 0.2 if (s["defense"], s["attack"]) == ("krum", "fang") else {"macro_f1": 0.9}

    grid = {"defense": ["median", "krum"], "attack": ["lie", "fang"]}
    study = invent(outcome, {"metric": "macro_f1", "worst": True}, grid=grid)
    assert study.one(defense="median", attack="worst case")["mean"] == "0.9"
    assert study.one(defense="krum", attack="worst case")["mean"] == ""
    text = study.report()
    assert text.count("n/a") == 2 and "1 of the cells were trained before this metric" in text
