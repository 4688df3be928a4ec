"""Run the benchmark: python benchmarks/rank.py [--task TASK ...] [--slurm] [DEFENSE ...]

By default it runs the controls and all rivals on the ranked tasks, one task after the other. After
each step it rewrites the record and the tables in results/benchmark-VERSION/, so it can be stopped
and its files committed at any time.
"""

import argparse
from functools import partial
from pathlib import Path

from fl.benchmark.definition import Benchmark, labelled
from fl.benchmark.protocol import Runner
from fl.benchmark.record import Record
from fl.benchmark.tables import Leaderboard
from fl.launch.sweep import sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("defenses", nargs="*")
    parser.add_argument("--task", action="append")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--slurm", action="store_true")
    options = parser.parse_args()

    benchmark = Benchmark.shipped()
    folder = benchmark.folder(options.results)
    record = Record.read(folder)
    save = partial(Leaderboard(benchmark, record).save, folder)
    train = partial(sweep, results=options.results, workers=options.workers, slurm=options.slurm)
    runner = Runner(benchmark, record, {}, options.results, train, save)
    defenses = labelled("defense", options.defenses or benchmark.controls + benchmark.rivals)
    for task in options.task or benchmark.used_as("ranked"):
        runner.run(defenses, [task])


if __name__ == "__main__":
    main()
