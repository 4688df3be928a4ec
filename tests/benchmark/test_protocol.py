"""The benchmark's protocol, on tasks of two rounds, and its shipped definition and data."""

import copy
import hashlib
import json
import re
from pathlib import Path

import pytest

import fl
from fl import data
from fl.benchmark import scores, submission
from fl.benchmark.definition import NO_ATTACK, Benchmark, Threat, labelled, tiers_of
from fl.benchmark.protocol import Runner, cell_of
from fl.benchmark.record import Entry, Record
from fl.benchmark.tables import Leaderboard
from fl.cli.audit import command as audit_command
from fl.cli.bundle import command as bundle_command
from fl.cli.merge import command as merge_command
from fl.cli.report import command as report_command
from fl.data import features
from fl.errors import InputError
from fl.files import SHIPPED
from fl.launch.sweep import sweep
from fl.settings import registry
from fl.settings.resolve import resolve
from fl.store.folder import cell_folder
from fl.store.identity import Cell

SMALL = {
    "version": 0,
    "shares": [0.1, 0.2, 0.3],
    "main_share": 0.2,
    "search_seed": 5,
    "report_seeds": [6, 7],
    "tune": {"budget": 2},
    "settings": {"clients": 10, "attackers": "count", "model": "logistic", "rounds": 4, "lr": 0.5}
    | {"partition": "iid", "eval_every": 4},
    "tasks": {
        "one": {"use": "ranked", "classes": 10, "settings": {}},
        "new": {"use": "held_out", "classes": 10, "settings": {"rounds": 5}, "tuned_on": "one"},
        "marks": {"use": "backdoors", "classes": 10, "settings": {"rounds": 6}, "fixed": ["lr"]},
    },
    "tiers": {1: ["label_flip"], 2: ["lie", {"name": "sign_flip", "strength": 1e4}], 3: ["mimic"]},
    "backdoors": [{"name": "trigger", "epochs": "honest"}],
    "added": [],
    "controls": ["oracle", "fedavg"],
    "rivals": [],
}
BUCKETS = "clip+buckets+trimmed_mean"
DEFENSES = labelled("defense", ["fedavg", BUCKETS])
FLIP = Threat("sign_flip(strength=10000.0)", 2)


def runner(results, record, trained, **changes):
    def train(cells):
        for cell in cells:  # In this process, since starting workers would take most of the time.
            fl.run(**cell, out=cell_folder(results, Cell.of(cell).id).path)
        trained.extend(cells)
        return sweep(cells, results=results)

    return Runner(Benchmark.model_validate(SMALL | changes), record, {}, results, train)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    one = runner(tmp_path_factory.mktemp("results"), Record(), [])
    one.run(DEFENSES, list(SMALL["tasks"]))
    return one


def test_the_worst_attack_of_the_search_seed_is_reported_on_the_others(done):
    runs = done.record.runs[Entry("one", BUCKETS)]
    for share in SMALL["shares"]:
        own = {
            trial: runs[trial] for trial in runs if (trial.share, trial.threat.tier) == (share, 2)
        }
        searched = {t.threat: outcome.accuracy for t, outcome in own.items() if t.seed == 5}
        reported = {(trial.threat, trial.seed) for trial in own if trial.seed != 5}
        (worst,) = {threat for threat, _ in reported}
        assert len(searched) == 2 and searched[worst] == min(searched.values())
        assert reported == {(worst, 6), (worst, 7)}


def test_larger_shares_are_skipped_in_the_tiers_where_a_defense_is_at_chance(done):
    entry = Entry("one", "fedavg")
    worst = scores.worst_case(done.benchmark, done.record, entry, 2, 0.3)
    assert (worst.threat, worst.share, worst.at_chance) == (FLIP, 0.1, True)
    assert {trial.threat.tier for trial in done.record.runs[entry] if trial.share == 0.3} == {1}


def test_a_defense_is_told_the_largest_share_whatever_the_true_one(done):
    """Behind buckets of two, the default f of five rows is 1 for one attacker, and 2 for three."""
    entry = Entry("one", BUCKETS)
    cells = [cell_of(done.benchmark, done.record, entry, t) for t in done.record.runs[entry]]
    assert {Cell.of(cell).settings.defense.stages[-1].f for cell in cells} == {2}
    assert {cell["knowledge"] for cell in cells if cell["attack"] == "lie"} == {"own"}


def test_the_held_out_task_tunes_only_the_rate(done):
    tuned, held_out = (done.record.frozen[Entry(task, BUCKETS)] for task in ("one", "new"))
    assert set(held_out["draws"][1]) == {"lr", "worst"} < set(tuned["draws"][1])
    assert held_out["settings"] | {"lr": 0} == tuned["settings"] | {"lr": 0}


def test_a_tasks_fixed_setting_is_not_tuned(done):
    entry = Entry("marks", BUCKETS)
    tuned = set(done.record.frozen[entry._replace(task="one")]["draws"][1])
    assert set(done.record.frozen[entry]["draws"][1]) == tuned - {"lr"} < tuned
    cells = (cell_of(done.benchmark, done.record, entry, t) for t in done.record.runs[entry])
    assert {cell["lr"] for cell in cells} == {SMALL["settings"]["lr"]}


def test_a_stored_line_is_what_its_settings_train(done, tmp_path):
    done.record.write(done.benchmark, tmp_path)
    record, entry = Record.read(tmp_path), Entry("marks", BUCKETS)
    assert {trial.watched for trial in record.runs[entry]} == {True, False}
    for trial, outcome in record.runs[entry].items():
        metrics = fl.run(**cell_of(done.benchmark, record, entry, trial)).metrics
        assert (metrics["final_accuracy"], metrics["attack_success"]) == outcome[:2]
    Leaderboard(done.benchmark, record).write(tmp_path)
    assert "marks: backdoors" in (tmp_path / "leaderboard.md").read_text()


def test_an_added_attack_is_all_that_a_second_run_trains(done):
    trained, record = [], copy.deepcopy(done.record)
    runner(done.results, record, trained, added=["fang"]).run(DEFENSES, ["one", "marks"])
    assert {(cell["attack"], cell["seed"]) for cell in trained} == {("fang", 6), ("fang", 7)}
    assert {cell["knowledge"] for cell in trained} == {"own", "benign"}


def test_a_defense_is_not_ranked_until_it_has_faced_what_the_others_have(done):
    record = copy.deepcopy(done.record)
    later = runner(done.results, record, [], added=["ipm"])
    later.run({"fedavg": "fedavg"}, ["one"])
    assert record.finished("one") == ["fedavg", "oracle"]
    later.run(DEFENSES, ["one"])
    assert record.finished("one") == done.record.finished("one") == record.finished("new")


PLUGIN = """
import fl

@fl.register
class Trusting(fl.Defense):
    name = "trusting"

    def __call__(self, updates, server):
        return updates.mean()
"""
ATTACK = """
import fl

@fl.register
class Unlearn(fl.Attack):
    name = "unlearn"

    def poison(self, local, rank, data_view):
        return [local._replace(y=0 * local.y)]

    def rewrite(self, trained, view):
        return trained.own._replace(rows=20 * trained.own.rows)
"""


@pytest.fixture
def audit(done, tmp_path, monkeypatch, capsys):
    """Run `fl audit` in a project, with the small benchmark as the shipped one."""
    done.record.write(done.benchmark, done.benchmark.folder(tmp_path / "package" / "results"))
    monkeypatch.setattr(submission, "SHIPPED", tmp_path / "package")
    monkeypatch.setattr(Benchmark, "shipped", lambda: done.benchmark)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "attack.py").write_text(ATTACK)
    trained, train = [], runner(Path("results"), None, []).train
    monkeypatch.setattr("fl.launch.sweep.sweep", lambda c, **_: trained.extend(c) or train(c))

    def run(*words, **options):
        trained.clear()
        capsys.readouterr()
        audit_command(list(words), **options)
        return capsys.readouterr().out, trained

    with registry.apart():
        yield run


def test_an_audit_ranks_a_plugins_defense_and_trains_only_that(audit, done, tmp_path):
    output, trained = audit("trusting", "plugins=mine.py", json=True)
    found = json.loads(output)
    assert {_named(cell)["defense"] for cell in trained} == {"trusting"}
    board = {(one["tasks"], one["defense"]): one for one in found["leaderboard"]}
    # It is FedAvg under another name, and gets the same draws.
    assert board["one", "trusting"]["scores"] == pytest.approx(board["one", "fedavg"]["scores"])
    better = board["one", BUCKETS]["scores"]["2"] > board["one", "trusting"]["scores"]["2"]
    assert (found["rank"], found["study"]) == (1 + better, "audit-trusting")
    assert (
        f"Rank on one   {found['rank']} of 2 without server data"
        in audit("trusting", "plugins=mine.py")[0]
    )

    table = tmp_path / "results/audit-trusting/benchmark/leaderboard.md"
    before = table.read_text()
    table.unlink()
    report_command(["audit-trusting"], tables_only=True)
    assert table.read_text() == before

    bundle_command(["audit-trusting"], Path("mine.tar.xz"))
    merge_command(Path("mine.tar.xz"), Path("theirs"))
    assert {folder.name for folder in Path("theirs/cells").iterdir()} == {
        folder.name for folder in Path("results/cells").iterdir()
    }


def _named(cell):
    return cell | {"defense": Cell.of(cell).settings.defense.name}


def test_a_plugins_attack_meets_every_stored_defense_and_only_lowers_scores(audit):
    output, trained = audit("plugins=attack.py", json=True)
    found = json.loads(output)
    assert {cell["attack"] for cell in trained} == {"unlearn"}
    assert {_named(cell)["defense"] for cell in trained} == {"fedavg", "chain"}
    assert found["lowered"] and all(one["after"] < one["before"] for one in found["lowered"])
    assert f"made {len(found['lowered'])} of their results worse" in audit("plugins=attack.py")[0]
    assert not audit("fedavg", "plugins=attack.py", skip=["unlearn"])[1]


def test_an_audit_of_backdoors_prints_their_table(audit):
    output, trained = audit(BUCKETS, benchmark=["marks"])
    assert not trained and re.search(rf"{re.escape(BUCKETS)} .* trigger", output)


def test_cells_of_another_version_are_not_ranked_with_the_stored_ones(done):
    record = copy.deepcopy(done.record)
    record.versions["defense:fedavg"] = "older"
    del record.runs[Entry("one", "fedavg")][next(iter(record.runs[Entry("one", "fedavg")]))]
    with pytest.raises(InputError, match="another version of defense fedavg"):
        runner(done.results, record, []).run(DEFENSES, ["one"])


@pytest.mark.parametrize(
    ("attack", "tiers"), {"label_flip": [1], "mpaf": [2], "lie": [2, 3], "adaptive": [3]}.items()
)
def test_an_added_attack_is_placed_by_what_it_uses(attack, tiers):
    assert tiers_of(registry.lookup("attack", attack).value) == tiers


def test_every_shipped_attack_and_defense_can_be_asked_for_on_every_task():
    benchmark = Benchmark.shipped()
    for name, task in benchmark.tasks.items():
        given = benchmark.settings | task.settings | {"malicious": benchmark.shares[0]}
        for threat in [NO_ATTACK, *benchmark.searched(name)]:
            assert (
                Cell.of(given | {"attack": benchmark.attacks[threat.attack]}).settings.per_round
                == 20
            )
        for defense in benchmark.controls + benchmark.rivals:
            Cell.of(given | {"defense": defense})
        if given["dataset"] in features.NAMES:
            assert data.sizes(given["dataset"], resolve(given)) == ((64,), task.classes)


def test_the_stored_results_are_those_of_todays_definition_and_methods():
    benchmark = Benchmark.shipped()
    stored = Leaderboard.read(benchmark.folder(SHIPPED / "results"))
    free = {"tasks", "rivals", "added"}
    assert stored.benchmark.model_dump(exclude=free) == benchmark.model_dump(exclude=free)
    seen = set()
    for entry, runs in stored.record.runs.items():
        assert stored.benchmark.task(entry.task) == benchmark.task(entry.task)
        for trial, outcome in runs.items():
            if (new := {entry, trial.threat.attack} - seen) and entry.task != "convolutions":
                cell = Cell.of(cell_of(benchmark, stored.record, entry, trial))
                assert cell.id == outcome.cell
                stored.record.note_versions(cell.fingerprint())
                seen |= new
    assert seen


def test_the_shipped_features_have_their_stated_hashes():
    stated = re.findall(r"`(\w+)\.npz` \| `(\w{64})`", (features.FOLDER / "README.md").read_text())
    files = {name: (features.FOLDER / f"{name}.npz").read_bytes() for name in features.NAMES}
    assert dict(stated) == {name: hashlib.sha256(file).hexdigest() for name, file in files.items()}
