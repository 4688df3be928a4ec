"""Running the benchmark: tune each defense, freeze it, search for its worst attacks, and report.

Whatever the record already holds is not run again. So the same steps resume a run, add a defense,
or try an added attack against every stored defense.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.audit.matchups import Train, trained_rows
from fl.audit.scope import ORACLE
from fl.benchmark import scores
from fl.benchmark.definition import KNOWLEDGE, NO_ATTACK, SERVER_ONLY, Benchmark, Threat
from fl.benchmark.record import Entry, Frozen, Outcome, Record, Trial
from fl.launch.logging import log
from fl.launch.tune import tune
from fl.report.load.axes import grouped
from fl.settings.needs import needs_of
from fl.store.identity import Cell

_FINALISTS = 3
"""The attacks of a tier that go on from the main share to the others."""
_BACKDOORS_REPORTED = 2
_UNMOVED = (ORACLE, SERVER_ONLY)
"""Their models do not depend on what attackers send, so one attack on accuracy stands for all."""

Wanted = Mapping[Entry, Iterable[Trial]]


def cell_of(benchmark: Benchmark, record: Record, entry: Entry, trial: Trial) -> dict[str, Any]:
    """Return the settings of one of the benchmark's cells."""
    return {
        **benchmark.settings_of(entry.task),
        **record.frozen[entry]["settings"],
        "watch" if trial.watched else "attack": benchmark.attacks[trial.threat.attack],
        "knowledge": KNOWLEDGE[trial.threat.tier],
        "malicious": trial.share,
        "seed": trial.seed,
    }


@dataclass(frozen=True)
class Runner:
    benchmark: Benchmark
    record: Record
    runtime: Mapping[str, Any]
    """The settings that say where and how cells run, such as `plugins` and `data_dir`."""
    results: Path
    train: Train
    save: Callable[[], None] = lambda: None
    """It is called whenever the record has grown."""

    def run(
        self, defenses: Mapping[str, Any], tasks: Sequence[str], with_stored: bool = False
    ) -> None:
        """Run these defenses, given by label, and the oracle on these tasks.

        With `with_stored`, all defenses that have finished a task face its added attacks too.
        """
        defenses = {ORACLE: ORACLE, **defenses}
        for task in tasks:
            self._freeze(task, defenses)
        stored = {task: self.record.finished(task) if with_stored else [] for task in tasks}
        entries = [
            Entry(task, name)
            for task in tasks
            for name in dict.fromkeys([*defenses, *stored[task]])
        ]
        for entry in entries:
            added = sorted({threat.attack for threat in self.benchmark.always_run(entry.task)})
            if self.record.frozen[entry]["added"] != added:
                self.record.frozen[entry] |= {"added": added, "finished": False}
        by_use = grouped(entries, lambda entry: self.benchmark.task(entry.task).use == "backdoors")
        self._against_accuracy(by_use.get(False, []))
        self._against_backdoors(by_use.get(True, []))
        for entry in entries:
            self.record.frozen[entry]["finished"] = True
        self.save()

    def _freeze(self, task: str, defenses: Mapping[str, Any]) -> None:
        """Tune the defenses that have no frozen settings on this task yet."""
        new = {
            name: spec for name, spec in defenses.items() if (task, name) not in self.record.frozen
        }
        if not (source := self.benchmark.task(task).tuned_on):
            self._tune(task, new, {})
            return
        self._freeze(source, new)
        carried = {name: self.record.frozen[Entry(source, name)]["settings"] for name in new}
        for momentum, names in grouped(new, lambda name: carried[name]["worker_momentum"]).items():
            specs = {name: carried[name]["defense"] for name in names}
            self._tune(task, specs, {"worker_momentum": momentum})

    def _tune(self, task: str, defenses: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        if not defenses:
            return
        log(f"Benchmark: tuning on {task}.")
        benchmark = self.benchmark
        given = {**self.runtime, **benchmark.settings_of(task), **fixed, "knowledge": KNOWLEDGE[2]}
        protocol = benchmark.tune.model_copy(
            update={"fixed": (*benchmark.task(task).fixed, *fixed)}
        )
        for name, found in tune(defenses, given, protocol, self.results, self.train).items():
            chosen = found["chosen"]
            # Defaults such as f follow the share of attackers. Writing them out at the largest
            # share tells every defense the same bound, and none the true number.
            told = given | {"defense": defenses[name], **chosen, "malicious": benchmark.shares[-1]}
            defense = Cell.of(told).settings.defense
            others = {key: value for key, value in chosen.items() if not key.startswith("defense")}
            self.record.frozen[Entry(task, name)] = Frozen(
                settings={"defense": defense.describe(), **fixed, **others},
                chosen=found["trials"][found["winner"]]["values"],
                draws=[trial["values"] | {"worst": trial["worst"]} for trial in found["trials"]],
                server_data="server_data" in needs_of(defense),
                finished=False,
                added=[],
            )
        self.save()

    def _against_accuracy(self, entries: Sequence[Entry]) -> None:
        benchmark = self.benchmark
        searching = [entry for entry in entries if entry.defense not in _UNMOVED]
        self._measure(
            "no attack, and the search at the main share",
            {entry: self._reporting([NO_ATTACK], 0.0) for entry in entries},
            {
                e: self._searching(benchmark.searched(e.task), benchmark.main_share)
                for e in searching
            },
        )
        for share in benchmark.shares:
            tiers = {entry: self._standing_tiers(entry, share) for entry in searching}
            self._measure(
                f"the search at {share:.0%} attackers",
                {e: self._searching(self._finalists(e, share, tiers[e]), share) for e in searching},
            )
            chosen = {entry: benchmark.searched(entry.task)[:1] for entry in entries}
            for entry in searching:
                added = [
                    one for one in benchmark.always_run(entry.task) if one.tier in tiers[entry]
                ]
                chosen[entry] = [
                    self._worst_first(entry, share, t)[0] for t in tiers[entry]
                ] + added
            self._measure(
                f"the worst attacks at {share:.0%} attackers, on new seeds",
                {entry: self._reporting(threats, share) for entry, threats in chosen.items()},
            )

    def _standing_tiers(self, entry: Entry, share: float) -> list[int]:
        """Return the tiers in which fewer attackers have not already brought it to chance."""
        smaller = max(one for one in (0.0, *self.benchmark.shares) if one < share)
        return [
            tier
            for tier in self.benchmark.tiers
            if not scores.worst_case(self.benchmark, self.record, entry, tier, smaller).at_chance
        ]

    def _finalists(self, entry: Entry, share: float, tiers: Sequence[int]) -> list[Threat]:
        """Return the attacks to search at this share.

        The main share cannot order attacks that all end at chance there, and the attacks of the
        lower tiers change their order where there is a single attacker. So all of those are tried
        at the smallest share, whose worst attacks then go on too.
        """
        benchmark, runs, found = self.benchmark, self.record.runs[entry], []
        smallest, main = benchmark.shares[0], benchmark.main_share
        for tier in tiers:
            at_main = self._worst_first(entry, main, tier)
            found += at_main[:_FINALISTS]
            if share != smallest:
                found += self._worst_first(entry, smallest, tier)[:1]
                continue
            oracle = scores.unattacked(benchmark, self.record, Entry(entry.task, ORACLE))
            for threat in at_main:
                accuracy = runs[Trial(threat, main, benchmark.search_seed)].accuracy
                score = scores.scaled(accuracy, oracle, benchmark.task(entry.task).classes)
                if KNOWLEDGE[tier] == "own" or score <= scores.AT_CHANCE:
                    found.append(threat)
        return found

    def _worst_first(self, entry: Entry, share: float, tier: int) -> list[Threat]:
        """Order the tier's attacks that have run at this share on the search seed."""
        tried = {
            trial.threat: outcome.accuracy
            for trial, outcome in sorted(self.record.runs[entry].items())
            if (trial.threat.tier, trial.share, trial.seed)
            == (tier, share, self.benchmark.search_seed)
        }
        return sorted(tried, key=tried.__getitem__)

    def _against_backdoors(self, entries: Sequence[Entry]) -> None:
        benchmark, share = self.benchmark, self.benchmark.main_share

        def with_controls(trials: list[Trial]) -> list[Trial]:
            return [*trials, *(trial._replace(watched=True) for trial in trials)]

        self._measure(
            "the search for backdoors",
            {e: with_controls(self._searching(benchmark.searched(e.task), share)) for e in entries},
        )
        wanted = {}
        for entry in entries:
            planted = scores.backdoors(self.record, entry, [benchmark.search_seed])
            threats = [one.threat for one in planted[:_BACKDOORS_REPORTED]]
            trials = self._reporting(threats + benchmark.always_run(entry.task), share)
            wanted[entry] = with_controls(trials) + self._reporting([NO_ATTACK], 0.0)
        self._measure("the best backdoors, on new seeds", wanted)

    def _searching(self, threats: Iterable[Threat], share: float) -> list[Trial]:
        return [Trial(threat, share, self.benchmark.search_seed) for threat in threats]

    def _reporting(self, threats: Iterable[Threat], share: float) -> list[Trial]:
        return [Trial(one, share, seed) for one in threats for seed in self.benchmark.report_seeds]

    def _measure(self, phase: str, *parts: Wanted) -> None:
        """Train the cells that the record lacks, in one batch, and add them to it."""
        cells = {
            (entry, trial): {**self.runtime, **cell_of(self.benchmark, self.record, entry, trial)}
            for wanted in parts
            for entry, trials in wanted.items()
            for trial in trials
            if trial not in self.record.runs.get(entry, ())
        }
        if not cells:
            return
        log(f"Benchmark: {phase}.")
        rows = trained_rows(list(cells.values()), self.train)
        for ((entry, trial), given), row in zip(cells.items(), rows, strict=True):
            self.record.note_versions(Cell.of(given).fingerprint())
            success = row["attack_success"]
            self.record.runs.setdefault(entry, {})[trial] = Outcome(
                row["final_accuracy"],
                None if math.isnan(success) else success,
                row["status"] == "diverged",
                row["cell"],
                row["remarks"],
            )
        self.save()
