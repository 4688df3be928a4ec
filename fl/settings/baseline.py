"""The frozen values that a cell's id leaves out, so that the live defaults are free to change.

No value in baseline.json ever changes. A new setting or parameter is added there with the value
that gives the behaviour from before it existed, which is also what older results are read with.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

BASELINE: dict[str, dict[str, Any]] = json.loads(
    files("fl.settings").joinpath("baseline.json").read_bytes()
)
"""For `settings`, each group of settings, each `role:name`, and the bases that plugins extend."""


def differing(values: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    return {key: v for key, v in values.items() if key not in baseline or v != baseline[key]}
