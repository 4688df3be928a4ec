"""`fl audit` with real cells, on a user's own defense and attack."""

import json
import subprocess
import sys

import pytest

PLUGIN = """
import fl

print("a plugin may print")

@fl.register
class Trusting(fl.Defense):
    name = "trusting"

    def __call__(self, updates, server):
        return updates.mean()

@fl.register
class Wreck(fl.Attack):
    name = "wreck"

    def rewrite(self, trained, view):
        return trained.own._replace(rows=-1e30 * trained.own.rows)
"""


def fl(folder, *words):
    command = [sys.executable, "-m", "fl", "audit", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_an_audit_finds_a_plugins_attack_and_trains_nothing_twice(tmp_path, tiny):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "cell.yaml").write_text(json.dumps(tiny | {"plugins": ["mine.py"]}))
    words = [
        "trusting",
        "cell.yaml",
        "--attack",
        "wreck",
        "--attack",
        "label_flip",
        "--share",
        "0.25",
        "--workers",
        "1",
    ]
    first = fl(tmp_path, *words, "--json")
    assert first.returncode == 0, first.stderr
    report = json.loads(first.stdout)
    assert report["worst"]["attack"] == {"name": "wreck"}
    assert (report["worst"]["diverged"], report["breaks_at"]) == (3, 0.25)
    assert report["cost"] == 0  # With no attacker, the oracle is a plain mean too.
    assert str(tmp_path) not in first.stdout

    folder = tmp_path / "results" / report["study"]
    assert "trusting" in (folder / "tables" / "leaderboard.tex").read_text()
    assert (folder / "report.html").exists() and (folder / "figures" / "shares.pdf").exists()

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("results/cells/*/*.json")}
    second = fl(tmp_path, *words)
    assert "Breaks at            25% attackers" in second.stdout
    assert sum(path.name == "result.json" for path in written) == 18
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rounds=3", "Name the defense before the settings"),
        ("median --tolerance 10", "for 10 points, give 0.1"),
        ("median --resource gpus=0", "needs --slurm"),
        ("median --budget 4", "need --tune"),
        ("", "Name a defense, as in `fl audit fedgram`, or an attack"),
        ("median --benchmark mnist", "silos"),
        ("median --benchmark silos --benchmark text beta=1", "starts from one task"),
        ("median --tolerance 0.05", "has its own rule for a break"),
        ("--skip lie", "Name the defense before the settings"),
        ("--attack trigger", "Backdoors run with --benchmark convolutions"),
        ("--attack lie --benchmark resnet", "No defense is stored for resnet"),
        ("--attack lie defense.f=2", "'defense.f' needs a defense"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, words, message):
    done = fl(tmp_path, *words.split())
    assert done.returncode == 1 and message in done.stderr
    assert len(done.stderr.splitlines()) == 1 and not list(tmp_path.iterdir())


def test_an_audit_tunes_first_and_always_tries_a_plugins_attack(tmp_path, tiny):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "cell.yaml").write_text(
        json.dumps(tiny | {"plugins": ["mine.py"], "local_steps": 20})
    )
    options = "--attack lie --share 0.4 --workers 1 --json --tune --budget 3 --against sign_flip"
    done = fl(tmp_path, "clip+median", "cell.yaml", *options.split(), "--fixed", "worker_momentum")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    own = {"attacks": ["wreck"], "against": ["clip+median"]}
    assert report["own_attacks"] == own and report["rank"] == 1
    chosen = report["tuning"]["chosen"]
    assert report["tuning"]["winner"] > 0
    for id in (id for one in (*report["search"], *report["by_share"]) for id in one["cells"]):
        used = json.loads((tmp_path / "results/cells" / id / "result.json").read_text())["settings"]
        assert used["lr"] == chosen["lr"]
        assert used["defense"]["stages"][0]["factor"] == chosen["defense.stages"][0]["factor"]
    tables = tmp_path / "results" / report["study"] / "tables"
    assert "oracle" in (tables / "tuning.md").read_text()
    assert (tables / "leaderboard.md").read_text().count("| clip+median") == 1
