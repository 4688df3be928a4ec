"""Running a defense on a round's raw updates."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite, run_stages
from fl.defenses.fedavg import FedAvg
from fl.defenses.numerics import finite_rows
from fl.defenses.stages import fault, run_stage
from fl.defenses.updates import Updates
from fl.frozen import changed
from fl.lazy import torch


@dataclass(frozen=True)
class Outcome:
    """What a defense made of a round, with an entry for each of the n clients."""

    update: torch.Tensor
    """(d,) the aggregate; zero if nothing survived."""
    stats: torch.Tensor
    """(s,) the new global BatchNorm statistics."""
    kept: torch.Tensor
    """(n,) whether the client has a part in the aggregate."""
    scores: torch.Tensor | None
    """(n,) NaN for a client that was not scored."""
    shares: torch.Tensor
    """(n,) each client's share in the aggregate."""
    finite: torch.Tensor
    """(n,) False for an update dropped before the defense saw it."""
    judged: bool
    """Whether the defense accepted or rejected clients. Dropping non-finite rows does not count."""
    empty: bool = False
    """Whether nothing survived."""
    higher_is_better: bool = False
    """True if a high score means a trusted client, and False if it means a suspect one."""
    recorded: dict[str, torch.Tensor] = field(default_factory=dict)
    """(n,) values for each name that the defense gave to `Server.record`."""


def defend(defense: Defense, rows: torch.Tensor, stats: torch.Tensor, server: Server) -> Outcome:
    """Drop non-finite rows, run the defense, and report on all n clients."""
    if out := _finite_mean(defense, rows, stats, server):
        return _outcome(out, rows.new_ones(len(rows), dtype=torch.bool), server)
    finite = finite_rows(rows) & finite_rows(stats)
    if isinstance(defense, Composite):
        # Calling `defense(...)` would keep the copy of the finite rows until the last stage ends.
        out = run_stages(defense, _received(rows, stats, finite, server), server)
    else:
        out = run_stage(defense, _received(rows, stats, finite, server), server)
    if len(out) > 1:
        last = defense.parts()[-1] if isinstance(defense, Composite) else defense
        raise fault(
            last,
            f"left {len(out)} rows, not one aggregate. Return updates.mean(), or follow it with "
            f"a rule, as in {last.name}+fedavg",
        )
    return _outcome(out, finite, server)


def _finite_mean(
    defense: Defense, rows: torch.Tensor, stats: torch.Tensor, server: Server
) -> Updates | None:
    """Run FedAvg on a CPU with one pass over the rows: if their mean is finite, so is each."""
    if type(defense) is not FedAvg or not rows.is_cpu or not len(rows):
        return None
    out = defense(_received(rows, stats, None, server), server)
    whole = len(out) and out.sources.min() > 0
    return out if whole and math.isfinite((out.rows.sum() + out.stats.sum()).detach()) else None


def _outcome(out: Updates, finite: torch.Tensor, server: Server) -> Outcome:
    if len(out) == 0:
        server.notes.append("no update survived")
        update, new_stats = out.rows.new_zeros(out.rows.shape[1]), server.stats
    else:
        update, new_stats = out.rows[0], out.stats[0]
    shares = out.sources.sum(0)
    return Outcome(
        update,
        new_stats,
        kept=shares > 0,
        scores=out.scores,
        shares=shares,
        finite=finite,
        judged=out.judged,
        empty=not len(out),
        higher_is_better=out.higher_is_better,
        recorded=server.recorded or {},
    )


def _received(
    rows: torch.Tensor, stats: torch.Tensor, finite: torch.Tensor | None, server: Server
) -> Updates:
    updates = changed(
        Updates.of(rows, stats), round_clients=server.clients, round_sizes=server.sizes
    )
    if server.by_size:
        updates = changed(updates, weights=server.sizes.to(rows))
    elif server.members is not None:
        updates = changed(updates, weights=server.members.to(rows))
    return updates if finite is None or finite.all() else updates.take(finite)
