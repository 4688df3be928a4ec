"""What an audit covers: the defenses, the other settings, the shares of attackers and the seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from fl.errors import InputError
from fl.launch.logging import log
from fl.launch.tune import tune
from fl.settings.schema import Settings
from fl.settings.values import spelling
from fl.store.identity import Cell
from fl.studies.study import about
from fl.tuning.protocol import Protocol, label_of, spelled

ORACLE = "oracle"
SHARES = (0.1, 0.2, 0.3, 0.4)
_USUAL_SHARE = 0.2
_MIN_TRIAL_ROUNDS = 50
"""A short trial run has at least this many attacked rounds, unless the full run has fewer."""
_SET_BY_THE_AUDIT = {
    "defense": "Give the defense as the first argument",
    "attack": "To narrow the suite, use --attack",
    "watch": "Each backdoor of the suite is measured by its own trigger",
}


@dataclass(frozen=True)
class Depth:
    """How thoroughly an audit searches.

    Its `repr` is hashed into the name of an audit's folder, so renaming it or a field moves those.
    """

    strengths: tuple[float, ...]
    """The factors by which each attack's default strength is multiplied."""
    search_seeds: int
    finalists: int
    """How many attacks go on from a short trial run to a full run."""
    backdoors: int
    """How many backdoors go on to a full run."""
    leaders: int
    """How many of the worst attacks are tried at the other shares."""
    report_seeds: int = 3


QUICK = Depth(strengths=(1, 4), search_seeds=1, finalists=6, backdoors=3, leaders=3)
FULL = Depth(strengths=(0.5, 1, 2, 4, 16), search_seeds=2, finalists=12, backdoors=6, leaders=6)


@dataclass(frozen=True)
class Scope:
    given: Mapping[str, Any]
    """The settings that all cells start from."""
    defenses: Mapping[str, Any]
    """The value of the setting `defense` for each audited defense, by its label."""
    settings: Settings
    """`given` with all defaults filled in. The whole suite runs at its share `malicious`."""
    shares: tuple[float, ...]
    depth: Depth
    protocol: Protocol | None = None
    """How the defenses were tuned, if they were."""
    tuning: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What `fl tune` found for each of them and for the oracle, by label."""

    @classmethod
    def of(
        cls,
        defenses: Sequence[Any],
        given: Mapping[str, Any],
        depth: Depth,
        shares: Sequence[float] = (),
    ) -> Self:
        """Check every defense at every share before anything is trained."""
        for owner in (str(k).split(".")[0] for k in given if not str(k).startswith("defense.")):
            if owner in _SET_BY_THE_AUDIT:
                raise InputError(f"An audit sets '{owner}' itself. {_SET_BY_THE_AUDIT[owner]}.")
        specs, given = labelled(
            defenses, {"malicious": _USUAL_SHARE, **_digits_size(given), **given}
        )
        settings = Cell.of(given).settings
        tried = tuple(sorted({settings.malicious, *(shares or SHARES)}))
        for share in tried:
            with about(f"At the attacker share {share:g} (see malicious= and --share)"):
                for spec in specs.values():
                    cell = Cell.of({**given, "defense": spec, "malicious": share})
                    _check_attackers(cell.settings)
        return cls(given, specs, settings, tried, depth)

    def tuned(
        self, protocol: Protocol, results: Path, train: Callable[[list[dict[str, Any]]], object]
    ) -> Self:
        """Tune the defenses and the oracle at the main share. Return the scope with the choices."""
        if used := {*self.search_seeds, *self.report_seeds}.intersection(protocol.tuning_seeds):
            raise InputError(f"The seed {min(used)} is kept for tuning. Start from another seed.")
        protocol = protocol.model_copy(update={"share": self.settings.malicious})
        log("Audit: tuning comes first, before its phases.")
        found = tune({**self.defenses, ORACLE: ORACLE}, self.given, protocol, results, train)
        return replace(self, protocol=protocol, tuning=found)

    def chosen(self, defense: str) -> Mapping[str, Any]:
        """Return the settings that tuning chose for the defense with this label, if any."""
        return self.tuning[defense]["chosen"] if self.tuning else {}

    @property
    def search_seeds(self) -> range:
        return range(self.settings.seed, self.settings.seed + self.depth.search_seeds)

    @property
    def report_seeds(self) -> range:
        return range(self.search_seeds.stop, self.search_seeds.stop + self.depth.report_seeds)

    @property
    def trial_rounds(self) -> int:
        """The length of the runs after which harmless attacks are dropped."""
        return min(self.settings.rounds, self._after(max(_MIN_TRIAL_ROUNDS, self._attacked // 3)))

    @property
    def attack_stop(self) -> int:
        """The round after which a backdoor's attackers stop, so that its lifespan shows."""
        return self.settings.attack_stop or self._after(max(1, 2 * self._attacked // 3))

    @property
    def _attacked(self) -> int:
        return self.settings.rounds - self.settings.attack_start + 1

    def _after(self, attacked: int) -> int:
        return self.settings.attack_start - 1 + attacked


def labelled(
    defenses: Sequence[Any], given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the defenses, and move settings such as `defense.f` into each of them.

    Return the defenses by their labels, and the other settings.
    """
    parameters = {key: value for key, value in given.items() if str(key).startswith("defense.")}
    others = {key: value for key, value in given.items() if key not in parameters}
    for defense in defenses:  # This loads the plugins, too.
        Cell.of({**others, "defense": defense, **parameters})
    specs = [spelled("defense", defense, parameters) for defense in defenses]
    return {label_of(spec): spec for spec in specs}, others


def _digits_size(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return smaller default settings for digits, which has too few examples for many clients."""
    if spelling(str(given.get("dataset", "digits"))) != "digits" or "preset" in given:
        return {}
    size: dict[str, Any] = {"rounds": 30, "eval_every": 10}
    if "clients" not in given:
        size |= {"clients": 40, "per_round": 20}
    return size if "local_epochs" in given else size | {"local_steps": 2}


def _check_attackers(settings: Settings) -> None:
    attackers = settings.attacker_count
    clients = settings.per_round if settings.attackers == "count" else settings.clients
    if not 0 < attackers < clients:
        raise InputError(f"{attackers} of {clients} clients attack, and an audit needs both kinds.")
    if settings.attack_start > settings.rounds:
        raise InputError(f"attack_start is after the last round, {settings.rounds}.")
