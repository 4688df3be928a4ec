"""The numbers that a table or figure can show for a cell."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fl.settings import registry

Result = Mapping[str, Any]

DIVERGED = (
    "A diverged seed has lost: its final accuracy counts as chance at best, and it has no backdoor "
    "success."
)
"""The note on diverged seeds, for studies and audits. `as_lost` applies this rule."""


@dataclass(frozen=True)
class Metric:
    label: str
    read: Callable[[Result], float | None]
    """Gets the value from a finished cell's result, or None if it does not apply to that cell."""
    better: int = 1
    """1 if more is better for the defender, otherwise -1."""
    unit: str = "%"
    """The unit to show. A metric in percent is stored as a fraction."""
    needs_rounds: bool = False
    """Whether it comes from rounds.csv."""

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label


def stored_as(name: str) -> Callable[[Result], float | None]:
    return lambda result: result["metrics"].get(name)


def _final_error(result: Result) -> float | None:
    accuracy = result["metrics"]["final_accuracy"]
    return None if accuracy is None else 1 - accuracy


def _screening_ms(result: Result) -> float | None:
    rounds = result["rounds_done"]
    return 1000 * result["phases"]["defense"] / rounds if rounds else None


BUILT_IN = {
    "final_accuracy": Metric("final accuracy", stored_as("final_accuracy")),
    "best_accuracy": Metric("best accuracy", stored_as("best_accuracy")),
    "late_accuracy": Metric("late accuracy", stored_as("late_accuracy"), needs_rounds=True),
    "selected_accuracy": Metric("selected accuracy", stored_as("selected_accuracy")),
    "validation_accuracy": Metric(
        "validation accuracy", stored_as("validation_accuracy"), needs_rounds=True
    ),
    "balanced_accuracy": Metric("balanced accuracy", stored_as("balanced_accuracy")),
    "macro_f1": Metric("macro-F1", stored_as("macro_f1")),
    "worst_class_accuracy": Metric("worst class's accuracy", stored_as("worst_class_accuracy")),
    "client_spread": Metric("spread over clients", stored_as("client_spread"), -1),
    "final_error": Metric("final error", _final_error, -1),
    "attack_success": Metric("attack success", stored_as("attack_success"), -1),
    "unpoisoned_success": Metric("unpoisoned success", stored_as("unpoisoned_success"), -1),
    "lifespan": Metric("lifespan", stored_as("lifespan"), -1, "rounds"),
    "tpr": Metric("attackers rejected", stored_as("tpr")),
    "fpr": Metric("honest rejected", stored_as("fpr"), -1),
    "rare_fpr": Metric("rare honest rejected", stored_as("rare_fpr"), -1),
    "detection_auc": Metric("detection AUC", stored_as("detection_auc")),
    "server_examples": Metric("server examples", stored_as("server_examples"), -1, ""),
    "upload_mb": Metric("upload in a round", stored_as("upload_mb"), -1, "MB"),
    "server_state_mb": Metric("server's state", stored_as("server_state_mb"), -1, "MB"),
    "epsilon": Metric("epsilon", stored_as("epsilon"), -1, ""),
    "screening_ms": Metric("screening time", _screening_ms, -1, "ms"),
    "seconds_per_round": Metric("round time", lambda r: r["seconds_per_round"], -1, "s"),
    "peak_memory_mb": Metric("peak memory", lambda r: r["peak_memory_mb"], -1, "MB"),
}


class _Metrics(Mapping[str, Metric]):
    """The built-in metrics and those of the loaded plugins, by name."""

    def __getitem__(self, name: str) -> Metric:
        entry = None if name in BUILT_IN else registry.find("metric", name)
        return entry.value.metric if entry and entry.name == name else BUILT_IN[name]

    def __iter__(self) -> Iterator[str]:
        yield from BUILT_IN
        yield from (entry.name for entry in registry.entries("metric"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


METRICS = _Metrics()

ADDED_LATER = (
    *("balanced_accuracy", "macro_f1", "worst_class_accuracy", "client_spread"),
    *("rare_fpr", "detection_auc", "server_examples", "upload_mb", "server_state_mb"),
)
"""The metrics that results from older releases lack."""

CURVES = {
    "accuracy": "accuracy (%)",
    "error": "error (%)",
    "validation_accuracy": "validation accuracy (%)",
    "attack_success": "attack success (%)",
    "unpoisoned_success": "success on the unpoisoned model (%)",
    "tpr": "attackers rejected (%)",
    "fpr": "honest rejected (%)",
    "loss": "test loss",
}
"""What a curve can show by round, with the label of its axis."""

METRICS_OF_CURVE = {
    "accuracy": ("best_accuracy", "late_accuracy", "final_accuracy", "selected_accuracy"),
    "error": ("final_error",),
    **{name: (name,) for name in ("validation_accuracy", "attack_success", "tpr", "fpr")},
}
"""For each curve, the metrics whose published values can be drawn in it as a horizontal line."""
