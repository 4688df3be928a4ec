"""Studies in which each defense meets an attack of its own, as an audit writes them."""

import html

import pytest

from fl.errors import InputError

CHOSEN = {"median": "fang", "krum": {"name": "lie", "strength": 4}, "oracle": "sign_flip"}


def outcome(s):
    breaks_at = {"median": 0.3, "krum": 0.1, "oracle": 1}[s["defense"]]
    return 0.5 if s["attack"] != "none" and s["malicious"] >= breaks_at else 0.9


@pytest.fixture
def study(invent):
    def make(outcome=outcome, more=()):
        worst = [{"defense": d, "attack": a} for d, a in CHOSEN.items()] + list(more)
        grids = {
            "clean": {"grid": {"defense": list(CHOSEN), "seed": [0, 1]}},
            "worst": {"grid": {"malicious": [0.1, 0.2, 0.3], "seed": [0, 1]}, "cells": worst},
        }
        table = {"grid": list(grids), "columns": "malicious", "versus": "oracle", "breaks": 0.1}
        return invent(outcome, table, searched=["worst"], grids=grids)

    return make


def test_each_defense_gets_one_row_and_the_shares_between_which_it_breaks(study):
    made = study()
    assert len(made.manifest["cells"]) == 3 * 2 + 3 * 3 * 2
    means = [float(row["mean"]) for row in made.records(defense="median", malicious="0.3")]
    assert means == pytest.approx([0.5, -0.4])
    assert "Breaks between 20% and 30% attackers: median." in made.report()
    assert "Breaks between 0% and 10% attackers: krum." in made.report()


def test_the_page_names_the_attack_that_was_chosen(study):
    made = study()
    made.report(figures=True)
    page = (made.folder / "report.html").read_text()
    assert "50.00% under Fang, the worst attack that a search found (30% attackers)" in page


def test_the_page_says_who_met_a_backdoor_and_how_it_fared(invent):
    def outcome(s):
        if s["defense"] == "rfa":
            return "failed"
        if s["attack"] == "scaling":
            return {"final_accuracy": 0.9, "attack_success": 0.6 + s["seed"] / 5}
        return 0.5

    chosen = {"median": "fang", "krum": "scaling", "rfa": "scaling"}
    worst = [{"defense": d, "attack": a} for d, a in chosen.items()]
    grids = {"worst": {"grid": {"seed": [0, 1]}, "cells": worst}}
    made = invent(outcome, searched=["worst"], grids=grids)
    made.report(figures=True)
    page = html.unescape((made.folder / "report.html").read_text())
    assert "Median is the only ranked defense here. Final accuracy: 50.00% under Fang" in page
    assert "No backdoor was measured against it." in page
    assert "or more: Krum (Scaling, 70.0%). Not ranked, for lack of results: RFA." in page


def test_a_missing_cell_leaves_the_breaking_point_unknown(study):
    made = study(lambda s: "failed" if (s["attack"], s["seed"]) == ("fang", 1) else outcome(s))
    assert "Breaks where is unknown, for lack of results: median." in made.report()


def test_two_attacks_in_one_place_are_refused(study):
    with pytest.raises(InputError, match="one attack for each defense"):
        study(more=[{"defense": "median", "attack": "mpaf"}]).report()
