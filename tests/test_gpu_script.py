"""benchmarks/gpu.sh, with a stand-in for Python that notes what it is asked to do."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.workflow.project import until

STAND_IN = """#!/usr/bin/env bash
[ "$1" != -c ] || exec echo some-card
echo "${*:2}" >>calls
case $2$3 in
pytest*) echo "9 passed"; [ ! -e broken ] ;;
flbench) touch "${@: -1}" ;;
flplan) [ -e finished ] || echo "results/cells/a b" ;;
fltrain)
    trap 'touch checkpoint; exit 1' INT
    while [ -e slow ]; do touch training; sleep 0.05; done
    touch finished ;;
esac
"""


@pytest.fixture
def start(tmp_path):
    for folder in ("benchmarks", "fl", "tests"):
        (tmp_path / folder).mkdir()
    script = shutil.copy(Path(__file__).parents[1] / "benchmarks/gpu.sh", tmp_path / "benchmarks")
    (tmp_path / "python").write_text(STAND_IN)
    (tmp_path / "python").chmod(0o755)

    def start(*words):
        (tmp_path / "calls").write_text("")
        return subprocess.Popen([script, *words], env=os.environ | {"PYTHON": "./python"})

    return start


def steps(folder):
    lines = (folder / "calls").read_text().splitlines()
    return list(dict.fromkeys(line.removeprefix("fl ").split()[0] for line in lines))


def test_it_stops_on_a_signal_and_goes_on_from_there(start, tmp_path):
    (tmp_path / "slow").touch()
    process = start("5", "data_dir=/my data")
    until((tmp_path / "training").exists)
    process.terminate()
    assert process.wait() == 0 and (tmp_path / "checkpoint").exists()
    assert steps(tmp_path) == ["pytest", "bench", "plan", "train", "report", "bundle"]
    assert "authors.yaml data_dir=/my data --only grid=first" in (tmp_path / "calls").read_text()
    assert (tmp_path / "benchmarks/measured/some-card/tests.txt").read_text() == "9 passed\n"

    (tmp_path / "slow").unlink()
    assert start("5").wait() == 0 and steps(tmp_path) == ["plan", "train", "report", "bundle"]
    assert "report cifar10-authors xmam" in (tmp_path / "calls").read_text()

    (tmp_path / "fl" / "changed.py").write_text("x = 1")
    assert start("5").wait() == 0 and steps(tmp_path) == [
        "pytest",
        "bench",
        "plan",
        "report",
        "bundle",
    ]


def test_nothing_is_trained_on_a_card_that_fails_the_tests(start, tmp_path):
    (tmp_path / "broken").touch()
    assert start("5").wait() == 1 and steps(tmp_path) == ["pytest"]
    assert start("soon").wait() == 2 and steps(tmp_path) == []
