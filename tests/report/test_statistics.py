"""Intervals and tests, checked against SciPy."""

import numpy as np
import pytest
from scipy import stats

from fl.errors import InputError
from fl.report.tables.significance import holm

LEADS = {"fedavg": 0.0, "median": 0.05, "krum": -0.04, "rfa": 0.003}
GRID = {"defense": list(LEADS), "attack": ["lie", "fang"], "seed": [0, 1, 2, 3, 4]}
TEST = {"test": {"against": "fedavg"}}


def accuracy(defense, attack, seed, beta=1):
    """The seed matters much more than the defense, so only a paired test sees a lead."""
    noise = np.random.default_rng([ord(defense[0]), len(attack), seed, int(beta)]).normal(0, 0.005)
    return 0.3 + 0.1 * seed + LEADS[defense] + noise


def outcome(s):
    return accuracy(s["defense"], s["attack"], s["seed"], s["beta"])


def sample(record, seeds=range(5), **changes):
    record = record | changes
    beta = float(record.get("beta", 1))
    return np.array([accuracy(record["defense"], record["attack"], seed, beta) for seed in seeds])


def test_holm_on_a_worked_example():
    # In rising order: 4 * 0.005, 3 * 0.01, 2 * 0.03, and 0.04, which may not fall below 0.06.
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1] and holm([]) == []


def test_intervals_and_p_values_are_scipys_with_all_parts_as_one_family(invent):
    study = invent(outcome, TEST | {"versus": "fedavg"}, grid=GRID | {"beta": [1, 2]})
    records = study.records()
    for record in records:
        values = sample(record) - (sample(record, defense="fedavg") if record["versus"] else 0)
        interval = stats.ttest_1samp(values, 0).confidence_interval(0.95)
        assert (float(record["low"]), float(record["high"])) == pytest.approx(interval)
    tested = [record for record in records if record["p"]]
    assert len(tested) == 12 and not any(r["versus"] or r["defense"] == "fedavg" for r in tested)
    raw = np.array([stats.ttest_rel(sample(r), sample(r, defense="fedavg")).pvalue for r in tested])
    scaled = np.minimum(1, raw * (13 - stats.rankdata(raw)))
    assert [float(r["p"]) for r in tested] == pytest.approx([scaled[raw <= p].max() for p in raw])
    rows = {
        line.split()[1]: line
        for line in study.report().splitlines()
        if "p=" in line or "p<" in line
    }
    assert rows["median"].count("(better") == rows["krum"].count("(worse") == 2
    assert "better" not in rows["rfa"] and "worse" not in rows["rfa"]
    assert (
        "Holm's correction for the table's 12 tests" in (study.folder / "tables/t.tex").read_text()
    )


def test_only_the_seeds_that_both_have_are_paired(invent):
    def gaps(s):
        lacking = {("fedavg", 0), ("median", 4), *(("krum", seed) for seed in (2, 3, 4))}
        return "missing" if (s["defense"], s["seed"]) in lacking else outcome(s)

    grid = GRID | {"attack": ["lie"], "defense": ["fedavg", "median", "krum"]}
    study = invent(gaps, TEST, grid=grid)
    median = study.one(defense="median")
    pairs = sample(median, (1, 2, 3)), sample(median, (1, 2, 3), defense="fedavg")
    assert float(median["p"]) == pytest.approx(stats.ttest_rel(*pairs).pvalue)
    assert study.one(defense="krum")["p"] == "" and "3 pairs" in study.report()


def test_a_worst_case_is_tested_against_the_other_worst_case(invent):
    def weak(s):
        return outcome(s) - 0.2 * ((s["defense"] == "fedavg") == (s["attack"] == "lie"))

    table = TEST | {"measures": {"worst": {}}}
    study = invent(weak, tables={"t": table}, grid=GRID | {"defense": ["fedavg", "median"]})
    ours, theirs = (
        sample({"defense": d, "attack": a}) for d, a in (("median", "fang"), ("fedavg", "lie"))
    )
    expected = stats.ttest_rel(ours, theirs).pvalue
    assert float(study.one(defense="median")["p"]) == pytest.approx(expected)
    assert "picked on the same seeds" in study.report()


@pytest.mark.parametrize(("gap", "p"), [(0.0, 1.0), (0.01, stats.binomtest(3, 3).pvalue)])
def test_equal_gaps_do_not_give_certainty(invent, gap, p):
    grid = {"defense": ["fedavg", "median"], "seed": [0, 1, 2]}
    study = invent(lambda s: s["seed"] / 7 + gap * (s["defense"] == "median"), TEST, grid=grid)
    assert float(study.one(defense="median")["p"]) == p and "sign test" in study.report()


def test_less_is_better_for_a_backdoor_and_survivors_are_no_sample(invent):
    def backdoor(s):
        status = "diverged" if (s["defense"], s["seed"]) == ("rfa", 0) else "done"
        return {"attack_success": outcome(s), "status": status}

    table = TEST | {"metric": "attack_success"}
    study = invent(backdoor, table, grid=GRID | {"attack": ["trigger"]})
    assert "(better" in next(line for line in study.report().splitlines() if "| krum" in line)
    assert [study.one(defense="rfa")[name] for name in ("low", "high", "p")] == [""] * 3


def test_one_seed_gives_no_interval_and_no_test(invent):
    study = invent(outcome, TEST, grid=GRID | {"seed": [0]})
    assert {r["low"] + r["high"] + r["p"] for r in study.records()} == {""}
    assert "two seeds in common" in study.report()


@pytest.mark.parametrize("marks", [True, False])
def test_marks_can_be_switched_off_while_the_best_stays_bold(invent, marks):
    values = {"fedavg": (0.9, 0.9, 0.9), "median": (0.899, 0.901, 0.898), "krum": (0.95, 0.5, 0.8)}
    grid = {"defense": list(values), "seed": [0, 1, 2]}
    study = invent(lambda s: values[s["defense"]][s["seed"]], {"marks": marks}, grid=grid)
    text, tex = study.report(), (study.folder / "tables/t.tex").read_text()
    assert ["≈" in text, "?" in text, "approx" in tex, "?" in tex] == [marks] * 4
    assert "**90.00" in text and r"\textbf{90.00" in tex


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"test": "fedavg"}, "against: fedavg"),
        ({"test": {"agianst": "fedavg"}}, "against"),
        ({"test": {"against": "fedavgg"}}, "fedavg"),
        (TEST | {"filter": {"defense": ["krum", "rfa"]}}, "defense of this table"),
        (TEST | {"rows": "attack", "columns": []}, "needs 'defense'"),
        (TEST | {"split": "seed"}, "pairs the seeds"),
    ],
)
def test_a_test_that_cannot_be_made_is_refused_before_training(invent, table, message):
    with pytest.raises(InputError, match=message):
        invent(table=table, grid=GRID)
