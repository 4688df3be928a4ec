"""A user's project, with the shipped workflow, in a folder whose name needs quoting."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
import yaml

from fl.cli.init import command as init
from fl.files import write_changed, write_json
from fl.launch.packs import make_packs
from fl.launch.resources import read_section
from fl.launch.workflow.jobs import jobs_of
from fl.settings import registry
from fl.store.folder import cell_folder
from fl.store.lease import is_held
from fl.store.placement import Store
from fl.store.records import METRICS, RESULT_FORMAT
from fl.studies.manifest import manifest_files, placed
from fl.studies.recorded import RecordedStudy
from fl.studies.study import read_study

SETTINGS = {
    "dataset": "toy.npz",
    "model": "mlp",
    "clients": 6,
    "per_round": 4,
    "rounds": 3,
    "local_steps": 1,
    "batch_size": 4,
}


def write_toy(path, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(256, size=(120, 4, 4, 1), dtype=np.uint8), np.arange(120) % 3
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, train_x=x[:90], train_y=y[:90], test_x=x[90:], test_y=y[90:])


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


class Project:
    def __init__(self, root):
        self.root, self.results = root, root / "results"
        self.user, self.environment = None, {}

    def lay_out(self):
        init(self.root)
        write_toy(self.root / "toy.npz")
        shutil.copy(Path(__file__).with_name("moody.py"), self.root)
        return self

    def study(self, name="mine", settings=None, **content):
        path = self.root / f"{name}.yaml"
        path.write_text(yaml.safe_dump({"settings": SETTINGS | (settings or {}), **content}))
        return path

    def moody_study(self, tags, settings=None, **content):
        """A study with a cell for each tag. Returns the cells' folders by tag."""
        settings = {"defense": "moody", **(settings or {})}
        grid = {"defense.tag": list(tags)}
        path = self.study("mine", settings, plugins=["moody.py"], grid=grid, **content)
        folders = [cell_folder(self.results, cell.id) for cell in read_study(path).cells]
        return dict(zip(tags, folders, strict=True))

    def mood(self, tag, mood):
        path = self.root / f"{tag}.{mood}"
        path.touch()
        return path

    def start(self, module, *arguments):
        """As from a shell in which the environment was never activated."""
        scripts = str(Path(sys.executable).parent)
        path = os.pathsep.join(p for p in os.environ["PATH"].split(os.pathsep) if p != scripts)
        log = self.root.parent / f"{uuid.uuid4().hex}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                cwd=self.root,
                env=os.environ | {"PATH": path} | self.environment,
                user=self.user,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        process.log = log
        return process

    def finish(self, process, ok=True):
        try:
            code = process.wait(timeout=900)
        finally:
            process.kill()
        output = process.log.read_text()
        assert (code == 0) == ok, output
        return output

    def snakemake(self, *arguments, ok=True):
        return self.finish(self.start("snakemake", *arguments), ok)

    def fl(self, *arguments, ok=True):
        return self.finish(self.start("fl", *arguments), ok)

    def snapshot(self, pattern="**/*"):
        files = (path for path in self.results.glob(pattern) if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}

    def clone(self, to):
        """What git would carry: no data, and nothing that .gitignore lists."""
        git = ["git", "-C", self.root]
        subprocess.run([*git, "init", "-q"], check=True)
        listed = subprocess.check_output([*git, "ls-files", "-oz", "--exclude-standard"], text=True)
        for name in set(listed.split("\0")) - {"", "toy.npz"}:
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.root / name, to / name, follow_symlinks=False)
        return Project(to)


def pretend_finished(results, entry, status="done", seconds=6.0):
    """A result for a manifest's cell, where a test is about bookkeeping and not about training."""
    folder = cell_folder(results, entry["id"])
    result = {
        "format": RESULT_FORMAT,
        "status": status,
        "settings": entry["settings"],
        "fingerprint": entry["fingerprint"],
        "metrics": dict.fromkeys(METRICS),
        "rounds_done": entry["settings"]["rounds"],
        "seconds": seconds,
    }
    write_json(folder.result, result)
    folder.weights.touch()
    return folder


def write_manifest(results, study):
    """Record a study without the checks of a plan."""
    study, manifest = placed(study, Store(results), RecordedStudy(results, study.name))
    write_changed(manifest_files(results, study, manifest))


def jobs_for(plan):
    packs = make_packs(plan, table := read_section({}))
    trained_by = {Path(path).name: f"train/{pack.name}" for pack in packs for path in pack.cells}
    return jobs_of(plan, packs, table, trained_by, 0)


def attempt_state(folder):
    return (attempt := folder.read_attempt()) and attempt.state


def is_training(folder):
    return is_held(folder) and attempt_state(folder) == "running" and folder.rounds.exists()


def weights_of(folder):
    return json.loads(folder.result.read_text())["weights_sha256"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path / "Ada's project").lay_out()
    monkeypatch.chdir(made.root)
    registry.entries("defense")  # Load the built-in ones, then keep the plugin from other tests.
    monkeypatch.setitem(registry._entries, "defense", dict(registry._entries["defense"]))
    return made
