"""What a cell costs besides time: the bytes that clients upload, and that the server keeps."""

from typing import Any

import torch

from fl.engine.state import State

_MB = 2**20
_NUMBER_BYTES = 8
_EVERY = 20


def upload_mb(state: State, whole: bool) -> float:
    """Return what all clients together send in a round, as the mean over the rounds.

    A client sends its update and its BatchNorm statistics, and also their counters if `whole`.
    """
    parts = state.model if whole else (state.weights, state.stats)
    dropouts = sum(row.get("dropped_out", 0) for row in state.rounds)
    updates = sum(map(len, state.clients["client"])) - dropouts
    return updates / state.round * _bytes(parts) / _MB


def note_server_state(state: State, last: bool) -> None:
    """Keep the largest size of the defense's memory and the optimiser's moments in `state`.

    The size at the end would not do, since a defense such as FLDetector discards its history. A
    memory may have an entry for each of many clients, so later rounds are only sampled.
    """
    if last or state.round <= _EVERY or state.round % _EVERY == 0:
        size = _bytes([state.defense_memory, state.server_memory]) / _MB
        state.server_state_mb = max(state.server_state_mb, size)


def _bytes(value: Any) -> int:
    """Return the size of the tensors and numbers in nested lists and dicts, without their keys."""
    if isinstance(value, dict | list | tuple):
        return sum(map(_bytes, value.values() if isinstance(value, dict) else value))
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        sparse = value.to_sparse().coalesce()
        return sparse.indices().nbytes + sparse.values().nbytes
    return _NUMBER_BYTES if isinstance(value, int | float) else getattr(value, "nbytes", 0)
