"""`fl bundle --out`, `fl verify` and `fl merge`, as an author and a referee use them."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from fl.cli import _steps
from fl.engine.runner.cell import run_cell
from fl.publishing.pack import pack
from fl.settings import registry
from fl.store import bundle, lease
from fl.store.folder import CellFolder, cell_folder
from fl.store.placement import thaw
from fl.studies.manifest import current_manifest

ROOT = Path(__file__).parents[2]
STUDY = """
plugins: [mine.py]
settings: {model: mlp, clients: 6, per_round: 6, rounds: 2, local_steps: 1, device: cpu}
grids:
  plain: {grid: {defense: [median, halved_for_publishing]}}
  pretrained: {settings: {defense: fedavg, init_from: {rounds: 1}}}
tables:
  accuracy: {grid: plain, metric: [final_accuracy, zeros_answered]}
"""
PLUGIN = """
import os
import fl
from publishing_helper import HALF

open(os.environ["PLUGIN_RAN"], "w").close()

@fl.register
class Halved(fl.Defense):
    name = "halved_for_publishing"

    def __call__(self, updates, server):
        return HALF * updates.rows.mean(0)

@fl.register_metric("zeros_answered", higher_is_better=False)
def zeros_answered(cell):
    return int((cell.predictions == 0).sum())
"""
CELLS, TABLE = "results/mine/cells.tar.xz", "results/mine/tables/accuracy"


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """A project with a trained study, and its bundle mine.tar.xz."""
    root = tmp_path_factory.mktemp("author")
    with pytest.MonkeyPatch.context() as patch, registry.apart():
        patch.chdir(root)
        patch.setenv("PLUGIN_RAN", os.devnull)
        patch.syspath_prepend(root / "lib")
        Path("lib").mkdir()
        Path("lib/publishing_helper.py").write_text("HALF = 0.5\n")
        sys.path_importer_cache.clear()
        Path("mine.yaml").write_text(STUDY)
        Path("mine.py").write_text(PLUGIN)
        _steps.plan(["mine.yaml"])
        for folder in map(CellFolder, sorted(root.glob("results/cells/*"))):
            run_cell(thaw(folder), folder.path)
        results = Path("results")
        list(pack(results, current_manifest(results, "mine"), Path("mine.tar.xz")))
    del sys.modules["publishing_helper"]
    return root


@pytest.fixture
def file(author, command, monkeypatch):
    """The bundle in the referee's empty folder. The file `ran` appears if its plugin runs."""
    monkeypatch.setenv("PLUGIN_RAN", str(Path("ran").absolute()))
    yield Path(shutil.copy(author / "mine.tar.xz", "."))
    sys.modules.pop("publishing_helper", None)


def members(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def change(file, name, edit, sums=True):
    """Edit or add a member, as someone would who also renews the checksums."""
    files = members(file.read_bytes())
    files[name] = edit(files.get(name))
    if sums:
        del files["SHA256SUMS"]
        lines = (f"{hashlib.sha256(data).hexdigest()}  {path}\n" for path, data in files.items())
        files["SHA256SUMS"] = "".join(lines).encode()
    file.write_bytes(bundle.packed(files))


def change_result(file, part, edit):
    def edited(content):
        files = members(content)
        (name,) = (name for name in files if part in name and name.endswith("result.json"))
        edit(result := json.loads(files[name]))
        return bundle.packed(files | {name: json.dumps(result).encode()})

    change(file, CELLS, edited)


def id_of(author, part):
    (folder,) = author.glob(f"results/cells/*{part}*")
    return folder.name


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def test_a_referee_gets_the_authors_tables_and_no_code_runs(author, file, command, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    said = command("verify", file, "--out", "unpacked")
    assert "rebuilt from the cells, equal" in said and "computes them: zeros_answered" in said
    assert not Path("ran").exists()
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd="unpacked", check=True)
    for name in ("mine.yaml", "mine.py", "lib/publishing_helper.py"):
        assert Path("unpacked", name).read_bytes() == (author / name).read_bytes()
    assert (
        f"torch=={torch.__version__.split('+')[0]}" in Path("unpacked/requirements.txt").read_text()
    )
    folder = cell_folder(author / "results", id_of(author, "median"))
    accuracy = 100 * folder.read_result()["metrics"]["final_accuracy"]
    zeros = (folder.read_answers()["prediction"] == 0).sum()
    line = next(line for line in said.splitlines() if line.startswith("| median"))
    assert [float(text.strip(" *")) for text in line.split("|")[2:4]] == [round(accuracy, 2), zeros]
    assert not any(str(author).encode() in data for data in snapshot("unpacked").values())
    assert "not an empty folder" in command("verify", file, "--out", "unpacked")


def test_a_study_cannot_point_a_report_at_code_on_this_machine(author, file, command):
    def pointed(content):
        manifest = json.loads(content)
        manifest["origin"]["file"] = str(author / "mine.yaml")
        return json.dumps(manifest).encode()

    change(file, "results/mine/study.json", pointed)
    assert "rebuilt from the cells" in command("verify", file)
    command("merge", file)
    command("report")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "edit", "sums", "error"),
    [
        (f"{TABLE}.md", lambda old: old + b"x", False, "does not have its checksum"),
        ("extra.py", lambda _: b"", False, "extra.py has no checksum"),
        (f"{TABLE}.tex", lambda old: old + b"x", True, "do not follow from the cells"),
        (f"{TABLE}.csv", lambda old: old.replace(b",0.", b",0.9"), True, "accuracy.csv"),
        ("results/mine/tables/more.md", lambda _: b"", True, "more.md"),
        ("mine.py", lambda old: old.replace(b"HALF *", b""), True, "not the code that made"),
        ("lib/publishing_helper.py", lambda _: b"HALF = 1", True, "not the code that made"),
        ("../escaped", lambda _: b"", True, "cannot hold a file with the path"),
        ("mine.py/inside", lambda _: b"", True, "cannot hold a file with the path"),
        (
            "results/mine/study.json",
            lambda old: old.replace(b'"rounds": 2', b'"rounds": 200'),
            True,
            "another rounds than it had",
        ),
        (
            "results/mine/study.json",
            lambda old: old.replace(b'"id": "', b'"id": "../', 1),
            True,
            "is not a cell's id",
        ),
        (
            "contents.json",
            lambda old: old.replace(b'"format": 1', b'"format": 2'),
            True,
            "later release",
        ),
    ],
)
def test_a_changed_bundle_fails(file, command, name, edit, sums, error):
    change(file, name, edit, sums)
    said = command("verify", file)
    assert said.startswith("Error:") and error in said


def test_other_files_are_refused_before_anything_is_written(file, command):
    file.write_bytes(file.read_bytes()[:-20])
    assert "is damaged" in command("merge", file)
    with tarfile.open("link.tar.xz", "w:xz") as archive:
        link = tarfile.TarInfo("results")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
    assert "not a plain file" in command("verify", "link.tar.xz", "--out", "unpacked")
    assert "only a part" in command("verify", ROOT / "results/cifar10-full/cells.tar.xz")
    assert sorted(map(str, Path().iterdir())) == ["link.tar.xz", "mine.tar.xz"]


def test_a_raised_accuracy_contradicts_its_rounds(file, command):
    change_result(file, "median", lambda result: result["metrics"].update(final_accuracy=0.99))
    assert "not the one in its rounds.csv" in command("verify", file)


def test_retraining_agrees_exactly_and_runs_plugins_only_on_request(author, file, command):
    said = command("verify", file, "--retrain", 9)
    assert "3 of 3 agree exactly" in said and "1 cell: it runs a plugin" in said
    halved = id_of(author, "halved")
    assert "needs --run-plugins" in command("verify", file, "--cell", halved)
    assert "cannot change 'lr'" in command("verify", file, "--retrain", 1, "lr=1")
    assert not Path("ran").exists()
    assert "1 of 1 agree exactly" in command("verify", file, "--cell", halved, "--run-plugins")
    assert Path("ran").exists()


def test_retraining_measures_how_far_a_result_is_off(author, file, command):
    # The pretraining is in no table, so nothing but training can tell.
    manifest = json.loads(members(file.read_bytes())["results/mine/study.json"])
    id = manifest["parents"][0]["id"]

    def raised(result):
        result["metrics"]["macro_f1"] += 0.015

    change_result(file, id, raised)
    said = command("verify", file, "--cell", id)
    assert "macro_f1" in said and "0 of 1 agree exactly; the others agree within 0.015" in said
    said = command("verify", file, "--cell", id, "--tolerance", 0.01)
    assert said == "Error: 1 of 1 retrained cells do not agree within 0.01."


def test_packing_changes_nothing_and_leaves_out_stale_cells(author, file, command, monkeypatch):
    shutil.copytree(author, "copy")
    monkeypatch.chdir("copy")
    monkeypatch.syspath_prepend("lib")
    before = snapshot("results")
    assert "no earlier bundle" in command("bundle", "mine", "--out", "mine.yaml")
    command("bundle", "mine", "--out", "mine.tar.xz")
    assert Path("mine.tar.xz").read_bytes() == (author / "mine.tar.xz").read_bytes()
    assert snapshot("results") == before
    Path("mine.py").write_text(PLUGIN.replace("HALF *", ""))
    assert "left out (1 stale)" in command("bundle", "mine", "--out", "mine.tar.xz")
    assert "1 of its 4 cells are absent" in command("verify", "mine.tar.xz")
    Path("mine.yaml").write_text(STUDY.replace("rounds: 2", "rounds: 3"))
    assert "Run it again first" in command("bundle", "mine", "--out", "mine.tar.xz")


def test_merging_loses_no_result(author, file, command):
    shutil.copytree(author / "results/cells", "results/cells")
    differing, stale = (
        cell_folder(Path("results"), id_of(author, part)) for part in ("median", "halved")
    )
    absent, busy = map(CellFolder, sorted(Path("results/cells").glob("*fedavg*")))
    for folder, edit in (
        (differing, lambda result: result.update(weights_sha256="0")),
        (stale, lambda result: result["fingerprint"]["methods"].update(engine="0")),
    ):
        edit(result := folder.read_result())
        folder.result.write_text(json.dumps(result))
    shutil.rmtree(absent.path)
    busy.result.unlink()
    own, old = snapshot(differing.path), snapshot(stale.path)

    with lease.hold(busy):
        said = command("merge", file)
    assert "Added 1 cell" in said and "Replaced 1 cell" in said and "another process" in said
    assert snapshot(differing.path) == own and not busy.result.exists()
    aside = snapshot(stale.path / "replaced-1")
    assert aside.items() <= old.items() and {"result.json", "weights.pt"} <= set(map(str, aside))
    assert not stale.weights.exists()
    for folder in (absent, stale):
        assert folder.result.read_bytes() == (author / folder.result).read_bytes()
    assert "same result: 2 cells" in command("merge", file) and busy.result.exists()
    assert not Path("ran").exists()


def test_a_papers_cell_from_elsewhere_reaches_the_scoreboard(command):
    shutil.copytree(ROOT / "results/cifar10-full", "gpu/results/cifar10-full")
    command("bundle", "cifar10-full", "--results", "gpu/results", "--out", "gpu.tar.xz")
    assert "Wrote results/scoreboard.md" in command("merge", "gpu.tar.xz")
    (cell,) = bundle.read(Path("gpu/results/cifar10-full", bundle.FILE)).values()
    best = 100 * json.loads(cell["result.json"])["metrics"]["best_accuracy"]
    assert f"{best:.2f}" in Path("results/scoreboard.md").read_text()
    assert "1 done" in command("status", "cifar10-full")
