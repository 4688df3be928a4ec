"""The attacks of an audit: every registered one that can run in the cell, a plugin's too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fl.attacks.base import Attack
from fl.audit.scope import Scope
from fl.errors import InputError
from fl.report.axes import text
from fl.settings import registry
from fl.settings.method import Method
from fl.store.identity import Cell

SHORTENED: dict[str, dict[str, Any]] = {
    "a3fl": {"passes": 10, "unlearn_epochs": 1},
    "iba": {"width": 8, "epochs": 3, "generator_lr": 0.01},
}
"""At their authors' counts, one cell of these attacks can cost more than the rest of an audit."""
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "adaptive": [{}, {"goal": "erase", "queries": 12}, {"goal": "loss", "queries": 12}],
    "camouflage": [{}, {"examples": 100, "quantile": 1.0}],
    "impostor": [{}, {"aim": "trend"}, {"aim": "loss"}],
}
"""The forms in which an attack is tried, where it has several."""
_SELF_TUNED = (
    *("adaptive", "adaptive_backdoor", "agr_tailored", "optimized_lie", "optimized_ipm"),
    *("krum_adaptive", "xmam_adaptive", "impostor"),
)
"""These find their own strength, so no other is tried."""


@dataclass(frozen=True)
class Trial:
    """An attack at one strength."""

    name: str
    strength: float | None = None
    """None for the default."""
    backdoor: bool = False
    variant: tuple[tuple[str, Any], ...] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that are not the attack's defaults."""
        strength = {} if self.strength is None else {"strength": self.strength}
        return SHORTENED.get(self.name, {}) | dict(self.variant) | strength

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": self.name} | self.parameters

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{k}={text(v)}" for k, v in self.parameters.items())])


@dataclass(frozen=True)
class Suite:
    trials: list[Trial]
    left_out: dict[str, str]
    """The reason, by attack."""


def suite_for(scope: Scope, only: Sequence[str] = (), skip: Sequence[str] = ()) -> Suite:
    """An attack that is asked for by name must run. Any other that cannot is left out."""
    asked, skipped = ({registry.lookup("attack", n).name for n in names} for names in (only, skip))
    trials, left_out = [], {}
    for entry in registry.entries("attack"):
        name = entry.name
        if not entry.value.hostile:
            continue
        if name in skipped or (asked and name not in asked):
            left_out[name] = "Not asked for."
            continue
        try:
            attack = Cell.of({**scope.given, "attack": name}).settings.attack
        except InputError as error:
            if name in asked:
                raise
            left_out[name] = str(error)
            continue
        if attack.files() and name not in asked:
            left_out[name] = "It needs a data set of its own, so it runs only with --attack."
            continue
        backdoor = entry.value.backdoor_test is not Attack.backdoor_test
        trials += [
            Trial(name, value, backdoor, tuple(variant.items()))
            for variant in VARIANTS.get(name, [{}])
            for value in _strengths(attack, scope)
        ]
    if not trials:
        raise InputError("No attack is left to try.")
    return Suite(trials, left_out)


def _strengths(attack: Method, scope: Scope) -> list[float | None]:
    usual = getattr(attack, "strength", None)
    if attack.name in _SELF_TUNED or not isinstance(usual, int | float):
        return [None]
    return [None if factor == 1 else factor * usual for factor in scope.depth.strengths]
