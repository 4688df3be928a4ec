"""The metrics of a diverged cell. It counts as failed, however good its model was before."""

from collections.abc import Mapping
from typing import Any

AT_CHANCE = (
    *("final_accuracy", "late_accuracy", "validation_accuracy"),
    *("balanced_accuracy", "macro_f1", "worst_class_accuracy"),
)
"""In a diverged cell, these metrics are capped at the accuracy of guessing."""
_UNDEFINED = (
    *("attack_success", "unpoisoned_success", "lifespan", "lifespan_is_lower_bound"),
    "client_spread",
)
_PICKED = ("best_accuracy", "selected_accuracy")
"""These come from a round before the divergence, so they are capped only if there was none."""


def as_lost(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the result with the metrics of a diverged cell capped or removed.

    The given result holds the metrics of the last model before the divergence.
    """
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
