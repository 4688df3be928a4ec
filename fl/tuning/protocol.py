"""The terms on which all defenses are tuned: a study's `tune`, or the options of `fl tune`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from fl.errors import InputError
from fl.settings import registry
from fl.settings.ranges import Choice, Range
from fl.settings.values import Share, Strict, validated

CLIENT_RANGES: dict[str, Range | Choice] = {
    "lr": Range(0.1, 4, log=True, relative=True),
    "worker_momentum": Choice(0.0, 0.5, 0.9),
}
"""The settings that are tuned for every defense, besides its own parameters."""
FIRST_SEED = 9000
"""The first seed of the draws' cells. It is far from the seeds that people report."""
VALIDATION = 0.1
"""The share of the training set that scores the draws, unless the settings give one."""


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Protocol(Strict):
    budget: Annotated[int, Field(gt=0, le=1000)] = 8
    """The number of draws for each defense, including draw 0, which is its defaults."""
    against: Annotated[tuple[Any, ...], BeforeValidator(_listed)] = ()
    """The attacks that each draw faces. It always runs with no attack too."""
    fixed: Annotated[tuple[Literal["lr", "worker_momentum"], ...], BeforeValidator(_listed)] = ()
    """The client settings that are not tuned."""
    seeds: Annotated[int, Field(gt=0, le=100)] = 1
    """The number of seeds over which a draw's accuracy under an attack is averaged."""
    share: Annotated[Share, Field(gt=0)] | None = None
    """The share of attackers in the draws. By default the largest of the attacked cells."""

    @classmethod
    def of(cls, given: Any) -> Self:
        if not isinstance(given, Mapping):
            raise InputError(
                f"'tune' cannot be {given!r}: write it as {{budget: 8, against: [lie, fang]}}."
            )
        return validated(cls, given, "tuning option")

    @property
    def tuning_seeds(self) -> range:
        return range(FIRST_SEED, FIRST_SEED + self.seeds)

    @property
    def attacks(self) -> dict[str, Any]:
        """The setting `attack` of a draw's cells, by label. The first is no attack."""
        specs = (spelled("attack", attack) for attack in ("none", *self.against))
        return {label_of(spec): spec for spec in specs}


def spelled(role: str, method: Any, dotted: Mapping[str, Any] | None = None) -> Any:
    """Merge a method and parameters such as `defense.f` into one value, under its own name."""
    spec = registry.as_mapping(role, method)
    spec |= {key.removeprefix(f"{role}."): value for key, value in (dotted or {}).items()}
    spec["name"] = registry.lookup(role, spec["name"]).name
    if spec["name"] == "chain":
        spec["stages"] = [spelled(role, stage) for stage in spec["stages"]]
    return spec if len(spec) > 1 else spec["name"]


def label_of(spec: Any) -> str:
    """A method's setting as `name`, `name(key=value)` or `a+b`."""
    if isinstance(spec, str):
        return spec
    if spec["name"] == "chain":
        return "+".join(map(label_of, spec["stages"]))
    parameters = ", ".join(f"{key}={value}" for key, value in spec.items() if key != "name")
    return f"{spec['name']}({parameters})" if parameters else spec["name"]
