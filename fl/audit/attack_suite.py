"""The attacks of an audit: all registered attacks that can run in its cell, including plugins."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.audit.scope import Scope
from fl.errors import InputError
from fl.report.load.axes import text
from fl.settings import registry
from fl.settings.imports import own_modules
from fl.settings.method import Method
from fl.store.identity import Cell

SHORTENED: dict[str, dict[str, Any]] = {
    "a3fl": {"passes": 10, "unlearn_epochs": 1},
    "iba": {"width": 8, "epochs": 3, "generator_lr": 0.01},
}
"""Cheaper parameters for two attacks.

With their authors' values, one cell of either can cost more than all the rest of an audit.
"""
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "adaptive": [{}, {"goal": "erase", "queries": 12}, {"goal": "loss", "queries": 12}],
    "camouflage": [{}, {"examples": 100, "quantile": 1.0}],
    "impostor": [{}, {"aim": "trend"}, {"aim": "loss"}],
    "mole": [
        {},
        {"aim": "trend", "load": 0.45, "bait": 0, "power": -0.1},
        {"aim": "trend", "bait": 0.5},
    ],
    "smuggler": [{}, {"load": "wide_trigger"}, {"load": "trend", "carried": 0.1}],
}
"""For each attack that is tried in several forms, the parameters of each form."""
_SELF_TUNED = (
    *("adaptive", "adaptive_backdoor", "agr_tailored", "optimized_lie", "optimized_ipm"),
    *("krum_adaptive", "xmam_adaptive", "burrow", "impostor", "mole", "smuggler"),
)
"""The attacks that search for their own strength, so the audit does not vary it."""


@dataclass(frozen=True)
class AttackConfig:
    """An attack in one form and at one strength."""

    name: str
    strength: float | None = None
    """None stands for the attack's default strength."""
    backdoor: bool = False
    variant: tuple[tuple[str, Any], ...] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters that the audit sets. All others keep their defaults."""
        strength = {} if self.strength is None else {"strength": self.strength}
        return SHORTENED.get(self.name, {}) | dict(self.variant) | strength

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": self.name} | self.parameters

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{k}={text(v)}" for k, v in self.parameters.items())])


@dataclass(frozen=True)
class Suite:
    attacks: list[AttackConfig]
    left_out: dict[str, str]
    """For each attack that is not tried, the reason."""
    own: Sequence[str] = ()
    """The names of those that are tried and come from the user's `plugins`."""


def suite_for(scope: Scope, only: Sequence[str] = (), skip: Sequence[str] = ()) -> Suite:
    """Build the suite from the attacks in `only`, or from all attacks, without those in `skip`.

    The user's own attacks join it whatever `only` says. An attack that cannot run with these
    settings is left out, or is an error if `only` names it.
    """
    asked, skipped = ({registry.lookup("attack", n).name for n in names} for names in (only, skip))
    attacks, left_out, own = [], {}, own_attacks(scope.settings.plugins)
    for entry in registry.entries("attack"):
        name = entry.name
        if not entry.value.hostile:
            continue
        if name in skipped or (asked and name not in asked | own):
            left_out[name] = "Not asked for."
            continue
        try:
            attack = Cell.of({**scope.given, "attack": name}).settings.attack
        except InputError as error:
            if name in asked:
                raise
            left_out[name] = str(error)
            continue
        if attack.files() and name not in asked | own:
            left_out[name] = "It needs a data set of its own, so it runs only with --attack."
            continue
        attacks += [
            AttackConfig(name, value, entry.value.plants_backdoor(variant), tuple(variant.items()))
            for variant in _forms(attack)
            for value in _strengths(attack, scope)
        ]
    if not attacks:
        raise InputError("No attack is left to try.")
    return Suite(attacks, left_out, sorted(own & {attack.name for attack in attacks}))


def own_attacks(plugins: Sequence[Path]) -> set[str]:
    """Return the names of the attacks in the files of `plugins`, or in modules that they import."""
    files = {path.resolve() for path in plugins}
    files |= {module.resolve() for path in files for module in own_modules(path).values()}
    return {
        one.name
        for one in registry.entries("attack")
        if one.origin and one.origin.file in files and one.value.hostile
    }


def _forms(attack: Method) -> list[dict[str, Any]]:
    """Backdoors are tried on both schedules, since longer training is easier to filter."""
    longer = [key for key in ("epochs", "poison_epochs") if getattr(attack, key, None) == "auto"]
    return VARIANTS.get(attack.name, [{}, *({key: "honest"} for key in longer)])


def _strengths(attack: Method, scope: Scope) -> list[float | None]:
    usual = getattr(attack, "strength", None)
    if attack.name in _SELF_TUNED or not isinstance(usual, int | float):
        return [None]
    return [None if factor == 1 else factor * usual for factor in scope.depth.strengths]
