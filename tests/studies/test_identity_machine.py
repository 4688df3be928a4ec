"""Whatever happens to a project, an entry is the number that its study asks for, or it is marked.

Training is replaced by a formula of the cell's inputs, so the model knows every right number.
"""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from fl.errors import InputError
from fl.files import write_json
from fl.launch.plan import make_plan
from fl.settings import registry
from fl.store.folder import cell_folder
from fl.store.placement import thaw
from fl.studies.manifest import find_manifests
from fl.studies.status import entry_status
from fl.studies.study import read_study

PLUGIN = """
import fl

@fl.register
class Mine(fl.Defense):
    '''{prose}'''
    name = "mine"  # {prose}
    factor: int = {factor}
"""
RESULTS = Path("results")
SITES = st.sampled_from(["siteA", "siteB"])
STUDIES = st.sampled_from(["one", "two"])
VERSIONS = st.integers(1, 3)


def number(data, factor, rounds, seed):
    return 1000 * data + 100 * factor + 10 * rounds + seed


def train(folder):
    """As a worker does: from the frozen settings, and the files as they are."""
    cell = thaw(folder)
    s = cell.settings
    with np.load(s.dataset) as arrays:
        value = number(int(arrays["train_x"][0, 0]), s.defense.factor, s.rounds, s.seed)
    folder.rounds.write_text("round,loss\n" + "".join(f"{t + 1},0\n" for t in range(s.rounds)))
    result = {"format": 1, "status": "done", "metrics": {"final_accuracy": value}}
    result |= {"rounds_done": s.rounds, "settings": cell.stored_settings()}
    write_json(folder.result, result | {"fingerprint": cell.fingerprint()})


class Project(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.before, self.scratch = Path.cwd(), Path(tempfile.mkdtemp())
        (self.scratch / "0").mkdir()
        os.chdir(self.scratch / "0")
        self.data, self.factor, self.studies = {}, {}, {}
        self.last_seen = {}
        """For each study that has run, the site and version of its data at that time."""
        self.kept = set()
        """Studies that have just been trained, and whose results nothing may have cost."""
        self.held = defaultdict(set)
        """Every version that a file has had, by kind and site."""
        self.moves = 0

    def teardown(self):
        os.chdir(self.before)
        shutil.rmtree(self.scratch)

    @initialize()
    def start(self):
        for version, (name, site) in enumerate((("one", "siteA"), ("two", "siteB")), 1):
            Path(site).mkdir()
            self.write_data(site, version)
            self.edit_plugin(site, version)
            self.edit_study(name, site, site, 1, 2)
        self.run("one", False)
        self.run("two", True)

    @rule(site=SITES, version=VERSIONS)
    def write_data(self, site, version):
        """Features, so that the model too follows from the file."""
        x, y = np.full((40, 3), version, np.float32), np.arange(40) % 2
        np.savez(f"{site}/data.npz", train_x=x, train_y=y, test_x=x, test_y=y)
        if self.data.get(site) != version:
            self._lose("data", site)
        self.data[site] = version
        self.held["data", site].add(version)

    @rule(site=SITES)
    def remove_data(self, site):
        Path(site, "data.npz").unlink(missing_ok=True)
        self.data[site] = None

    @rule(site=SITES, factor=VERSIONS)
    def edit_plugin(self, site, factor):
        if self.factor.get(site) != factor:
            self._lose("plugin", site)
        self.factor[site] = factor
        self.held["plugin", site].add(factor)
        self.comment(site, "")

    @rule(site=SITES, prose=st.sampled_from(["Ours.", "See the paper."]))
    def comment(self, site, prose):
        Path(site, "mine.py").write_text(PLUGIN.format(prose=prose, factor=self.factor[site]))

    @rule(name=STUDIES, data=SITES, plugin=SITES, rounds=st.integers(1, 2), seeds=VERSIONS)
    def edit_study(self, name, data, plugin, rounds, seeds):
        self.studies[name] = {"data": data, "plugin": plugin, "rounds": rounds, "seeds": seeds}
        self.kept.discard(name)
        content = {
            "plugins": [f"{plugin}/mine.py"],
            "settings": {"dataset": f"{data}/data.npz", "defense": "mine", "rounds": rounds}
            | {"clients": 4},
            "grid": {"seed": list(range(seeds))},
        }
        Path(f"{name}.yaml").write_text(yaml.safe_dump(content))

    @rule(name=STUDIES, rerun_stale=st.booleans())
    def run(self, name, rerun_stale):
        site = self.studies[name]["data"]
        with registry.apart():
            try:
                plan = make_plan(
                    [read_study(f"{name}.yaml", results=RESULTS)], RESULTS, None, rerun_stale
                )
            except InputError as error:
                assert "does not exist" in str(error)
                assert not self.data[site] and name not in self.kept
                return
            plan.record()
            for cell in plan.todo:
                train(cell_folder(RESULTS, cell.id))
        assert not (plan.todo and name in self.kept)
        if self.data[site]:
            self.last_seen[name] = site, self.data[site]
        elif self.last_seen.get(name, [None])[0] != site:
            self.last_seen.pop(name, None)
        # Studies share cells while their files are equal, and a rerun replaces those for both.
        trained = {cell.id for cell in plan.todo}
        self.kept -= {o for o in self.kept if self._ids(o) & trained and self._were_equal(name, o)}
        if self.data[site] and (rerun_stale or not plan.left_out["stale"]):
            self.kept.add(name)

    @rule(name=STUDIES, version=VERSIONS)
    def correct_and_remove_data(self, name, version):
        """Chance alone seldom finds these steps in this order."""
        study = self.studies[name]
        self.write_data(study["data"], version)
        self.edit_study(name, **study | {"seeds": 3})
        self.run(name, False)
        self.remove_data(study["data"])
        self.run(name, False)

    @rule(name=STUDIES, file=st.sampled_from(["result.json", "rounds.csv"]), keep=st.floats(0, 0.9))
    def cut(self, name, file, keep):
        id = min(self._ids(name))
        path = cell_folder(RESULTS, id).path / file
        if path.exists():
            path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
            self.kept -= {other for other in self.studies if id in self._ids(other)}
            entries = [cell for m in find_manifests(RESULTS) for cell in m["cells"]]
            states = {entry_status(RESULTS, cell).state for cell in entries if cell["id"] == id}
            assert "done" not in states

    @rule(empty=st.booleans())
    def spoil_working_files(self, empty):
        for pattern in ("shared/origins/*", "cells/*/cell.json", "cells/*/claim.json"):
            for path in RESULTS.glob(pattern):
                path.write_text("") if empty else path.unlink()

    @rule(clone=st.booleans())
    def move(self, clone):
        """A clone has what git carries. Its original stays, with the data."""
        self.moves += 1
        old, new = Path.cwd(), self.scratch / f"deeper{self.moves}" / "project"
        new.parent.mkdir()
        if clone:
            left = shutil.ignore_patterns("shared", "*.npz", "cell.json", "claim.json")
            shutil.copytree(old, new, ignore=left)
            self.data = dict.fromkeys(self.data)
        else:
            old.rename(new)
        os.chdir(new)

    @invariant()
    def every_entry_is_right_or_marked(self):
        for manifest in find_manifests(RESULTS):
            name, cells = manifest["name"], manifest["cells"]
            study = self.studies[name]
            asked = [(study["rounds"], seed) for seed in range(study["seeds"])]
            held = [(c["settings"]["rounds"], c["settings"]["seed"]) for c in cells]
            if manifest.get("outdated"):  # Its tables say so, since reading runs no plugin.
                continue
            assert held == asked
            states = [entry_status(RESULTS, cell) for cell in cells]
            shown = {
                point: state.result["metrics"]["final_accuracy"]
                for point, state in zip(asked, states, strict=True)
                if state.state == "done"
            }
            assert name not in self.kept or len(shown) == len(asked)
            site, version = self.last_seen.get(name, (None, None))
            known = self.data[study["data"]] or (version if site == study["data"] else None)
            assert any(
                shown == {p: number(data, self.factor[study["plugin"]], *p) for p in shown}
                for data in ([known] if known else self.held["data", study["data"]])
            )

    @invariant()
    def no_stored_file_names_this_machine(self):
        for path in (*RESULTS.glob("*/study.json"), *RESULTS.glob("cells/*/result.json")):
            assert self.scratch.name not in path.read_text()

    def _lose(self, kind, site):
        self.kept -= {name for name, study in self.studies.items() if study[kind] == site}

    def _were_equal(self, one, other):
        return all(
            self.held[kind, self.studies[one][kind]] & self.held[kind, self.studies[other][kind]]
            for kind in ("data", "plugin")
        )

    def _ids(self, name):
        manifest = json.loads((RESULTS / name / "study.json").read_text())
        return {cell["id"] for cell in manifest["cells"]}


TestProject = Project.TestCase
TestProject.settings = settings(max_examples=15, stateful_step_count=15)
