"""Shared code for attacks that compute their update from the honest ones."""

from __future__ import annotations

from typing import ClassVar

from pydantic import NonNegativeFloat

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.defenses.numerics import column_blocks
from fl.lazy import torch

NO_UPDATE, TOO_FEW_UPDATES = "knows no update", "knows too few updates"


def mean_std(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each column's mean and standard deviation (ddof 1). A CPU's `std_mean` is slower."""
    mean = rows.mean(0)
    squares = torch.empty_like(mean)
    for part in column_blocks(rows):
        torch.sum((rows[:, part] - mean[part]).square_(), 0, out=squares[part])
    return mean, squares.div_(len(rows) - 1).sqrt_()


def projections(rows: torch.Tensor, vector: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
    """(n,) float64 inner products of `rows − centre` with a vector."""
    total = rows.new_zeros(len(rows), dtype=torch.float64)
    for part in column_blocks(rows):
        total += (rows[:, part] - centre[part]) @ vector[part]
    return total


def length(vector: torch.Tensor) -> torch.Tensor:
    """Return the norm, in float64 so that it cannot overflow. It is never 0, so it can divide."""
    norm = torch.linalg.vector_norm(vector, dtype=torch.float64)
    return norm.clamp(min=torch.finfo(vector.dtype).tiny)


def shortened(rows: torch.Tensor, radius: float | torch.Tensor) -> torch.Tensor:
    """Clip each of the (k, d) rows to a norm of at most `radius`."""
    lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64)
    return rows * (radius / lengths).clamp(max=1).to(rows)


def unit(vector: torch.Tensor) -> torch.Tensor:
    """Scale the vector to length 1. A zero vector stays zero."""
    return vector / length(vector)


def with_mean_stats(rows: torch.Tensor, source: ClientUpdates) -> ClientUpdates:
    """Pair each of the rows with the mean BatchNorm statistics of `source`."""
    rows = torch.atleast_2d(rows)
    return ClientUpdates(rows, source.stats.mean(0).expand(len(rows), -1))


def track_change(view: View) -> None:
    """Store the global model's last step in `view.memory["change"]`, from the second call on."""
    if "weights" in view.memory:
        view.memory["change"] = view.weights - view.memory["weights"]
    view.memory["weights"] = view.weights.clone()


def note_fallback(
    attack: Attack, view: View, lack: str = NO_UPDATE, sent: str = "honest ones"
) -> None:
    """Note in rounds.csv that the attack lacked the updates that it needs, and what was sent."""
    view.notes.append(f"{attack.name} {lack}: attackers sent {sent}")


def fell_back(notes: str) -> bool:
    """Whether a round's notes hold a line from `note_fallback`."""
    return any(f" {lack}:" in notes for lack in (NO_UPDATE, TOO_FEW_UPDATES))


class Crafted(Attack):
    """An attack that discards the attackers' own updates, and sends the rows from `craft`.

    Their BatchNorm statistics are the mean of the known updates' statistics.
    """

    crafts: ClassVar[bool] = True
    needs: ClassVar[int] = 1
    """With fewer known updates than this, the attackers send what they trained."""

    strength: NonNegativeFloat = 1.0
    """The factor on the attack's deviation."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        """Return one (d,) update that all attackers send, or (m, d) with a row for each."""
        raise NotImplementedError

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if len(trained.known.rows) < self.needs:
            note_fallback(self, view, TOO_FEW_UPDATES)
            return None
        source = trained.known if len(trained.known.rows) else trained.own
        return with_mean_stats(self.craft(trained, view), source)


def decaying_sum(view: View, key: str, step: torch.Tensor, decay: float) -> torch.Tensor:
    """Add a term to a sum in the attack's memory, whose older terms shrink by `decay` each time."""
    view.memory[key] = decay * view.memory.get(key, 0) + step
    return view.memory[key]
