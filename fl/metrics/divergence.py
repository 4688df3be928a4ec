"""A diverged model has lost, however good it was before. This is the one rule for its metrics."""

from collections.abc import Mapping
from typing import Any

AT_CHANCE = (
    *("final_accuracy", "late_accuracy", "validation_accuracy"),
    *("balanced_accuracy", "macro_f1", "worst_class_accuracy"),
)
"""These count as chance at best."""
_UNDEFINED = (
    *("attack_success", "unpoisoned_success", "lifespan", "lifespan_is_lower_bound"),
    "client_spread",
)
_PICKED = ("best_accuracy", "selected_accuracy")
"""These come from a round before it diverged, if there was one."""


def as_lost(result: Mapping[str, Any]) -> dict[str, Any]:
    """A result as it counts, from one that holds the measures of the last sound model."""
    if result["status"] != "diverged":
        return dict(result)

    def capped(value: float | None) -> float | None:
        return None if value is None else min(value, result["chance"])

    lost = AT_CHANCE + (_PICKED if result["rounds_done"] == 1 else ())
    metrics = {
        name: None if name in _UNDEFINED else capped(value) if name in lost else value
        for name, value in result["metrics"].items()
    }
    scored = {**result, "metrics": metrics}
    if "class_accuracy" in result:
        scored["class_accuracy"] = dict.fromkeys(result["class_accuracy"])
    return scored
