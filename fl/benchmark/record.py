"""What the benchmark has measured: each defense's tuned settings, and one line for each cell.

A benchmark has over 10,000 cells of a second or so. Their folders are not kept, since the
settings here are enough to train any of them again.
"""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

from fl.benchmark.definition import Benchmark, Threat
from fl.errors import InputError
from fl.files import atomic, write_json
from fl.report.formats.spreadsheet import matrix_csv
from fl.store.fingerprint import Fingerprint, lineage

RUNS, FROZEN = "runs.csv", "frozen.json"
_COLUMNS = (
    *("task", "defense", "attack", "tier", "malicious", "seed", "watched"),
    *("final_accuracy", "attack_success", "diverged", "cell", "remarks"),
)


class Entry(NamedTuple):
    """A defense on a task."""

    task: str
    defense: str


class Trial(NamedTuple):
    """One cell of an entry."""

    threat: Threat
    share: float
    seed: int
    watched: bool = False
    """Whether the attack is a backdoor that is only measured, and that nobody plants."""


class Outcome(NamedTuple):
    accuracy: float
    """The final accuracy. If the cell diverged, it is chance at best."""
    success: float | None
    diverged: bool
    cell: str
    remarks: str = ""


class Frozen(TypedDict):
    settings: dict[str, Any]
    """What tuning chose, with every parameter of the defense written out."""
    chosen: dict[str, Any]
    """The values of the winning draw."""
    draws: list[dict[str, Any]]
    """The values and the worst validation accuracy of each draw."""
    server_data: bool
    finished: bool
    """Whether all the entry's cells have run. Tables leave out the other entries."""
    added: list[str]
    """The attacks, added after the freeze, that count among those cells."""


@dataclass
class Record:
    frozen: dict[Entry, Frozen] = field(default_factory=dict)
    runs: dict[Entry, dict[Trial, Outcome]] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    """The version of each method and data set that the cells were made from."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the record in a folder. It is empty if there is none."""
        if not (folder / FROZEN).exists():
            return cls()
        stored = json.loads((folder / FROZEN).read_bytes())
        record = cls(versions=stored["versions"])
        for task, defenses in stored["tasks"].items():
            record.frozen |= {Entry(task, name): frozen for name, frozen in defenses.items()}
        with (folder / RUNS).open(encoding="utf-8", newline="") as file:
            for line in csv.DictReader(file):
                threat = Threat(line["attack"], int(line["tier"]))
                share, seed, success = (
                    float(line["malicious"]),
                    int(line["seed"]),
                    line["attack_success"],
                )
                runs = record.runs.setdefault(Entry(line["task"], line["defense"]), {})
                runs[Trial(threat, share, seed, line["watched"] == "True")] = Outcome(
                    float(line["final_accuracy"]),
                    float(success) if success else None,
                    line["diverged"] == "True",
                    line["cell"],
                    line["remarks"],
                )
        return record

    def write(self, benchmark: Benchmark, folder: Path) -> None:
        """Write the runs first, so that an entry is never finished on disk before its runs are."""
        with atomic(folder / RUNS) as file:
            file.write(matrix_csv([_COLUMNS, *self._lines()]).encode())
        tasks: dict[str, dict[str, Frozen]] = {}
        for entry, frozen in sorted(self.frozen.items()):
            tasks.setdefault(entry.task, {})[entry.defense] = frozen
        about = {"format": 1, "definition": benchmark.model_dump(mode="json")}
        versions = dict(sorted(self.versions.items()))
        write_json(folder / FROZEN, about | {"versions": versions, "tasks": tasks})

    def _lines(self) -> Iterator[tuple[Any, ...]]:
        for entry, runs in sorted(self.runs.items()):
            for (threat, *trial), outcome in sorted(runs.items()):
                yield (*entry, *threat, *trial, *outcome)

    def finished(self, task: str) -> list[str]:
        """Return the defenses that have finished this task, under all attacks that any faced."""
        own = {entry.defense: frozen for entry, frozen in self.frozen.items() if entry.task == task}
        added = {attack for frozen in own.values() for attack in frozen["added"]}
        return sorted(
            name for name, one in own.items() if one["finished"] and {*one["added"]} == added
        )

    def note_versions(self, fingerprint: Fingerprint) -> None:
        """Remember what a cell is made from. Refuse one that the others cannot be compared with."""
        for part in lineage(fingerprint):
            data = {f"data:{name}": digest for name, digest in part["data"].items() if digest}
            for source, version in (part["methods"] | data).items():
                if self.versions.setdefault(source, version) != version:
                    raise InputError(
                        f"The benchmark's stored results were made with another version of "
                        f"{source.replace(':', ' ')}, so new cells cannot be ranked with them."
                    )
