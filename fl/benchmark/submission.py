"""A user's defenses or attacks on the benchmark, beside the results that ship with the package."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fl.audit import saved, study_file
from fl.audit.attack_suite import own_attacks
from fl.audit.matchups import Train
from fl.audit.scope import labelled as checked_defenses
from fl.benchmark.definition import Benchmark, labelled
from fl.benchmark.protocol import Runner
from fl.benchmark.record import Record
from fl.benchmark.tables import SUBFOLDER, Leaderboard
from fl.errors import InputError
from fl.files import SHIPPED
from fl.settings import registry
from fl.settings.resolve import resolve
from fl.store.identity import Cell, slug


@dataclass(frozen=True)
class Submission:
    benchmark: Benchmark
    """The shipped definition, with the user's attacks among the added ones."""
    stored: Record
    tasks: Sequence[str]
    defenses: Mapping[str, Any]
    """The user's defenses, by label. There may be none."""
    attacks: Sequence[str]
    """The labels of the user's attacks that suit some task."""
    unsuited: Sequence[str]
    """The others: backdoors where no task is for backdoors, or the reverse."""
    runtime: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        defenses: Sequence[Any],
        given: Mapping[str, Any],
        tasks: Sequence[str] = (),
        attacks: Sequence[Any] = (),
        skip: Sequence[str] = (),
    ) -> Self:
        """Check a request before anything is trained.

        `given` holds no setting of a task, and `skip` only attacks of the user's plugins.
        """
        shipped = Benchmark.shipped()
        tasks = list(dict.fromkeys(tasks)) or shipped.used_as("ranked", "held_out")
        first = {**given, **shipped.settings_of(tasks[0])}
        if not defenses and (key := next((k for k in given if k.startswith("defense.")), None)):
            raise InputError(f"'{key}' needs a defense. Name it before the settings.")
        specs, _ = checked_defenses(defenses, first)
        runtime = {key: value for key, value in given.items() if not key.startswith("defense.")}

        own = own_attacks(resolve(runtime).plugins)
        named = labelled("attack", list(attacks))
        names = {registry.as_mapping("attack", spec)["name"] for spec in named.values()}
        skipped = {registry.lookup("attack", name).name for name in skip}
        named |= {name: name for name in sorted(own - names - skipped)}
        benchmark = Benchmark.model_validate(
            shipped.model_dump() | {"added": [*shipped.added, *named.values()]}
        )
        suited = {threat.attack for task in tasks for threat in benchmark.always_run(task)}
        tried, unsuited = ([n for n in named if (n in suited) == fits] for fits in (True, False))
        if not specs and not tried:
            raise InputError(_nothing_to_run(shipped, unsuited))
        for task in tasks:
            cell = runtime | benchmark.settings_of(task)
            for threat in benchmark.always_run(task):
                Cell.of(cell | {"attack": benchmark.attacks[threat.attack]})
        stored = Record.read(shipped.folder(SHIPPED / "results"))
        if not specs and not any(stored.finished(task) for task in tasks):
            raise InputError(f"No defense is stored for {tasks[0]}. Name some in the command.")
        return cls(benchmark, stored, tasks, specs, tried, unsuited, runtime)

    def run(self, results: Path, train: Train) -> tuple[Leaderboard, Path]:
        """Train what the stored results lack. Return the leaderboard, and the audit's folder."""
        record, trained = copy.deepcopy(self.stored), list[dict[str, Any]]()

        def noting(cells: list[dict[str, Any]]) -> Any:
            trained.extend(cells)
            return train(cells)

        runner = Runner(self.benchmark, record, self.runtime, results, noting)
        runner.run(self.defenses, self.tasks, with_stored=bool(self.attacks))
        folder = results / self._name()
        leaderboard = Leaderboard(self.benchmark, record)
        leaderboard.save(folder / SUBFOLDER)
        if trained:
            path = folder / f"{folder.name}.yaml"
            study_file.write_file(path, self._study(trained))
            saved.record(path, results)
        return leaderboard, folder

    def _name(self) -> str:
        labels = [*self.defenses, *self.attacks]
        usual = list(self.tasks) == self.benchmark.used_as("ranked", "held_out")
        plain = usual and not (self.defenses and self.attacks) and labels == list(map(slug, labels))
        return saved.name_of(labels, None if plain else [labels, list(self.tasks)])

    def _study(self, cells: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return a study of all these cells, which `fl bundle` can pack."""
        steps = {self.benchmark.search_seed: "search"}
        steps |= dict.fromkeys(self.benchmark.report_seeds, "report")
        grids: dict[str, Any] = {}
        for cell in cells:
            own = {key: value for key, value in cell.items() if key not in self.runtime}
            grids.setdefault(steps.get(cell["seed"], "tuning"), {"cells": []})["cells"].append(own)
        table = {
            "title": "Final accuracy on the report seeds",
            "grid": "report",
            "rows": ["dataset", "defense", "lr", "worker_momentum", "attack", "knowledge"],
            "columns": "malicious",
            "marks": False,
        }
        return {
            "description": f"What this audit added to Benchmark {self.benchmark.version}.",
            "settings": dict(self.runtime),
            "tables": {"reported": table},
            "figures": {},
            "grids": grids,
        }


def _nothing_to_run(benchmark: Benchmark, unsuited: Sequence[str]) -> str:
    if not unsuited:
        return "Name a defense, as in `fl audit fedgram`, or an attack, with --attack."
    (task,) = benchmark.used_as("backdoors")
    return (
        f"{unsuited[0]} suits none of these tasks. Backdoors run with --benchmark {task}, and all "
        "other attacks without it."
    )
