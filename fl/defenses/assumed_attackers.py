"""The assumed number of attackers `f`: its default, its limit, and rounds with too few updates."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import NonNegativeInt

from fl.defenses.base import Defense, Server
from fl.errors import InputError
from fl.settings.method import Context
from fl.settings.values import floor_share

ASSUMED_SHARE = 0.3
"""The share of attackers that FedGraM's experiments let every defense assume."""


def default_drop(context: Context) -> dict[str, float]:
    """Return a larger default `drop` if 30% would leave attackers in over 1% of the rounds."""
    needed = min(context.most_attackers, context.n - 1)
    return {"drop": needed / context.n} if needed > floor_share(ASSUMED_SHARE, context.n) else {}


class Tolerant(Defense):
    """A defense that assumes at most f attackers among its n rows."""

    condition: ClassVar[tuple[int, int]] = (2, 1)
    """(a, b), such that the defense needs n >= a f + b."""

    f: NonNegativeInt
    """The assumed number of attackers. The default covers the attackers of 99% of the cell's
    rounds, and is at least 30% of the rows, as far as the condition on n allows. Under `protocol:
    authors` it is just that 30%. Under `preset: xmam` the true number replaces the 30%.
    """

    @classmethod
    def largest_f(cls, n: int) -> int:
        slope, least = cls.condition
        return max(0, (n - least) // slope)

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.preset == "xmam":
            covered = min(context.most_attackers, cls.largest_f(context.n))
            return {"f": max(context.attackers, covered)}
        return {"f": cls.usual_f(context.n, context.most_attackers)}

    @classmethod
    def usual_f(cls, n: int, attackers: int) -> int:
        """Return the default f for n rows, of which up to `attackers` may be bad."""
        return min(max(floor_share(ASSUMED_SHARE, n), attackers), cls.largest_f(n))

    def check(self, context: Context) -> None:
        slope, least = self.condition
        if context.n >= slope * self.f + least:
            return
        lower = (
            f"Set f to {self.largest_f(context.n)} or less, or use" if context.n >= least else "Use"
        )
        raise InputError(
            f"{self.name} needs n >= {slope if slope > 1 else ''}f + {least}, but f is {self.f} "
            f"and n, the number of updates that reach it, is {context.n}. "
            f"{lower} more clients in a round ({context.n_setting})."
        )

    def usable_f(self, n: int, server: Server) -> int:
        """Return f. If too few rows arrived in this round, lower it and add a note."""
        f = min(self.f, self.largest_f(n))
        if f < self.f:
            server.notes.append(f"{self.name} lowered f from {self.f} to {f} for {n} updates")
            server.remarks.append(f"{self.name} had to lower f in rounds with too few updates.")
        return f
