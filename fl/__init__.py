"""Gauntlet: does this defense hold against these attacks, on this data?

The names in `__all__` are the public Python interface. Each loads on first use, so that
importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from fl.attacks.base import Attack, View
    from fl.attacks.learned import LearnedBackdoor
    from fl.defenses.base import Defense, Server
    from fl.defenses.standalone import aggregate
    from fl.defenses.updates import Updates
    from fl.engine.runner.api import run
    from fl.errors import InputError
    from fl.launch.sweep import sweep
    from fl.report.load.plugin_metrics import register_metric
    from fl.report.load.summary import load
    from fl.settings.ranges import Choice, Range
    from fl.settings.registry import register, register_dataset, register_model

_HOMES = {
    "Attack": "fl.attacks.base",
    "Choice": "fl.settings.ranges",
    "Defense": "fl.defenses.base",
    "InputError": "fl.errors",
    "LearnedBackdoor": "fl.attacks.learned",
    "Range": "fl.settings.ranges",
    "Server": "fl.defenses.base",
    "Updates": "fl.defenses.updates",
    "View": "fl.attacks.base",
    "aggregate": "fl.defenses.standalone",
    "load": "fl.report.load.summary",
    "register": "fl.settings.registry",
    "register_dataset": "fl.settings.registry",
    "register_metric": "fl.report.load.plugin_metrics",
    "register_model": "fl.settings.registry",
    "run": "fl.engine.runner.api",
    "sweep": "fl.launch.sweep",
}

__all__ = [
    "Attack",
    "Choice",
    "Defense",
    "InputError",
    "LearnedBackdoor",
    "Range",
    "Server",
    "Updates",
    "View",
    "aggregate",
    "load",
    "register",
    "register_dataset",
    "register_metric",
    "register_model",
    "run",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
