"""The files in a cell's folder. docs/results.md describes their formats."""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl.errors import InputError
from fl.store.migrate import precision_of, upgraded, words_in

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

FORMAT = 2
METRICS = ("best_accuracy", "final_accuracy", "selected_accuracy", "attack_success", "tpr", "fpr")


class Damaged(InputError):
    """A stored file is empty, cut short or overwritten."""


@dataclass(frozen=True)
class CellFolder:
    path: Path

    @property
    def result(self) -> Path:
        """Written last and atomically: the cell is finished if and only if it exists."""
        return self.path / "result.json"

    @property
    def rounds(self) -> Path:
        return self.path / "rounds.csv"

    @property
    def clients(self) -> Path:
        """(rounds, per_round) arrays: client, malicious, kept, score, weight."""
        return self.path / "clients.npz"

    @property
    def records(self) -> Path:
        """What the `record` setting asked for, with a first axis that follows `round`."""
        return self.path / "records.npz"

    @property
    def answers(self) -> Path:
        """For each test example, its `label` and the final model's `prediction`."""
        return self.path / "answers.npz"

    @property
    def weights(self) -> Path:
        """The final model's state dict."""
        return self.path / "weights.pt"

    @property
    def frozen(self) -> Path:
        """The settings that a queued job reads: `Settings.describe()`."""
        return self.path / "cell.json"

    @property
    def claim(self) -> Path:
        """Whose files a planned cell reads, until its result says so. See store.py."""
        return self.path / "claim.json"

    @property
    def log(self) -> Path:
        """The log of all attempts."""
        return self.path / "log.txt"

    @property
    def attempt(self) -> Path:
        """How far the latest attempt is, or why it ended. See attempts.py."""
        return self.path / "attempt.json"

    @property
    def job(self) -> Path:
        """The SLURM job that is queued or running for it. See jobs.py."""
        return self.path / "job.json"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def checkpoints(self) -> tuple[Path, Path]:
        """The latest checkpoint and the one before it."""
        return self.path / "checkpoint.pt", self.path / "checkpoint.previous.pt"

    def read_result(self) -> dict[str, Any] | None:
        """As the present format would hold it."""
        result = self.read_as_stored()
        return result and upgraded(result, self.rounds)

    def read_as_stored(self) -> dict[str, Any] | None:
        try:
            result = json.loads(self.result.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            raise Damaged(f"{self.result} is damaged (it is not whole JSON).") from None
        if has_fields(result, {"format": int}) and result["format"] > FORMAT:
            raise InputError(f"{self.result} comes from a later release. Upgrade fl-gauntlet.")
        if not _is_result(result):
            raise Damaged(f"{self.result} is damaged (it lacks some of a result's fields).")
        return result

    def readable_result(self) -> dict[str, Any] | None:
        """None also for a result that is damaged or from a later release."""
        try:
            return self.read_result()
        except InputError:
            return None

    def precision_used(self) -> str | None:
        """That of its result or checkpoint, if it has one."""
        if result := self.readable_result():
            return result.get("settings", {}).get("precision")
        words = set().union(*map(words_in, self.checkpoints))
        return precision_of(words) if words else None

    def check_rounds(self, result: dict[str, Any], needed: bool = False) -> None:
        """Raise Damaged unless rounds.csv is whole. Unless it is `needed`, it may be absent."""
        try:
            content = self.rounds.read_bytes()
        except FileNotFoundError:
            if needed:
                raise Damaged(f"{self.rounds} is absent.") from None
            return
        rows, last = content.count(b"\n") - 1, result["rounds_done"]
        if b'"' in content:  # A quoted note may hold line breaks.
            rows = sum(part.count(b"\n") for part in content.split(b'"')[::2]) - 1
        if rows != last or b"\0" in content or not content.startswith(b"round,"):
            raise Damaged(
                f"{self.rounds} is damaged (it should hold a header and {last} whole rounds)."
            )

    def read_rounds(self) -> pd.DataFrame:
        import pandas as pd

        try:
            return pd.read_csv(self.rounds)
        except ValueError as error:
            raise Damaged(f"{self.rounds} is damaged ({error}).") from None

    def read_clients(self) -> dict[str, np.ndarray]:
        return _arrays(self.clients)

    def read_answers(self) -> dict[str, np.ndarray]:
        return {name: array.astype(int) for name, array in _arrays(self.answers).items()}

    def read_records(self) -> dict[str, np.ndarray]:
        return _arrays(self.records)


def has_fields(content: Any, kinds: dict[str, Any]) -> bool:
    """Whether `content` is a dict with these keys, and values of these types."""
    return isinstance(content, dict) and all(
        key in content and isinstance(content[key], kind) for key, kind in kinds.items()
    )


def is_fingerprint(content: Any) -> bool:
    kinds = {"settings": str, "methods": dict, "data": dict, "parent": dict | None}
    return has_fields(content, kinds) and (
        content["parent"] is None or is_fingerprint(content["parent"])
    )


def _is_result(content: Any) -> bool:
    return (
        has_fields(content, {"format": int, "metrics": dict, "rounds_done": int})
        and content.get("status") in ("done", "diverged")
        and "final_accuracy" in content["metrics"]
        and is_fingerprint(content.get("fingerprint"))
    )


def _arrays(path: Path) -> dict[str, np.ndarray]:
    import numpy as np

    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
        raise Damaged(f"{path} is damaged. Delete the cell's folder to train it again.") from None
