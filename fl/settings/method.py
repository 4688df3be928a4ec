"""What attacks and defenses have in common: a name, a version and typed parameters."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

from fl.errors import InputError
from fl.settings.baseline import BASELINE, differing
from fl.settings.values import Strict, validated


@dataclass(frozen=True)
class Context:
    """What a method's defaults and conditions may depend on."""

    n: int
    """Updates that reach the method in a round."""
    attackers: int = 0
    """Attackers expected in a round. Only the papers' defaults may use it."""
    most_attackers: int = 0
    """What 99% of the rounds do not exceed. 0 under `protocol: authors`, whose constants stay."""
    preset: str = "fedgram"
    protocol: str = "standard"
    dataset: str | None = None
    model: str | None = None
    knowledge: str = "benign"
    weighting: str = "equal"
    text: bool = False
    """Whether the inputs are text."""
    finetune: str = "all"
    n_setting: str = "per_round"
    """What a user changes to have more updates in a round."""
    partial_rounds: str | None = None
    """If rounds may lack some clients, what a user sets to have them all."""
    can_broadcast: bool = True
    """Whether a defense may change the global model before the clients receive it."""
    grouped: bool = False
    """Whether a defense sees only the means of groups. The counts above are then of groups."""
    rounds: int | None = None
    """The length of the run. It is None on a user's own server."""
    attacked: bool = True
    """Whether the cell has an attack. Only the papers' defaults may use it."""
    attacked_rounds: range = range(1, 2001)
    """The numbers of the rounds in which attackers attack."""
    watched: bool = False
    """Whether the method is the cell's `watch`: a backdoor that is measured but not planted."""


class Method(Strict):
    """The fields are the parameters; the docstring gives the formula and the source."""

    role: ClassVar[str]
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    version: ClassVar[int] = 1
    """Raise it when the method's numbers change: its cells then show as stale."""
    unverified: ClassVar[str | None] = None
    """If the method has not shown what it was published for, one sentence that says what is
    missing. Lists, the manual, tables and audits then mark it as unverified.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        # State kept here would be missing from checkpoints, and changed by an attack's rehearsals.
        memory = "view.memory" if getattr(self, "role", None) == "attack" else "server.memory"
        raise InputError(
            f"{type(self).__name__} cannot set self.{name}: a method holds only its parameters. "
            f"Keep state in {memory}['{name}']."
        )

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        """Defaults that depend on the cell: its size, preset or protocol."""
        return {}

    @classmethod
    def build(cls, given: Mapping[str, Any], context: Context) -> Self:
        method = validated(cls, {**cls.defaults(context), **given}, f"{cls.name} parameter")
        method.check(context)
        return method

    def check(self, context: Context) -> None:
        """Raise InputError if the method cannot run in this context."""

    def check_network(self, network: Any) -> None:
        """Raise InputError if the method cannot work on this `Network`. It runs before round 1."""

    def parts(self) -> tuple["Method", ...]:
        """Other methods that this one runs. Their versions count as its own."""
        return ()

    def files(self) -> tuple[str, ...]:
        """Data sets that the method reads besides the cell's own, by name or path."""
        return ()

    def describe(self, *, defaults: bool = True) -> dict[str, Any]:
        """The name and parameters as JSON. Without `defaults`, only those that an id holds."""
        values = self.model_dump(mode="json")
        if not defaults:
            # A plugin's own defaults are in its code, whose change makes its cells stale.
            changed = self.model_dump(mode="json", exclude_defaults=True)
            own, baseline = _own_fields(type(self))
            ours = {key: value for key, value in values.items() if key not in own}
            values = differing(ours, baseline) | {k: v for k, v in changed.items() if k in own}
        return {"name": self.name, **values}


@cache
def _own_fields(method: type[Method]) -> tuple[set[str], dict[str, Any]]:
    """The parameters that a plugin declares itself, and the baseline of the others."""
    own: set[str] = set()
    for part in method.__mro__:
        if not part.__module__.startswith("fl."):
            own.update(inspect.get_annotations(part))
        elif (key := _baseline_key(part)) in BASELINE:
            return own, BASELINE[key]
    return own, {}


def _baseline_key(method: Any) -> str:
    return f"{method.role}:{method.name}" if "name" in vars(method) else method.__name__


def with_parts(methods: Iterable[Method]) -> Iterator[Method]:
    for method in methods:
        yield method
        yield from with_parts(method.parts())
