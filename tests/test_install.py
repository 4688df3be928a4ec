"""Installs into a scratch environment that borrows this one's libraries, with no network."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import fl
from fl.cli import init
from fl.settings.reading import read_yaml

ROOT = Path(__file__).parents[1]
SOURCES = ("fl", "workflow", "config", "profiles", "results")
FILES = ("Snakefile", ".gitignore", "pyproject.toml", "LICENSE", "README.md")


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository."""
    pytest.importorskip("hatchling", reason="building needs the dev extra's hatchling")
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    git += ("-c", f"core.hooksPath={os.devnull}", "-c", "commit.gpgSign=false")
    for command in ("init", "add .", "commit -m Copy"):
        run(*git, *command.split(), cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(source, repository, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, command = environment / "bin" / "python", environment / "bin" / "fl"

    what = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=repository)
        (what,) = repository.glob("dist/*.whl")
    offline = ("--no-index", "--no-build-isolation", "--disable-pip-version-check")
    run(
        python,
        "-m",
        "pip",
        "install",
        *offline,
        "--ignore-installed",
        "--no-deps",
        what,
        cwd=tmp_path,
    )

    assert (packages / "fl" / "py.typed").exists()
    assert run(python, "-c", "import fl; print(fl.__file__)", cwd=tmp_path).startswith(
        str(packages)
    )
    assert run(command, "--version", cwd=tmp_path).split() == ["fl-gauntlet", fl.__version__]
    run(command, "init", "project", cwd=tmp_path)
    init.command(tmp_path / "expected")
    assert contents(tmp_path / "project") == contents(tmp_path / "expected")
    if source == "wheel":
        cell = ("model=mlp", "clients=4", "rounds=1", "device=cpu")
        assert run(command, "run", *cell, "--out", "cell", cwd=tmp_path).startswith("done")
        audit = run(command, "audit", "median", cwd=tmp_path)
        assert "Benchmark 2" in audit and "Rank" in audit
        assert not list(tmp_path.glob("results/cells/*/log.txt")), "a rival was trained again"


def test_the_citation_is_of_this_version_and_both_papers():
    citation = read_yaml(ROOT / "CITATION.cff")
    assert citation["version"] == fl.__version__
    assert [paper["title"].split(":")[0] for paper in citation["references"]] == ["FedGraM", "XMAM"]
