"""Secure aggregation in groups: the defense sees only the mean of each group's updates."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.defenses.apply import Outcome, defend
from fl.defenses.base import Defense, Server
from fl.engine.data.batches import to_device
from fl.settings.schema import Settings
from fl.streams import stream


def draw_groups(settings: Settings, round: int, count: int, guess: bool = False) -> np.ndarray:
    """Return the group of each of the `count` clients that answer in this round.

    The clients that are left over join the other groups, since a short group would hide its
    members less well. Attackers do not know the groups, so their queries use another draw, `guess`.
    """
    assert settings.secure_groups is not None
    rng = stream(settings.seed, "guessed groups" if guess else "secure groups", round)
    return rng.permutation(count) % max(1, count // settings.secure_groups)


def defend_groups(
    defense: Defense, sent: ClientUpdates, server: Server, groups: np.ndarray
) -> Outcome:
    """Run the defense on the groups' means, and give each client the verdict on its group.

    The groups must come from `draw_groups`, and there must be at least one client.
    """
    device = sent.rows.device
    slots, filled = (to_device(table, device) for table in _members(groups))
    sizes = server.sizes[slots] * filled
    parts = (sizes if server.by_size else filled).to(sent.rows)
    parts = parts / parts.sum(1, keepdim=True)
    grouped = replace(
        server,
        clients=None,
        sizes=sizes.sum(1),
        members=filled.sum(1),
        malicious=None if server.malicious is None else server.malicious[slots].any(1),
    )
    rows, stats = (_means(values, slots, parts) for values in sent)
    outcome = defend(defense, rows, stats, grouped)

    own = to_device(groups, device)
    is_client = slots[own] == torch.arange(len(groups), device=device)[:, None]
    return replace(
        outcome,
        kept=outcome.kept[own],
        scores=None if outcome.scores is None else outcome.scores[own],
        shares=outcome.shares[own] * (parts[own] * is_client).sum(1),
        finite=outcome.finite[own],
        recorded={name: values[own] for name, values in outcome.recorded.items()},
    )


def _members(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a table with the clients of each group in a row, and a mask of its real entries.

    A shorter row is filled up with its own last client.
    """
    counts = np.bincount(groups)[:, None]
    places = np.arange(counts.max())
    starts = counts.cumsum(0) - counts
    order = np.argsort(groups, kind="stable")
    return order[starts + np.minimum(places, counts - 1)], places < counts


def _means(values: Tensor, slots: Tensor, parts: Tensor) -> Tensor:
    """Average within groups. A matrix product would carry one client's NaN into every group."""
    total = values.new_zeros(len(slots), values.shape[1])
    for clients, part in zip(slots.T, parts.T, strict=True):
        total.addcmul_(values[clients], part[:, None])
    return total
