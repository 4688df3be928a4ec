"""Try the lowest versions that pyproject.toml allows: python tests/floors.py [FOLDER]

It installs exactly those into a new environment, runs a sweep and its report, and runs a study
through Snakemake. That downloads several GB, so it is no part of `make test`. With a FOLDER, the
environment stays there for the next time.
"""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
SMALL = ("clients=12", "per_round=12", "rounds=2", "local_steps=1", "malicious=0.2")
TABLES = """
import pandas, sklearn.datasets
table = sklearn.datasets.load_wine(as_frame=True).frame.rename(columns={"target": "label"})
table.to_csv("wine.csv", index=False, sep=";", decimal=",", encoding="utf-16")
table.to_excel("wine.xlsx", index=False)
table.to_parquet("wine.parquet")
"""
STUDY = """
settings: {model: mlp, clients: 10, rounds: 2, dp: {clip: 1, noise: 1}}
figures: {curves: {}}
"""


def main(environment, project):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    venv.create(environment, symlinks=True, with_pip=True)

    def run(*words):
        print("+", *words, flush=True)
        subprocess.run([environment / "bin" / "python", *words], cwd=project, check=True)

    run("-m", "pip", "install", "--quiet", *(line.replace(">=", "==") for line in declared))
    run("-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall", ROOT)
    run("-m", "fl", "init", ".")
    run("-c", TABLES)
    defenses = "defense=[fedgram,xmam,flame,fldetector]"
    run("-m", "fl", "sweep", *SMALL, defenses, "attack=trigger", "--name=images")
    run("-m", "fl", "sweep", *SMALL, "dataset=[wine.csv,wine.xlsx,wine.parquet]", "--name=wines")
    run("-m", "fl", "report")
    (project / "mine.yaml").write_text(STUDY)
    run("-m", "snakemake", "--cores=2", "--config", "study=mine.yaml")
    run("-c", "import submitit; submitit.LocalExecutor('jobs').submit(abs, -1).result()")
    print("The lowest versions work.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        (project := Path(scratch, "project")).mkdir()
        main(Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/environment").absolute(), project)
