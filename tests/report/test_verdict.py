"""A verdict in words says no more than its table."""

import pytest

from fl.report.html.verdict import verdict
from fl.report.spec import read_report
from fl.report.tables.names import Names
from fl.report.tables.subtables import subtables_of

DEFENSES = ["fedavg", "median", "krum"]


def said(study):
    table = read_report(study.manifest).tables["t"]
    subtables = subtables_of(table, study.rows, names=Names({}))
    return [" ".join(verdict(subtable, table)) for subtable in subtables]


def backdoored(s):
    """FedAvg is the most accurate, and its least accurate run has the weakest backdoor."""
    accuracy = {"fedavg": 0.95, "median": 0.9, "krum": 0.8}[s["defense"]]
    success = {("fedavg", "dba"): 1.0, ("median", "dba"): 0.3}.get(
        (s["defense"], s["attack"]), 0.01
    )
    return {
        "final_accuracy": accuracy - 0.01 * (s["attack"] == "trigger"),
        "attack_success": success,
    }


@pytest.mark.parametrize(
    "table",
    [
        {},
        {"rows": "attack", "columns": "defense"},
        {"metric": ["final_accuracy", "attack_success"], "worst": True},
        {
            "measures": {
                "one": {"filter": {"attack": "trigger"}},
                "all": {"metric": "attack_success"},
            }
        },
    ],
)
def test_a_defense_that_a_backdoor_owns_is_not_the_best(invent, table):
    grid = {"defense": DEFENSES, "attack": ["trigger", "dba"]}
    (text,) = said(invent(backdoored, tables={"t": table}, grid=grid))
    assert text.startswith("A backdoor beats 1 of 3 defenses. Of 2 ranked defenses, Median has")
    assert "89.00% under Trigger" in text and "worst backdoor against it: DBA, 30.0%" in text
    assert text.count("FedAvg") == 1 and "FedAvg (DBA, 100.0%)" in text


def test_low_backdoor_success_comes_with_the_accuracy(invent):
    grid = {"defense": DEFENSES, "attack": ["trigger", "dba"]}
    (text,) = said(invent(backdoored, {"metric": "attack_success"}, grid=grid))
    assert "Krum has the lowest worst-case attack success: 1.00%" in text and "is 79.0%" in text


@pytest.mark.parametrize(
    ("outcome", "lead"),
    [
        ({"attack_success": 0.5}, "No defense in this table holds."),
        ({"status": "diverged"}, "No defense in this table holds."),
        ("missing", "No defense is ranked."),
        (
            0.105,
            "Of 3 defenses, FedAvg shares the highest final accuracy: 10.50% under DBA. "
            "That is about chance.",
        ),
    ],
)
def test_nobody_is_praised_when_all_have_lost(invent, outcome, lead):
    (text,) = said(invent(lambda s: outcome, {}, grid={"defense": DEFENSES, "attack": ["dba"]}))
    assert text.startswith(lead)


@pytest.mark.parametrize("gap", ["failed", "stale", "not in the study"])
def test_a_defense_that_skipped_an_attack_is_not_ranked(invent, gap):
    def outcome(s):
        return {"fang": gap, "lie": 0.99}[s["attack"]] if s["defense"] == "krum" else 0.5

    cells = [{"defense": d, "attack": a} for d in ("median", "krum") for a in ("lie", "fang")]
    grids = {"main": {"cells": cells[:-1] if gap == "not in the study" else cells}}
    for table in ({}, {"measures": {"worst": {}}}):
        (text,) = said(invent(outcome, tables={"t": table}, grids=grids))
        assert text.startswith("Median is the only ranked") and "lack of results: Krum." in text


def test_a_leader_needs_its_backdoor_results_too(invent):
    def outcome(s):
        return "missing" if (s["defense"], s["attack"]) == ("fedavg", "dba") else backdoored(s)

    measures = {"a": {"filter": {"attack": "trigger"}}, "b": {"metric": "attack_success"}}
    grid = {"defense": DEFENSES, "attack": ["trigger", "dba"]}
    (text,) = said(invent(outcome, tables={"t": {"measures": measures}}, grid=grid))
    assert "Median has" in text and "lack of results: FedAvg." in text


def test_it_follows_the_tables_own_filter_metric_and_order(invent):
    def outcome(s):
        best = 0.9 if (s["defense"] == "krum") == (s["malicious"] == 0.2) else 0.6
        return {"best_accuracy": best, "final_accuracy": 0.5}

    grid = {"malicious": [0.1, 0.2], "attack": ["lie"], "defense": ["median", "krum"]}
    first, second = said(invent(outcome, {"metric": "best_accuracy"}, grid=grid))
    assert (
        "Median has the highest best accuracy: 90.00% under LIE." in first and "Krum has" in second
    )
    measures = {str(m): {"filter": {"malicious": m}, "metric": "best_accuracy"} for m in (0.1, 0.2)}
    table = {"measures": measures, "order": "0.2", "columns": "malicious"}
    (text,) = said(invent(outcome, tables={"t": table}, grid=grid))
    assert "Krum has the highest best accuracy in the column “0.2”: 90.00%" in text


def test_a_lead_within_the_noise_is_called_so_and_controls_do_not_compete(invent):
    values = {"fedavg": (0.2, 0.21, 0.2), "median": (0.9, 0.7, 0.8), "krum": (0.7, 0.85, 0.8)}
    values["oracle"] = (0.95, 0.95, 0.95)
    table = {"marks": False, "test": {"against": "krum"}}
    grid = {"defense": list(values), "attack": ["lie"], "seed": [0, 1, 2]}
    (text,) = said(invent(lambda s: values[s["defense"]][s["seed"]], table, grid=grid))
    assert text.startswith("Of 3 defenses, Median has") and "show that it beats: Krum." in text
    assert "Oracle 95.00%" in text and "0 better, 1 worse and 2 undecided" in text


def test_a_defense_to_which_the_metric_does_not_apply_lacks_nothing(invent):
    rates = {"fedavg": None, "median": None, "krum": 0.7}
    grid = {"defense": DEFENSES, "attack": ["lie"]}
    (text,) = said(invent(lambda s: {"tpr": rates[s["defense"]]}, {"metric": "tpr"}, grid=grid))
    assert text.endswith("The metric does not apply to: FedAvg, Median.") and "lack" not in text
