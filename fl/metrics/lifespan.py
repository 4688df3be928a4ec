"""How many rounds a backdoor keeps working after its attack has stopped."""

from collections.abc import Iterable, Mapping
from typing import Any

ALIVE = 0.5
"""A backdoor lives while it succeeds on at least this share of the stamped inputs."""


def lifespan(rounds: Iterable[Mapping[str, Any]], attack_stop: int | None) -> dict[str, Any]:
    """Compute the two lifespan metrics from a cell's rows. They are None if a round is missing."""
    after = [
        row.get("attack_success") for row in rounds if attack_stop and row["round"] >= attack_stop
    ]
    for count, success in enumerate(after):
        if success is None:
            break
        if success < ALIVE or count == len(after) - 1:
            return {"lifespan": count, "lifespan_is_lower_bound": success >= ALIVE}
    return {"lifespan": None, "lifespan_is_lower_bound": None}
