"""Keeping a cell out of a folder in which it would overwrite someone's files."""

from fl.errors import InputError
from fl.store.attempts import read_attempt
from fl.store.folder import CellFolder
from fl.store.migrate import words_in

_HEADER = b"round,accuracy,loss,validation_accuracy,"
_WORKING = ("stretch-*.pt", "*.damaged", "holder.*", ".*.partial")


def check_ours(folder: CellFolder) -> None:
    """Raise if it has files with the names of a cell's, and no sign that a cell wrote them."""
    named = [folder.result, folder.rounds, folder.clients, folder.records, folder.answers]
    named += [folder.weights, folder.attempt, folder.frozen, folder.claim, *folder.checkpoints]
    named += [path for pattern in _WORKING for path in folder.path.glob(pattern)]
    if not (folder.lock.is_file() and folder.lock.stat().st_size == 0):  # It is made first.
        named += [folder.log, folder.lock]
    taken = [path.name for path in named if path.exists()]
    if taken and not _is_a_cell(folder):
        raise InputError(
            f"{folder.path} holds {', '.join(taken)}, which no cell wrote, and a cell would "
            "overwrite them. Choose an empty folder."
        )


def _is_a_cell(folder: CellFolder) -> bool:
    if folder.rounds.is_file() and folder.rounds.read_bytes().startswith(_HEADER):
        return True
    if folder.result.is_file() and folder.readable_result():
        return True
    if any({"fingerprint", "attack_memory"} <= words_in(path) for path in folder.checkpoints):
        return True
    if not folder.lock.is_file():
        return False
    # A cell that ended before its first round has at most these.
    written = (folder.result, folder.rounds, folder.weights, *folder.checkpoints)
    return bool(read_attempt(folder) or any(folder.path.glob("holder.*"))) and not any(
        path.exists() for path in written
    )
