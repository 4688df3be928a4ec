"""What the workflow adds to a study of short cells: python benchmarks/warm.py

It trains the same cells in one process and through Snakemake, each in a scratch project.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from scale import timed

SETTINGS = {"clients": 40, "per_round": 20, "local_steps": 2, "rounds": 30, "eval_every": 10}
GRIDS = {
    "24 cells on one partition": {
        "attack": ["none", "lie", "fang", "min_max", "mpaf", "label_flip"],
        "defense": ["fedavg", "fedgram", "median", "krum"],
    },
    "12 cells on 12 partitions": {"beta": [0.2, 1, 10], "seed": [0, 1, 2, 3]},
}
ONE_PROCESS = """
import itertools, fl
grid = {grid}
for values in itertools.product(*grid.values()):
    fl.run(**dict(zip(grid, values)), **{settings})
"""


def main() -> None:
    for title, grid in GRIDS.items():
        with TemporaryDirectory() as scratch:
            project = Path(scratch, "project")
            timed(Path(scratch), "fl", "init", str(project))
            study = {"settings": SETTINGS, "grid": grid}
            (project / "short.yaml").write_text(yaml.safe_dump(study))
            (project / "direct.py").write_text(ONE_PROCESS.format(grid=grid, settings=SETTINGS))
            print(f"{title}, in one process:", timed(project, "direct"), flush=True)
            command = ("snakemake", "--cores", "all", "--config", "study=short.yaml", *sys.argv[1:])
            print(f"{title}, through Snakemake:", timed(project, *command), flush=True)


if __name__ == "__main__":
    main()
