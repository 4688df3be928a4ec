"""What is tuned for one defense, the seeded draws of it, and the settings that a draw gives."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from fl.errors import InputError
from fl.settings import registry
from fl.settings.method import Method
from fl.settings.ranges import Choice, Range, is_whole, ranges_of
from fl.settings.schema import Settings
from fl.streams import stream
from fl.tuning.protocol import CLIENT_RANGES, spelled

Values = dict[str, Any]
"""A value for each tuned parameter, by the name that tables give it."""


class Parameter(NamedTuple):
    name: str
    """Its name in tables: `lr`, `defense.factor` or, in a chain, `defense.clip.factor`."""
    range: Range | Choice
    default: Any
    whole: bool = False
    stage: int | None = None
    """In a chain, the position of its stage."""


class Space:
    """The parameters of a cell that have a range and that the user has left open.

    Args:
        given: The cell's settings as the user wrote them.
        settings: The same with all defaults filled in.
        fixed: The client settings that are not tuned.
    """

    def __init__(
        self, given: Mapping[str, Any], settings: Settings, fixed: Collection[str]
    ) -> None:
        self.defense = defense_of(given)
        self.parameters = [
            Parameter(name, range.around(getattr(settings, name)), getattr(settings, name))
            for name, range in CLIENT_RANGES.items()
            if name not in fixed
        ]
        spec = registry.as_mapping("defense", self.defense)
        if spec["name"] != "chain":
            self.parameters += _open_parameters(settings.defense, spec, "defense", None)
        else:
            names = [stage.name for stage in settings.defense.parts()]
            for position, stage in enumerate(settings.defense.parts()):
                owner = stage.name if names.count(stage.name) == 1 else f"stage{position + 1}"
                written = registry.as_mapping("defense", spec["stages"][position])
                self.parameters += _open_parameters(stage, written, f"defense.{owner}", position)
        start = settings.init_from
        self._pretraining = start if isinstance(start, Settings) else None

    def draw(self, number: int, attempt: int = 0) -> Values:
        """Return a draw. Draw 0 is the defaults.

        Each parameter has a random stream of its own. So all defenses try the same rates, and a
        larger budget keeps the draws of a smaller one.
        """
        if number == 0:
            return {one.name: one.default for one in self.parameters}
        return {
            one.name: one.range.at(stream(0, one.name, number, attempt).random(), one.whole)
            for one in self.parameters
        }

    def changes(self, values: Values) -> dict[str, Any]:
        """Return the settings that give a cell with this defense the values of a draw."""
        changes = {one.name: values[one.name] for one in self.parameters if one.stage is None}
        if in_stages := [one for one in self.parameters if one.stage is not None]:
            stages = [registry.as_mapping("defense", stage) for stage in self.defense["stages"]]
            for one in in_stages:
                stages[one.stage or 0][one.name.rpartition(".")[2]] = values[one.name]
            changes["defense.stages"] = stages
        if self._pretraining and "worker_momentum" in changes:
            # The pretraining would inherit it, and defenses would start from different models.
            changes["init_from.worker_momentum"] = self._pretraining.worker_momentum
        return changes


def defense_of(given: Mapping[str, Any]) -> Any:
    """Return the defense of these settings as one value, with the parameters that they set."""
    dotted = {key: value for key, value in given.items() if str(key).startswith("defense.")}
    return spelled("defense", given.get("defense", "fedavg"), dotted)


def _open_parameters(
    method: Method, written: Collection[str], owner: str, stage: int | None
) -> Iterator[Parameter]:
    for name, declared in ranges_of(type(method)).items():
        if name in written:
            continue
        default = method.describe()[name]
        try:
            range = declared.around(default)
        except InputError as error:
            raise InputError(f"{method.name} cannot tune '{name}'. {error}") from None
        whole = is_whole(type(method).model_fields[name].annotation)
        yield Parameter(f"{owner}.{name}", range, default, whole, stage)
