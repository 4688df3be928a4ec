"""How long a backdoor outlasts its attack."""

from collections.abc import Iterable, Mapping
from typing import Any

ALIVE = 0.5
"""A backdoor lives while it succeeds on at least this share of the stamped inputs."""


def lifespan(rounds: Iterable[Mapping[str, Any]], attack_stop: int | None) -> dict[str, Any]:
    """The metrics from a cell's rows. They are None unless every round that counts was measured."""
    after = [
        row.get("attack_success") for row in rounds if attack_stop and row["round"] >= attack_stop
    ]
    for count, success in enumerate(after):
        if success is None:
            break
        if success < ALIVE or count == len(after) - 1:
            return {"lifespan": count, "lifespan_is_lower_bound": success >= ALIVE}
    return {"lifespan": None, "lifespan_is_lower_bound": None}
