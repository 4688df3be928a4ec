"""The files in a cell's folder. docs/results.md describes their formats."""

from __future__ import annotations

import io
import time
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fl.errors import InputError
from fl.files import modified, read_if_present
from fl.scheduler import own_job_id
from fl.store import bundle, migrate
from fl.store.records import (
    RESULT_FORMAT,
    Attempt,
    Damaged,
    FromLaterRelease,
    StoredResult,
    parse_versioned,
    read_record,
    write_record,
)

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

RECORDED = "recorded."
"""In clients.npz, this comes before each name that a defense gave to `server.record`."""
_ROUNDS_HEADER = b"round,accuracy,loss,validation_accuracy,"


def _file(name: str) -> Any:
    return property(lambda folder: folder.path / name)


@dataclass(frozen=True)
class CellFolder:
    """A cell's folder. If it has no result of its own, reads go to a bundle that holds the cell."""

    path: Path

    result = _file("result.json")  # It is written last, so the cell is finished if it exists.
    rounds = _file("rounds.csv")
    clients = _file("clients.npz")
    records = _file("records.npz")
    answers = _file("answers.npz")
    weights = _file("weights.pt")
    provenance = _file("provenance.json")  # See `migrate.provenance`.
    frozen = _file("cell.json")  # The settings that a queued job reads.
    claim = _file("claim.json")
    attempt = _file("attempt.json")
    job = _file("job.json")
    retry = _file("retry.json")
    log = _file("log.txt")

    @property
    def checkpoints(self) -> tuple[Path, Path]:
        """The latest checkpoint and the one before it."""
        return self.path / "checkpoint.pt", self.path / "checkpoint.previous.pt"

    def read(self, file: Path) -> bytes | None:
        """Return the content of one of the cell's lasting files, or None if it is absent."""
        bundled = self._bundled()
        return read_if_present(file) if bundled is None else bundled.get(file.name)

    def has(self, file: Path) -> bool:
        """Whether `read` would find this file."""
        bundled = self._bundled()
        return file.exists() if bundled is None else file.name in bundled

    def _bundled(self) -> dict[str, bytes] | None:
        if self.path.parent.name != "cells" or self.result.exists():
            return None
        return bundle.find(self.path.parent.parent, self.path.name)

    def result_stamp(self) -> int:
        """Return a number that changes when a new result is written. It is 0 if there is none."""
        return modified(self.result)

    def read_result(self) -> dict[str, Any] | None:
        """Return the result in the present format. Raises Damaged or FromLaterRelease."""
        if (content := self.read(self.result)) is None:
            return None
        result = parse_versioned(content, StoredResult, RESULT_FORMAT, self.result)
        return migrate.result(result, self) if result["format"] < RESULT_FORMAT else result

    def readable_result(self) -> dict[str, Any] | None:
        """Like `read_result`, but return None for a result that cannot be read."""
        try:
            return self.read_result()
        except (Damaged, FromLaterRelease):
            return None

    def check_rounds(self, result: dict[str, Any], needed: bool = False) -> None:
        """Raise Damaged unless rounds.csv is whole. Unless it is `needed`, it may be absent."""
        if (content := self.read(self.rounds)) is None:
            if needed:
                raise Damaged(f"{self.rounds} is absent.")
            return
        # A quoted note may hold line breaks, so only those outside quotes are counted.
        rows = sum(part.count(b"\n") for part in content.split(b'"')[::2]) - 1
        last = result["rounds_done"]
        if rows != last or b"\0" in content or not content.startswith(b"round,"):
            raise Damaged(
                f"{self.rounds} is damaged (it should hold a header and {last} whole rounds)."
            )

    def read_rounds(self) -> pd.DataFrame:
        import pandas as pd

        try:
            return pd.read_csv(self._open(self.rounds))
        except ValueError as error:
            raise Damaged(f"{self.rounds} is damaged ({error}).") from None

    def read_clients(self) -> dict[str, np.ndarray]:
        return self._arrays(self.clients)

    def read_answers(self) -> dict[str, np.ndarray]:
        return {name: array.astype(int) for name, array in self._arrays(self.answers).items()}

    def read_records(self) -> dict[str, np.ndarray]:
        return self._arrays(self.records)

    def _open(self, file: Path) -> io.BytesIO:
        if (content := self.read(file)) is None:
            raise FileNotFoundError(2, "No such file or directory", str(file))
        return io.BytesIO(content)

    def _arrays(self, file: Path) -> dict[str, np.ndarray]:
        import numpy as np

        try:
            with np.load(self._open(file)) as arrays:
                return dict(arrays)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
            cure = "Delete the cell's folder to train it again."
            raise Damaged(f"{file} is damaged. {cure}") from None

    def read_attempt(self) -> Attempt | None:
        """A damaged record tells only that there was an attempt, which left no result."""
        if (attempt := read_record(self.attempt, Attempt)) or not self.attempt.exists():
            return attempt
        cause = f"unknown, since {self.attempt.name} is damaged"
        return Attempt(state="failed", round=0, seconds=0.0, cause=cause)

    def note_attempt(
        self, state: Literal["running", "interrupted", "failed"], **fields: Any
    ) -> None:
        """Write attempt.json. By default it keeps its progress and names this process's job."""
        if "round" not in fields:
            last = self.read_attempt()
            fields |= {"round": last.round if last else 0, "seconds": last.seconds if last else 0}
        write_record(self.attempt, Attempt(state=state, **{"job": own_job_id(), **fields}))

    def append_to_log(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)

    def check_not_users(self) -> None:
        """Refuse a folder in which a cell would overwrite files that no cell wrote."""
        outputs = [self.result, self.rounds, self.weights, *self.checkpoints]
        files = [*outputs, self.clients, self.records, self.answers, self.attempt, self.frozen]
        files += [self.claim, self.retry, self.provenance, self.log]
        for pattern in ("stretch-*.pt", "*.damaged", "holder.*", ".*.partial"):
            files += self.path.glob(pattern)
        if not (taken := [file.name for file in files if file.exists()]):
            return
        begun = read_record(self.attempt, Attempt) or any(self.path.glob("holder.????????-*"))
        signs = (
            self.rounds.is_file() and self.rounds.read_bytes().startswith(_ROUNDS_HEADER),
            self.result.is_file() and self.readable_result(),
            *({"fingerprint", "attack_memory"} <= migrate.words_in(c) for c in self.checkpoints),
            # A cell that ended before its first round has none of the outputs.
            begun and not any(file.exists() for file in outputs),
        )
        if not any(signs):
            raise InputError(
                f"{self.path} holds {', '.join(taken)}, which no cell wrote, and a cell would "
                "overwrite them. Choose an empty folder."
            )


def cell_folder(results: Path, id: str) -> CellFolder:
    return CellFolder(results / "cells" / id)


def cell_ids(results: Path) -> list[str]:
    """Return the ids of all cells that have a folder under `results`, or lie in a bundle there."""
    return sorted({path.name for path in results.glob("cells/*/")} | bundle.ids_under(results))
