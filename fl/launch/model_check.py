"""Building the models of planned cells, to see whether each cell can use its own."""

from pathlib import Path
from typing import Any

from fl.engine.preflight import check_network, load_start
from fl.errors import InputError
from fl.models.building import build_for
from fl.models.network import Network
from fl.settings.resolve import resolve
from fl.settings.schema import Settings, affecting


def first_error(questions: list[dict[str, Any]]) -> str | None:
    """Say why the first unfit cell cannot run. Each has an id, settings, shape and classes."""
    built: dict[tuple[object, ...], Network] = {}

    def network(s: Settings, shape: tuple[int, ...], classes: int) -> Network:
        building = [getattr(s, name) for name in affecting("model", "lora")]
        key = shape, classes, s.batch_size == 1, *building
        if key not in built:
            built[key] = build_for(s, shape, classes)
        return built[key]

    for question in questions:
        inputs = tuple(question["shape"]), question["classes"]
        try:
            s = resolve(question["settings"])
            own = network(s, *inputs)
            check_network(s, own)
            if isinstance(start := s.init_from, str):
                load_start(s, own, Path(start))
            elif (
                start
                and start.dataset == s.dataset
                and network(start, *inputs).shapes != own.shapes
            ):
                raise InputError(f"init_from: the model '{start.model}' does not fit '{s.model}'.")
        except InputError as error:
            return f"Cell {question['id']}: {error}"
    return None
