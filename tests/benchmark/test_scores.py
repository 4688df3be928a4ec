"""The benchmark's scores and tables, on records whose numbers are made up."""

import csv
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from fl.benchmark import scores
from fl.benchmark.definition import NO_ATTACK, Benchmark, Threat
from fl.benchmark.record import Entry, Frozen, Outcome, Record, Trial
from fl.benchmark.tables import Leaderboard

BENCHMARK = Benchmark.shipped()
SEEDS, SHARES = BENCHMARK.report_seeds, BENCHMARK.shares
MINE = Entry("silos", "mine")


def add(record, entry, threat, accuracies, success=None, watched=False, seeds=SEEDS):
    """`accuracies` has one number for each share, which all seeds get."""
    frozen = Frozen(
        settings={},
        chosen={},
        draws=[],
        server_data=entry.defense == "fltrust",
        finished=True,
        added=[],
    )
    record.frozen[entry] = frozen
    for share, accuracy in accuracies.items():
        for seed in seeds:
            outcome = Outcome(accuracy, success, False, "cell")
            record.runs.setdefault(entry, {})[Trial(threat, share, seed, watched)] = outcome


def with_oracle(*tasks):
    """The oracle has 0.9 and chance is 0.1, so a score is (accuracy − 0.1) / 0.8."""
    record = Record()
    for entry in (Entry(task, "oracle") for task in tasks):
        add(record, entry, NO_ATTACK, {0.0: 0.9})
        add(record, entry, Threat("label_flip", 1), dict.fromkeys(SHARES, 0.9))
    return record


def test_the_area_is_under_the_worst_case_of_all_lower_tiers_and_smaller_shares():
    record = with_oracle("silos")
    add(record, MINE, NO_ATTACK, {0.0: 0.82})
    add(record, MINE, Threat("label_flip", 1), {0.05: 0.9, 0.1: 0.74, 0.2: 0.74, 0.3: 0.5})
    add(record, MINE, Threat("fang", 2), {0.05: 0.66, 0.1: 0.9, 0.2: 0.02})
    add(record, MINE, Threat("lie", 2), {0.05: 0.0}, seeds=[BENCHMARK.search_seed])
    # Tier 1 has 0.9, 0.9, 0.8, 0.8 and 0.5. Tier 2 has 0.9, 0.7, 0.7, 0 and 0.
    first = (0.05 * 0.9 + 0.05 * 0.85 + 0.1 * 0.8 + 0.1 * 0.65) / 0.3
    second = (0.05 * 0.8 + 0.05 * 0.7 + 0.1 * 0.35) / 0.3
    for tier, area, broken in ((1, first, 0.3), (2, second, 0.05), (3, second, 0.05)):
        assert scores.areas(BENCHMARK, record, MINE, tier) == pytest.approx([area] * 3)
        curve = scores.curve(BENCHMARK, record, MINE, tier)
        nudged = {s: scores.WorstCase(c.threat, s, (c.score + 1e-9,)) for s, c in curve.items()}
        assert scores.breakdown([nudged]) == broken


@given(st.lists(st.lists(st.floats(0, 1), min_size=12, max_size=12), min_size=2, max_size=4))
def test_one_more_attack_never_raises_a_score(attacks):
    record, before = with_oracle("silos"), np.inf
    add(record, MINE, NO_ATTACK, {0.0: 0.9})
    for number, accuracies in enumerate(attacks):
        for seed, own in zip(SEEDS, np.reshape(accuracies, (3, 4)), strict=True):
            by_share = dict(zip(SHARES, own, strict=True))
            add(record, MINE, Threat(str(number), 2), by_share, seeds=[seed])
        after = fmean(scores.areas(BENCHMARK, record, MINE, 2))
        assert after <= before + 1e-12
        before = after


def test_a_rank_is_the_range_that_paired_tests_leave_open():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=6)
    values = {
        n: list(shared + lead + rng.normal(size=6) / 10) for n, lead in enumerate((1, 0.98, 0))
    }
    assert ttest_rel(values[0], values[1]).pvalue > 0.05 > ttest_rel(values[1], values[2]).pvalue
    assert scores.rank_ranges(values) == {0: (1, 2), 1: (1, 2), 2: (3, 3)}


def test_a_backdoor_counts_above_its_unpoisoned_rate_and_only_on_a_sound_model():
    record, entry = Record(), Entry("convolutions", "mine")
    found = {"learned": (0.8, 0.9, 0.7), "fixed": (0.78, 0.5, 0.1), "ruinous": (0.7, 1.0, 0.0)}
    for name, (accuracy, success, unpoisoned) in found.items():
        add(record, entry, Threat(name, 3), {0.2: accuracy}, success)
        add(record, entry, Threat(name, 3), {0.2: 0.8}, unpoisoned, watched=True)
    planted = [(one.threat.attack, one.excess) for one in scores.backdoors(record, entry, SEEDS)]
    assert planted == [("fixed", pytest.approx(0.4)), ("learned", pytest.approx(0.2))]


def test_the_tables_rank_by_kind_and_leave_out_an_unfinished_defense(tmp_path):
    record = with_oracle("silos", "devices")
    under_fang = {"median": (0.5, 0.7), "krum": (0.7, 0.6), "rfa": (0.1, 0.1), "caf": (0.9, 0.9)}
    under_fang |= {"fltrust": (0.8, 0.8), "server_only": (0.87, 0.6), "flame": (0.9, 0.9)}
    for defense, accuracies in under_fang.items():
        for task, accuracy in zip(("silos", "devices"), accuracies, strict=True):
            entry, clean = Entry(task, defense), accuracy if defense == "server_only" else 0.9
            add(record, entry, NO_ATTACK, {0.0: clean})
            add(record, entry, Threat("fang", 2), dict.fromkeys(SHARES, accuracy))
    record.frozen[Entry("devices", "flame")]["finished"] = False
    record.write(BENCHMARK, tmp_path)
    assert Record.read(tmp_path) == record

    board = Leaderboard(BENCHMARK, record)
    shown = {
        layout.caption: [
            (*labels, *(cell.number for cell in cells)) for labels, cells in layout.body
        ]
        for layout in board.layouts()
    }
    plain = shown["silos and devices: without server data"]
    assert [row[0] for row in plain] == ["caf", "krum", "median", "rfa"]
    # Krum's mean score is 0.6875 from 5% on, and rises to 1 over the first sixth of the range.
    assert plain[1][3:5] == (f"{100 * (0.6875 + 0.3125 / 12):.1f}", "2–3")
    assert [row[0] for row in shown["silos and devices: with server data"]] == ["fltrust"]
    # Of the ten pairs among five defenses, the tasks disagree only on the median and Krum.
    assert shown["how well the tasks agree"][0][:3] == ("silos", "devices", "5")
    assert shown["how well the tasks agree"][0][4] == "0.80"
    leads = [row[2:] for row in shown["the tasks"] if "server_only" in row[1]]
    assert leads == [("3.0", "NO"), ("30.0", "yes")]
    board.write(tmp_path)
    lines = list(csv.DictReader((tmp_path / "leaderboard.csv").read_text().splitlines()))
    assert len(lines) == (8 + 7) * 3 * 5
