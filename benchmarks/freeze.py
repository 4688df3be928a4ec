"""Make the benchmark's study: python benchmarks/freeze.py [--tier T] [--slurm] [DEFENSE ...]

It audits the rivals, by default all, and writes what the search chose into the tier's study file,
beside that study's tables and runs.csv. Finished cells are kept, so it can be stopped at any time.
Afterwards, run `fl bundle benchmark` and commit.
"""

import argparse
from pathlib import Path

from fl.audit import leaderboard, study_file
from fl.audit.benchmark import TIERS, borrowing
from fl.audit.command_line import AuditRequest
from fl.audit.procedure import audit

RIVALS = [
    *("fedavg", "gauntlet", "fedgram", "fedgram_trim", "xmam", "alignins", "bucketing", "bulyan"),
    *("caf", "centered_clipping", "crfl", "dnc", "fedrola", "flame", "fldetector", "fltrust"),
    *("foolsgold", "foundationfl", "krum", "lasa", "median", "multi_krum", "multi_metrics", "ndc"),
    *("norm_bound", "rfa", "rlr", "roni", "rsa", "signguard", "trimmed_mean", "weak_dp"),
    *("nnm+trimmed_mean", "arc+nnm+trimmed_mean"),
]
COSTLY = {"mnist": ["{name: deepsight, samples: 200}"], "cifar10": ["deepsight", "indicator"]}
"""At their defaults, each of these two would cost a CPU more than all other rows together."""
TOLERANCE = 0.1
DRAWN = 5
"""The figures show the best defenses only."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("defenses", nargs="*")
    parser.add_argument("--tier", choices=TIERS, default="mnist")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--slurm", action="store_true")
    options = parser.parse_args()

    results = Path("results")
    asked = AuditRequest.of(options.defenses or RIVALS + COSTLY[options.tier], options.tier)
    assert asked.tier
    train = borrowing(results, workers=options.workers, slurm=options.slurm)
    audits = audit(asked.scope, asked.suite, TOLERANCE, train)
    audits.sort(key=lambda found: found.worst.score.accuracy, reverse=True)

    cells, about = study_file.chosen_cells(audits, {}), asked.tier.content["description"]
    drawn = [found.defense for found in audits[:DRAWN]]
    content = study_file.content_of(asked.scope, cells, TOLERANCE, about, drawn)
    path = Path("config/studies", f"{TIERS[options.tier]}.yaml")
    study_file.write_file(path, content)
    leaderboard.record(path, audits, results)


if __name__ == "__main__":
    main()
