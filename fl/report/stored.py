"""Reading a finished cell's rounds and arrays, which may be absent, cut or garbled."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fl.metrics.divergence import as_lost
from fl.metrics.lifespan import lifespan
from fl.store.folder import CellFolder

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")

LATE_EVALUATIONS = 5


class Unreadable(Exception):
    """The message names the file, without its folder, and says what is wrong with it."""


def metrics_by_round(folder: CellFolder, result: Mapping[str, Any]) -> dict[str, float | None]:
    """The metrics that result.json lacks and rounds.csv gives."""
    validated = ["validation_accuracy"] if result["settings"]["validation"] else []

    def read() -> Any:
        numbers = folder.read_rounds().drop(columns="notes", errors="ignore").astype(float)
        return numbers[["round", "accuracy", *validated]]

    rounds = read_file(folder.rounds, read)
    if len(rounds) != result["rounds_done"] or rounds.iloc[-1].isna().any():
        raise Unreadable(f"{folder.rounds.name} is damaged")
    from_rounds = {
        **_lifespan(folder, result),
        "late_accuracy": float(rounds["accuracy"].dropna().tail(LATE_EVALUATIONS).mean()),
        "validation_accuracy": float(rounds["validation_accuracy"].iloc[-1]) if validated else None,
    }
    return as_lost({**result, "metrics": from_rounds})["metrics"]


def _lifespan(folder: CellFolder, result: Mapping[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 stored none."""
    stop, metrics = result["settings"]["attack_stop"], result["metrics"]
    if "lifespan" in metrics or not stop or metrics["attack_success"] is None:
        return {}
    rows = folder.read_rounds().iterrows()
    return lifespan((row.dropna().to_dict() for _, row in rows), stop)


def clients(folder: CellFolder) -> dict[str, np.ndarray]:
    """The arrays that figures draw. Where nobody could drop out, `sent` is true throughout."""

    def read() -> dict[str, np.ndarray]:
        import numpy as np

        arrays = folder.read_clients()
        arrays.setdefault("sent", np.ones_like(arrays["kept"]))
        return {name: arrays[name] for name in ("client", "malicious", "kept", "score", "sent")}

    return read_file(folder.clients, read)


def last_record(folder: CellFolder, needed: Sequence[str]) -> dict[str, np.ndarray]:
    """These arrays of the last recorded round, with `round` and `malicious`."""
    by_round = clients(folder)

    def read() -> dict[str, np.ndarray]:
        recorded = folder.read_records()
        if not len(recorded.get("round", ())):
            return {}
        last = {name: recorded[name][-1] for name in ("round", *needed)}
        return last | {"malicious": by_round["malicious"][last["round"] - 1]}

    return read_file(folder.records, read)


def read_file(path: Path, read: Callable[[], T]) -> T:
    if not path.exists():
        raise Unreadable(f"{path.name} is absent")
    try:
        return read()
    except Exception as error:  # zipfile, zlib, numpy and pandas each have errors of their own.
        raise Unreadable(f"{path.name} is damaged") from error
