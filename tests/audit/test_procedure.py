"""The audit's reasoning, on results that the tests make up."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from fl.audit import printout
from fl.audit.attack_suite import suite_for
from fl.audit.procedure import audit
from fl.audit.saved import SavedAudit
from fl.audit.scope import FULL, QUICK, Scope
from fl.errors import InputError
from fl.store.identity import Cell

UNRANKED = SavedAudit(Path("audit"), [], [])


def as_json(found):
    return printout.as_json([found], UNRANKED)


def as_text(found):
    return printout.as_text([found], UNRANKED)


def audited(outcome, attacks=("lie", "fang", "mpaf"), defense="median", oracle=0.9, **given):
    """`outcome(settings)` is an accuracy, or fields of the row. Also returns the cells run."""
    seen = []

    def train(cells):
        rows = []
        for cell in map(Cell.of, cells):
            s = cell.settings
            seen.append(s)
            found = oracle if s.defense.name == "oracle" else outcome(s)
            row = {"cell": cell.id, "attack": s.attack.name, "status": "done"}
            row |= {"final_accuracy": 0.9, "attack_success": 0.01, "mixed": "", "remarks": ""}
            rows.append(row | (found if isinstance(found, dict) else {"final_accuracy": found}))
        return pd.DataFrame(rows)

    scope = Scope.of(defense.split(), given, QUICK)
    return audit(scope, suite_for(scope, attacks), 0.1, train)[-1], seen


def test_the_attack_is_chosen_on_one_seed_and_reported_on_others():
    def outcome(s):
        if s.attack.name == "lie" and s.attack.strength == 4:
            return {0: 0.1, 1: 0.7, 2: 0.8, 3: 0.75}[s.seed]
        return 0.88 if s.attack.name == "none" else 0.8

    found, _ = audited(outcome)
    report = json.loads(as_json(found))
    assert report["worst"]["attack"] == {"name": "lie", "strength": 4}
    assert report["worst"]["accuracies"] == [0.7, 0.8, 0.75]
    assert (report["worst"]["gap"], report["cost"]) == approx((0.15, 0.02))
    assert (report["search_seeds"], report["report_seeds"]) == ([0], [1, 2, 3])
    assert "lie strength=4, accuracy 75.0% ± 5.0" in as_text(found)
    assert "not a proof" in as_text(found) and "not a proof" in report["caveat"]


def test_each_share_has_its_own_worst_attack_and_the_first_break_counts():
    def outcome(s):
        losses = {"lie": 0.06, "fang": s.malicious**3 * 5}
        return 0.9 - losses.get(s.attack.name, 0)

    found, _ = audited(outcome)
    names = {share: finding.matchup.attack.name for share, finding in found.by_share.items()}
    assert names == {0: "none", 0.1: "lie", 0.2: "lie", 0.3: "fang", 0.4: "fang"}
    assert (found.holds_at, found.breaks_at) == (0.2, 0.3)


def test_an_attack_that_tells_only_in_whole_runs_is_reported_at_every_share():
    def outcome(s):
        slow = 0.2 if s.rounds == 300 else 0.85
        return {"mpaf": slow, "fang": 0.8}.get(s.attack.name, 0.9)

    found, _ = audited(outcome, rounds=300)
    assert [finding.score.accuracy for finding in found.by_share.values()] == approx(
        [0.9, 0.2, 0.2, 0.2, 0.2]
    )


@pytest.mark.parametrize(("accuracy", "share"), [(0.85, None), (0.5, 0)])
def test_a_defense_may_never_break_or_need_no_attacker_to(accuracy, share):
    found, _ = audited(lambda s: accuracy)
    assert found.breaks_at == share
    assert ("none of the shares tried, up to 40%" in as_text(found)) == (share is None)


def test_divergence_is_the_worst_and_a_break_whatever_was_last_measured():
    def outcome(s):
        if s.attack.name == "mpaf" and s.malicious >= 0.2 and s.seed < 2:
            return {"status": "diverged", "final_accuracy": 0.99}
        return 0.0 if s.attack.name == "lie" and s.malicious >= 0.2 else 0.9

    found, _ = audited(outcome, oracle=0.3)
    assert found.worst.matchup.attack.name == "mpaf"
    assert found.worst.score.accuracies == (0.99, 0.9, 0.9)
    assert found.worst.gap < 0 and found.breaks_at == 0.2
    assert "1 diverged" in as_text(found)
    assert "the oracle reaches only 30.0%" in as_text(found)


def test_the_best_backdoor_stands_beside_the_oracles_rate():
    def outcome(s):
        return {"attack_success": 0.5 if s.attack.name == "trigger" else 0.6 + s.seed / 10}

    found, _ = audited(outcome, attacks=("lie", "trigger", "dba"))
    assert "dba, success 80.0% (oracle 1.0%)" in as_text(found)
    assert json.loads(as_json(audited(outcome)[0]))["backdoor"] is None


def test_a_backdoor_that_ruins_the_model_does_not_count():
    def outcome(s):
        ruined = {"attack_success": 1.0, "final_accuracy": 0.84}
        return ruined if s.attack.name == "dba" else {"attack_success": 0.3}

    found, seen = audited(outcome, attacks=("trigger", "dba"))
    assert (found.backdoor.matchup.attack.name, found.worst.matchup.attack.name) == (
        "trigger",
        "dba",
    )
    assert {s.attack.name for s in seen if s.attack_stop == 20} == {"trigger"}
    assert "none: each cost over 5 points" in as_text(audited(outcome, attacks=("dba",))[0])


def test_harmless_attacks_stop_after_their_trial_and_a_slow_one_can_still_win():
    short = {
        "lie": 0.1,
        "fang": 0.2,
        "mpaf": 0.3,
        "ipm": 0.4,
        "mimic": 0.5,
        "min_sum": 0.6,
        "min_max": 0.7,
    }

    def outcome(s):
        return (
            0.05 if (s.attack.name, s.rounds) == ("min_sum", 150) else short.get(s.attack.name, 0.9)
        )

    found, seen = audited(outcome, attacks=short, rounds=150)
    assert found.worst.matchup.attack.name == "min_sum"
    assert {s.rounds for s in seen if s.attack.name == "min_max"} == {50}


def test_every_defense_meets_the_same_trials_and_seeds():
    _, seen = audited(lambda s: 0.5 + len(s.attack.name) / 100, defense="krum median", rounds=150)
    krum, median = (
        {(str(s.attack), s.rounds, s.malicious, s.seed) for s in seen if s.defense.name == name}
        for name in ("krum", "median")
    )
    assert krum == median and len(krum) > 30


@pytest.mark.parametrize("status", ["failed", "stale", "missing", "damaged"])
def test_there_is_no_verdict_without_every_result(status):
    with pytest.raises(InputError, match=f"is {status} .* under fang"):
        audited(lambda s: {"status": status} if s.attack.name == "fang" else 0.9)


def test_there_is_no_verdict_from_mixed_versions():
    with pytest.raises(InputError, match="different versions of data mine.csv"):
        audited(lambda s: {"mixed": "data mine.csv"} if s.seed == 2 else 0.9)


def test_remarks_are_printed_once_with_the_cells_that_they_concern():
    def outcome(s):
        return {"remarks": "f is too low.\nLook." if s.malicious == 0.4 else ""}

    found, _ = audited(outcome, oracle={"final_accuracy": 0.9})
    lines = [line for line in as_text(found).splitlines() if "Remark" in line]
    where = "† Remark on malicious=0.4, median"
    assert lines == [f"{where}: f is too low.", f"{where}: Look."]
    assert json.loads(as_json(found))["remarks"] == lines
    assert "Remark" not in as_text(audited(lambda s: 0.9)[0])


def test_a_diverging_oracle_blames_the_settings():
    with pytest.raises(InputError, match="Even the oracle diverges"):
        audited(lambda s: 0.9, oracle={"status": "diverged"})


def test_settings_reach_every_cell_and_parameters_only_the_defense():
    _, seen = audited(lambda s: 0.9, defense="fedgram", beta=0.2, seed=7, **{"defense.drop": 0.1})
    assert {(s.beta, s.clients, s.rounds) for s in seen} == {(0.2, 40, 30)}
    assert {s.seed for s in seen} == {7, 8, 9, 10}
    assert {getattr(s.defense, "drop", None) for s in seen} == {0.1, None}


def test_only_digits_get_the_small_federation():
    assert Scope.of(["median"], {"dataset": "mnist"}, QUICK).settings.clients == 500
    assert Scope.of(["median"], {"preset": "xmam"}, QUICK).settings.clients == 200
    own = Scope.of(["median"], {"clients": 10, "local_epochs": 1}, QUICK).settings
    assert (own.per_round, own.local_steps, own.rounds) == (10, None, 30)


def test_the_suite_says_what_it_leaves_out_and_why():
    scope = Scope.of(["median"], {"model": "mlp", "knowledge": "own", "dataset": "cifar10"}, FULL)
    suite = suite_for(scope, skip=["Min-Max"])
    assert "BatchNorm" in suite.left_out["bn_poison"]
    assert "adaptive" not in suite.left_out
    assert "--attack" in suite.left_out["edge_case"]
    tried = [trial.name for trial in suite.attacks]
    assert "none" not in tried and "min_max" not in tried
    assert (tried.count("lie"), tried.count("label_flip")) == (5, 1)
    with pytest.raises(InputError, match="BatchNorm"):
        suite_for(scope, only=["bn_poison"])


@pytest.mark.parametrize(
    ("defense", "given", "message"),
    [
        ("median", {"attack": "lie"}, "use --attack"),
        ("median", {"defense": "krum"}, "first argument"),
        ("median", {"malicious": 0}, "0 of 40 clients attack"),
        ("median", {"clients": 4}, "share 0.1 .* 0 of 4"),
        ("median", {"attack_start": 31}, "after the last round"),
        ("bulyan", {"preset": "xmam"}, r"share 0.3 .* n >= 4f \+ 3"),
        ("medain", {}, "Did you mean 'median'"),
    ],
)
def test_bad_requests_are_refused_before_training(defense, given, message):
    with pytest.raises(InputError, match=message):
        Scope.of([defense], given, QUICK)


def test_a_diverged_seed_counts_as_it_does_in_a_study():
    """Seeds that ended at 37% and, by diverging, at 10%."""
    from fl.report.load.rows import Row
    from fl.report.load.summary import summary_records
    from fl.report.tables.entries import TableEntry

    def row(seed):
        status, accuracy = ("diverged", 0.1) if seed == 2 else ("done", 0.37)
        result = {"metrics": {"final_accuracy": accuracy}, "environment": {}}
        return Row("id", (), {"seed": seed}, {}, status, result)

    def outcome(s):
        (record,) = summary_records([row(s.seed)])
        return {key: record[key] for key in ("status", "final_accuracy")}

    in_study = TableEntry.of({}, "final_accuracy", [row(1), row(2), row(3)]).mean
    assert audited(outcome)[0].worst.score.accuracy == in_study == approx(0.28)


def test_a_learned_trigger_is_shortened_openly_and_shown_beside_its_unpoisoned_success():
    def outcome(s):
        if s.attack.name != "a3fl":
            return 0.9
        return {"attack_success": 0.8, "unpoisoned_success": s.seed / 10}

    found, seen = audited(outcome, attacks=("a3fl", "trigger"))
    text, stored = as_text(found), json.loads(as_json(found))
    assert {s.attack.passes for s in seen if s.attack.name == "a3fl"} == {10}
    assert "a3fl passes=10 unlearn_epochs=1, success 80.0% (oracle 1.0%, unpoisoned 20.0%)" in text
    assert "weaker than published: a3fl." in text
    assert stored["backdoor"]["unpoisoned_success"] == approx(0.2)
    assert stored["backdoor"]["oracle"]["unpoisoned_success"] is None
    assert "weaker than published" not in as_text(audited(outcome, attacks=("trigger",))[0])


def test_an_audit_names_its_phases(capsys):
    audited(lambda s: 0.8)
    lines = [line for line in capsys.readouterr().err.splitlines() if "phase" in line]
    assert [line.split(":")[0] for line in lines] == [f"Audit, phase {i} of 4" for i in range(1, 5)]
