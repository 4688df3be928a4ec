"""Checking what the caller of `fl.aggregate` passed, and turning it into tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fl.defenses.standalone.states import StateDict
from fl.errors import InputError
from fl.lazy import torch


def states_or_rows(updates: Any) -> tuple[Sequence[StateDict], torch.Tensor]:
    """Read the `updates` argument, and return `(state_dicts, tensor)`.

    If it holds rows, there are no state dicts and the tensor is those rows. If it holds state
    dicts, the tensor only shows the type and the device that the rows will have.
    """
    listed = isinstance(updates, list | tuple) and len(updates) > 0
    states = updates if listed and all(isinstance(one, Mapping) for one in updates) else ()
    try:
        if states:
            rows = torch.as_tensor(next(iter(states[0].values()), ())).reshape(1, -1)
        elif listed and all(isinstance(one, torch.Tensor) for one in updates):
            rows = torch.stack(list(updates))
        elif isinstance(updates, torch.Tensor):
            rows = updates
        else:
            rows = torch.from_numpy(np.require(updates, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"updates must be n rows of d numbers each, or a list of state dicts: {error}"
        ) from None
    if rows.ndim != 2 or rows.numel() == 0 or rows.is_complex():
        raise InputError(
            f"updates must be real, with the shape (n, d) and not empty, but are {rows.dtype} "
            f"with the shape {tuple(rows.shape)}."
        )
    return states, rows.detach() if rows.dtype == torch.float64 else rows.detach().float()


def per_client(name: str, values: Any, n: int) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be numbers, one for each update.") from None
    if tensor.shape != (n,):
        raise InputError(f"{name} must have {n} entries, one for each update.")
    return tensor


def example_counts(sizes: Any, n: int) -> torch.Tensor:
    counts = per_client("sizes", [1] * n if sizes is None else sizes, n)
    if not ((counts > 0) & counts.isfinite()).all():
        raise InputError("sizes must be positive and finite.")
    return counts


def examples(auxiliary: Any, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if not isinstance(auxiliary, list | tuple) or len(auxiliary) != 2:
        raise InputError("auxiliary must be a pair (x, y) of inputs and their classes.")
    try:
        x, y = (torch.as_tensor(part, device=like.device) for part in auxiliary)
    except (TypeError, ValueError, RuntimeError):
        raise InputError("auxiliary must hold numbers: inputs, and classes from 0.") from None
    if y.ndim != 1 or len(y) == 0 or x.shape[:1] != y.shape:
        raise InputError(
            f"auxiliary needs one class for each input, but x has the shape {tuple(x.shape)} and "
            f"y {tuple(y.shape)}."
        )
    return x.to(like) if x.is_floating_point() else x, y.long()
