"""Taking one cell from wherever it stands to its result."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from fl import data
from fl.engine.hardware import configured, pick_device
from fl.engine.metrics import run_remarks
from fl.engine.preflight import load_start
from fl.engine.runner import checkpoints, output
from fl.engine.runner.log import logging_to, reporting
from fl.engine.runner.prefixes import PrefixCheckpoints
from fl.engine.simulation import Simulation
from fl.engine.state import Model
from fl.errors import InputError, Interrupted
from fl.models.precision import has_bf16
from fl.store.attempts import (
    CellBusy,
    check_held,
    exclusive,
    progress_of,
    read_attempt,
    write_attempt,
)
from fl.store.fingerprint import Fingerprint
from fl.store.folder import CellFolder
from fl.store.identity import Cell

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
    on_round: OnRound | None = None,
) -> dict[str, Any]:
    """Train or resume `cell` in the folder `out`, and return what its result.json holds.

    `shared` is the folder of the workflow's partition files.
    """
    return _run(cell, CellFolder(out), shared, rerun_stale, on_round, for_weights=False)


def parent_folder(cell: Cell, folder: CellFolder) -> CellFolder:
    """Where the pretraining lies: beside a cell that is stored by its id, or else inside it."""
    assert cell.parent
    by_id = folder.path.name == cell.id
    return CellFolder(folder.path.with_name(cell.parent.id) if by_id else folder.path / "parent")


def _run(
    cell: Cell,
    folder: CellFolder,
    shared: Path | None,
    rerun_stale: bool,
    on_round: OnRound | None,
    for_weights: bool,
) -> dict[str, Any]:
    def current() -> dict[str, Any] | None:
        result = folder.read_result()
        if result is None:
            return None
        if checkpoints.outdated(
            folder.result, result["fingerprint"], cell.fingerprint(), rerun_stale
        ):
            return None
        return None if for_weights and not folder.weights.exists() else result

    if result := current():
        return result
    # Cells that share a pretraining wait for the one that got to it first.
    with exclusive(folder, patience=float("inf") if for_weights else 1.0), logging_to(folder):
        if result := current():
            return result
        for leftover in folder.path.glob(".*.partial"):
            leftover.unlink()
        try:
            return _train(cell, folder, shared, rerun_stale, on_round)
        except Exception as error:
            _note_failure(folder, error)
            raise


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
        stretches = None
        if folder.path.name == cell.id:  # Only then do other cells lie beside it.
            stretches = PrefixCheckpoints(cell, folder, fingerprint, simulation)
        if resumed := checkpoints.load(folder, cell, simulation.state, rerun_stale):
            simulation.state = resumed
        else:
            _start(cell, folder, simulation, rerun_stale)
            if stretches and not on_round:
                stretches.take_up()
        state, choice = simulation.state, simulation.choice
        state.precisions = sorted({*state.precisions, choice.precision})
        folder.result.unlink(missing_ok=True)
        verb = f"resumes after round {state.round}" if state.round else "starts"
        log.info("%s %s (%s, %s, %s)", cell.id, verb, device, choice.engine, choice.precision)
        if choice.precision == "bf16" and not has_bf16(device):
            log.info("This CPU has no bf16, so precision=fp32 would be faster.")
        said = _printed([*run_remarks.before_training(cell, simulation), *choice.remarks])

        with _catching_signals() as caught:
            _advance(simulation, folder, fingerprint, stretches, caught, on_round)
            said += _printed(run_remarks.after_training(cell, simulation))
            try:
                result = output.write(folder, cell, fingerprint, simulation, said)
            except OSError:
                with suppress(OSError):
                    checkpoints.save(folder, state, fingerprint)
                raise
            checkpoints.remove(folder)
            folder.attempt.unlink(missing_ok=True)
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
        parent = parent_folder(cell, folder)
        _run(cell.parent, parent, None, rerun_stale, on_round=None, for_weights=True)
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
    stretches: PrefixCheckpoints | None,
    caught: list[str],
    on_round: OnRound | None,
) -> None:
    state, s = simulation.state, simulation.settings
    write_attempt(folder, "running", state.round, state.seconds)
    output.write_rounds(folder, state.rounds)
    saved = noted = time.monotonic()
    with reporting(state.round, s.rounds) as report:
        while not simulation.finished:
            row = simulation.advance()
            report(row)
            check_held(folder)
            if on_round:
                try:
                    on_round(dict(row))
                except Exception:  # A logger's fault must not cost the rounds before it.
                    checkpoints.save(folder, state, fingerprint)
                    raise
            if simulation.finished:
                break
            if stretches:
                stretches.keep()
            if caught:
                checkpoints.save(folder, state, fingerprint)
                write_attempt(folder, "interrupted", state.round, state.seconds, caught[0])
                output.write_rounds(folder, state.rounds)
                raise Interrupted(
                    f"Stopped by {caught[0]} after round {state.round}. Run it again to resume."
                )
            if time.monotonic() - saved >= s.checkpoint_seconds:
                checkpoints.save(folder, state, fingerprint)
                saved = time.monotonic()
            if time.monotonic() - noted >= _ATTEMPT_SECONDS:
                write_attempt(folder, "running", state.round, state.seconds)
                output.write_rounds(folder, state.rounds)
                noted = time.monotonic()


def _note_failure(folder: CellFolder, error: Exception) -> None:
    expected = isinstance(error, InputError | Interrupted)
    cause = str(error) if expected else f"{type(error).__name__}: {error}"
    log.debug("%s", cause, exc_info=not expected)
    if not isinstance(error, Interrupted | CellBusy):
        with suppress(OSError):  # A full disk must not hide the first error.
            write_attempt(folder, "failed", *progress_of(read_attempt(folder)), cause)


@contextmanager
def _catching_signals() -> Iterator[list[str]]:
    """A list that receives the names of signals, so that the round in progress can finish."""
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
