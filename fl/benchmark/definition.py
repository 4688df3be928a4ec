"""What the benchmark consists of, as config/benchmark.yaml declares it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from fl.attacks.base import Attack
from fl.errors import InputError, unknown
from fl.files import SHIPPED
from fl.settings import registry
from fl.settings.reading import read_yaml
from fl.settings.values import Strict
from fl.tuning.protocol import Protocol, label_of, spelled

KNOWLEDGE = {1: "own", 2: "own", 3: "benign"}
"""The setting `knowledge` in each tier. A tier's worst case also covers the tiers below it."""
BACKDOOR_TIER = 3
SERVER_ONLY, FEDAVG = "server_only", "fedavg"


class Threat(NamedTuple):
    """An attack in a tier. One attack can stand in several tiers, with more or less knowledge."""

    attack: str
    tier: int


NO_ATTACK = Threat("none", 1)


class Task(Strict):
    use: Literal["ranked", "held_out", "backdoors", "large"]
    """A `large` task needs a GPU, and has a ranking of its own."""
    classes: int
    settings: dict[str, Any]
    tuned_on: str | None = None
    """The task whose tuned values it takes over. Only the clients' rate is then tuned."""
    fixed: tuple[Literal["lr", "worker_momentum"], ...] = ()
    """The clients' settings that are the same for all defenses, and are not tuned."""


class Benchmark(Strict):
    version: int
    shares: tuple[float, ...]
    """The shares of attackers, in rising order. Every defense is told the last as its bound."""
    main_share: float
    """The share at which defenses are tuned, all attacks are searched, and backdoors are run."""
    search_seed: int
    report_seeds: tuple[int, ...]
    tune: Protocol
    settings: dict[str, Any]
    tasks: dict[str, Task]
    tiers: dict[int, list[Any]]
    backdoors: list[Any]
    added: list[Any]
    controls: list[Any]
    rivals: list[Any]

    @classmethod
    def shipped(cls) -> Self:
        return cls.model_validate(read_yaml(SHIPPED / "config" / "benchmark.yaml"))

    def task(self, name: str) -> Task:
        if name not in self.tasks:
            raise unknown("task of the benchmark", name, self.tasks)
        return self.tasks[name]

    def settings_of(self, task: str) -> dict[str, Any]:
        """Return a task's settings at the main share, before tuning."""
        return self.settings | self.task(task).settings | {"malicious": self.main_share}

    def changed(self, tasks: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
        """Apply a user's settings over those of one task. `local_epochs` replaces `local_steps`."""
        if len(tasks) > 1:
            raise InputError("An audit with settings or options of your own starts from one task.")
        replaced = "local_steps" if "local_epochs" in given else None
        own = self.settings_of(tasks[0])
        return {key: value for key, value in own.items() if key != replaced} | dict(given)

    def folder(self, results: Path) -> Path:
        return results / f"benchmark-{self.version}"

    def used_as(self, *uses: str) -> list[str]:
        return [name for name, task in self.tasks.items() if task.use in uses]

    @cached_property
    def attacks(self) -> dict[str, Any]:
        """The setting `attack` for each label."""
        tiered = (attack for attacks in self.tiers.values() for attack in attacks)
        return labelled("attack", ["none", *tiered, *self.backdoors, *self.added])

    def searched(self, task: str) -> list[Threat]:
        """Return the threats among which the search chooses on this task."""
        for_backdoors = self.task(task).use == "backdoors"
        tiers = {BACKDOOR_TIER: self.backdoors} if for_backdoors else self.tiers
        return [Threat(label, tier) for tier in tiers for label in labelled("attack", tiers[tier])]

    def always_run(self, task: str) -> list[Threat]:
        """Return the added attacks that suit this task, each in the tiers that it belongs to."""
        threats = []
        for label, spec in labelled("attack", self.added).items():
            given = registry.as_mapping("attack", spec)
            attack = registry.lookup("attack", given["name"]).value
            backdoor = attack.plants_backdoor(given)
            if backdoor == (self.task(task).use == "backdoors"):
                tiers = [BACKDOOR_TIER] if backdoor else tiers_of(attack)
                threats += [Threat(label, tier) for tier in tiers]
        return threats


def tiers_of(attack: type[Attack]) -> list[int]:
    """Place an attack by the hooks that it uses. One that reads updates runs in two tiers."""
    if attack.searches:
        return [3]
    if attack.reads_updates():
        return [2, 3]
    hooks = ("rewrite", "objective", "local_updates")
    return [1 if all(getattr(attack, hook) is getattr(Attack, hook) for hook in hooks) else 2]


def labelled(role: str, methods: list[Any]) -> dict[str, Any]:
    specs = (spelled(role, method) for method in methods)
    return {label_of(spec): spec for spec in specs}
