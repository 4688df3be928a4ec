"""Taking one cell from wherever it stands to its result."""

import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import torch

from fl import data
from fl.engine.hardware import configured, pick_device
from fl.engine.metrics import run_remarks
from fl.engine.preflight import load_start
from fl.engine.runner import checkpoints, output
from fl.engine.runner.log import logging_to, reporting
from fl.engine.runner.prefixes import PrefixCheckpoints
from fl.engine.runner.pretrainings import reusing
from fl.engine.simulation import Simulation
from fl.engine.state import Model
from fl.errors import InputError, Interrupted
from fl.files import write_changed
from fl.models.precision import has_bf16
from fl.settings.tracebacks import cause_of, users_traceback
from fl.store import lease, migrate
from fl.store.fingerprint import Fingerprint
from fl.store.folder import CellFolder
from fl.store.identity import Cell
from fl.store.placement import claim
from fl.store.status import FINISHED, CellStatus, result_status

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
_ATTEMPT_SECONDS = 5

OnRound = Callable[[dict[str, Any]], object]

log = logging.getLogger("fl")


def run_cell(
    cell: Cell,
    out: Path,
    *,
    shared: Path | None = None,
    rerun_stale: bool = False,
    needs_weights: bool = False,
    download: bool = False,
    on_round: OnRound | None = None,
) -> dict[str, Any]:
    """Train or resume a cell, unless it is finished, and return what its result.json holds.

    Every cell is trained here, whether `fl.run`, a sweep or the workflow asks for it.

    Args:
        cell: The cell.
        out: Its folder.
        shared: The folder of the partition files that cells share.
        rerun_stale: Discard a stale result or checkpoint. Otherwise either is an error.
        needs_weights: The cell is a pretraining. Train it again if its weights are gone, and wait
            for a process that is training it.
        download: Fetch absent data and models. A job does not, since nodes are often offline.
        on_round: Called with each new row of rounds.csv.
    """
    folder = CellFolder(out)
    if not _is_stored_by_id(cell, folder):
        for part in (folder, *([_parent_folder(cell, folder)] if cell.parent else [])):
            part.check_not_users()

    def judged() -> tuple[CellStatus | None, dict[str, Any] | None]:
        """Return the status of the stored result, and that result if it will do."""
        current = cell.fingerprint()
        status = result_status(folder, current, needs_rounds=True)
        if not status or not status.result:
            return status, None
        if status.state not in FINISHED:
            checkpoints.outdated(folder.result, status.result["fingerprint"], current, rerun_stale)
            return status, None
        with suppress(OSError):  # Results that cannot be written to can still be read.
            write_changed(migrate.provenance(folder, status.result, current))
        return status, None if needs_weights and not folder.weights.exists() else status.result

    status, result = judged()
    if status and result:
        for remark in () if needs_weights else status.remarks:
            print(f"Remark: {remark}", file=sys.stderr)
        return result
    _prepare(cell, folder, download)
    with lease.hold(folder, patience=math.inf if needs_weights else 1.0), logging_to(folder):
        status, result = judged()  # Another process may have finished it meanwhile.
        if result:
            return result
        folder.note_attempt("running")
        if status and status.state == "damaged":
            log.warning("%s The cell has to be trained again.", status.cause)
            with suppress(FileNotFoundError):
                folder.result.replace(folder.result.with_suffix(".damaged"))
        for leftover in folder.path.glob(".*.partial"):
            leftover.unlink()
        try:
            return _train(cell, folder, shared, rerun_stale, on_round)
        except Exception as error:
            _note_failure(folder, error)
            raise


def _is_stored_by_id(cell: Cell, folder: CellFolder) -> bool:
    """Whether the folder is one of results/cells, and not one that the user chose."""
    return folder.path.name == cell.id


def _parent_folder(cell: Cell, folder: CellFolder) -> CellFolder:
    """A pretraining lies beside a cell that is stored by its id, and otherwise inside it."""
    assert cell.parent
    by_id = _is_stored_by_id(cell, folder)
    return CellFolder(folder.path.with_name(cell.parent.id) if by_id else folder.path / "parent")


def _prepare(cell: Cell, folder: CellFolder, download: bool) -> None:
    """Check and fetch what the cell needs, before anything in its folder is changed."""
    for key, name in cell.data_sets.items():
        if key in cell.files and not cell.files[key].exists():
            raise InputError(f"The data set {name} does not exist.")
    pick_device(cell.settings.device)
    for part in cell.lineage():
        if download:
            part.fetch()
        if _is_stored_by_id(cell, folder):
            write_changed(claim(CellFolder(folder.path.with_name(part.id)), part))


def _train(
    cell: Cell, folder: CellFolder, shared: Path | None, rerun_stale: bool, on_round: OnRound | None
) -> dict[str, Any]:
    s = cell.settings
    device = pick_device(s.device)
    dataset = data.load(s.dataset, s)
    with configured(device, s.threads):
        if device.type == "cuda":
            torch.cuda.empty_cache()  # What an earlier cell left is no part of this one's peak.
            torch.cuda.reset_peak_memory_stats(device)
        simulation = Simulation(s, dataset, device, shared)
        fingerprint = cell.fingerprint()
        prefixes = None
        if _is_stored_by_id(cell, folder):  # Only then do other cells lie beside it.
            prefixes = PrefixCheckpoints(cell, folder, fingerprint, simulation)
        if resumed := checkpoints.load(folder, cell, fingerprint, simulation.state, rerun_stale):
            simulation.state = resumed
        else:
            _start(cell, folder, simulation, rerun_stale)
            if prefixes and not on_round:
                prefixes.resume()
        state, choice = simulation.state, simulation.choice
        state.precisions = sorted({*state.precisions, choice.precision})
        folder.result.unlink(missing_ok=True)
        verb = f"resumes after round {state.round}" if state.round else "starts"
        log.info("%s %s (%s, %s, %s)", cell.id, verb, device, choice.engine, choice.precision)
        if choice.precision == "bf16" and not has_bf16(device):
            log.info("This CPU has no bf16, so precision=fp32 would be faster.")
        said = _printed([*run_remarks.before_training(cell, simulation), *choice.remarks])

        with _catching_signals() as caught:
            _advance(simulation, folder, fingerprint, prefixes, caught, on_round)
            said += _printed(run_remarks.after_training(cell, simulation))
            try:
                result = output.write(folder, cell, fingerprint, simulation, said)
            except OSError:
                with suppress(OSError):
                    checkpoints.save(folder, state, fingerprint)
                raise
            checkpoints.remove(folder)
            for file in (folder.attempt, folder.retry, folder.provenance):
                file.unlink(missing_ok=True)
    log.info("%s %s", cell.id, result["status"])
    return result


def _printed(lines: Iterable[str]) -> list[str]:
    said = list(lines)
    for line in said:
        log.warning("Remark: %s", line)
    return said


def _start(cell: Cell, folder: CellFolder, simulation: Simulation, rerun_stale: bool) -> None:
    for earlier in folder.path.glob("stretch-*.pt"):
        earlier.unlink()
    if cell.parent:
        parent = _parent_folder(cell, folder)
        with reusing(cell.parent, parent):
            run_cell(cell.parent, parent.path, rerun_stale=rerun_stale, needs_weights=True)
        _start_from(parent.path, simulation)
    elif isinstance(cell.settings.init_from, str):
        _start_from(Path(cell.settings.init_from), simulation)


def _start_from(folder: Path, simulation: Simulation) -> None:
    network = simulation.network
    load_start(simulation.settings, network, folder)
    simulation.state.model = Model(network.weights(), network.stats(), network.counters())
    simulation.state.start = output.weights_digest(simulation.state)


def _advance(
    simulation: Simulation,
    folder: CellFolder,
    fingerprint: Fingerprint,
    prefixes: PrefixCheckpoints | None,
    caught: list[str],
    on_round: OnRound | None,
) -> None:
    state, s = simulation.state, simulation.settings

    def note_progress(how: Literal["running", "interrupted"], cause: str | None = None) -> None:
        folder.note_attempt(how, round=state.round, seconds=state.seconds, cause=cause)
        output.write_rounds(folder, state.rounds)

    note_progress("running")
    saved = noted = time.monotonic()
    with reporting(state.round, s.rounds) as report:
        while not simulation.finished:
            row = simulation.advance()
            report(row)
            lease.check_held(folder)
            if on_round:
                try:
                    on_round(dict(row))
                except Exception:  # A logger's fault must not cost the rounds before it.
                    checkpoints.save(folder, state, fingerprint)
                    raise
            if simulation.finished:
                break
            if prefixes:
                prefixes.save()
            if caught:
                checkpoints.save(folder, state, fingerprint)
                note_progress("interrupted", caught[0])
                raise Interrupted(
                    f"Stopped by {caught[0]} after round {state.round}. Run it again to resume."
                )
            if time.monotonic() - saved >= s.checkpoint_seconds:
                checkpoints.save(folder, state, fingerprint)
                saved = time.monotonic()
            if time.monotonic() - noted >= _ATTEMPT_SECONDS:
                note_progress("running")
                noted = time.monotonic()


def _note_failure(folder: CellFolder, error: Exception) -> None:
    expected = isinstance(error, InputError | Interrupted)
    cause = str(error) if expected else cause_of(error)
    own = users_traceback(error)
    log.debug("%s", f"{cause}\n{own}\n" if own else cause, exc_info=not expected)
    if not isinstance(error, Interrupted | lease.CellBusy):
        with suppress(OSError):  # A full disk must not hide the first error.
            folder.note_attempt("failed", cause=cause)


@contextmanager
def _catching_signals() -> Iterator[list[str]]:
    """Collect the names of signals in a list, so that the round in progress can finish."""
    caught: list[str] = []

    def catch(number: int, _: object) -> None:
        if number == signal.SIGINT and "SIGINT" in caught:
            raise KeyboardInterrupt
        caught.append(signal.Signals(number).name)

    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, catch) for number in _SIGNALS if main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
