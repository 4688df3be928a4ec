"""A process that trains one frozen cell after another, so that torch is imported once.

It reads a JSON task from each line of its input, and answers with a line that starts with MARK.
It ends after a failure, which may have left CUDA unusable.
"""

import json
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

from fl.errors import InputError, Interrupted
from fl.settings import plugins
from fl.settings.tracebacks import cause_of, users_traceback
from fl.store.folder import CellFolder
from fl.store.lease import CellBusy

MARK = "\0fl-worker "


class Answer(NamedTuple):
    outcome: str
    """A result's status, or `running`, `interrupted` or `failed`."""
    cause: str | None = None
    out_of_memory: bool = False
    permanent: bool = False
    """Whether it would fail again until the user changes something."""


def _train(folder: CellFolder, rerun_stale: bool, gpus: int | None, pretraining: bool) -> str:
    import torch

    from fl.engine.hardware import unusable_card
    from fl.engine.runner.cell import run_cell
    from fl.store.placement import thaw

    if gpus and not torch.cuda.is_available():
        cure = unusable_card() or (
            "`fl doctor --slurm` checks a node; to train on CPUs, set `gpus: 0` under `slurm` in "
            "config/config.yaml."
        )
        raise InputError(f"This job was promised a GPU, but PyTorch sees none. {cure}")
    plugins.read_afresh()
    cell, shared = thaw(folder), folder.path.parent.parent / "shared"
    result = run_cell(
        cell, folder.path, shared=shared, rerun_stale=rerun_stale, needs_weights=pretraining
    )
    return result["status"]


def _serve() -> None:
    for line in sys.stdin:
        task = json.loads(line)
        try:
            answer = Answer(_train(CellFolder(Path(task.pop("folder"))), **task))
        except CellBusy:
            answer = Answer("running")
        except Interrupted as error:
            answer = Answer("interrupted", str(error))
        except (InputError, OSError) as error:
            answer = Answer("failed", str(error), lacks_memory(error), _is_permanent(error))
        except Exception as error:
            print(users_traceback(error) or traceback.format_exc(), file=sys.stderr)
            answer = Answer("failed", cause_of(error), lacks_memory(error))
        print(MARK + json.dumps(answer), flush=True)
        if answer.cause:
            return


def _is_permanent(error: Exception) -> bool:
    """Whether the error is about the input itself, and not about a disk or the memory."""
    passing = lacks_memory(error) or isinstance(error.__context__, OSError)
    return isinstance(error, InputError) and not passing


def lacks_memory(error: BaseException | None) -> bool:
    """Whether the host's memory ran out. PyTorch's allocator has no error type for that."""
    if error is None:
        return False
    from_torch = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return isinstance(error, MemoryError) or from_torch or lacks_memory(error.__context__)


if __name__ == "__main__":
    try:
        _serve()
    except KeyboardInterrupt:
        sys.exit(1)
