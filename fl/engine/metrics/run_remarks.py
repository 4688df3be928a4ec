"""The remarks that depend on a run. fl/metrics/remarks.py has those that depend on settings."""

import math
from collections.abc import Iterator

import numpy as np

from fl.attacks.crafted import fell_back
from fl.data.examples import Dataset
from fl.engine.groups import draw_groups
from fl.engine.simulation import Simulation
from fl.engine.state import State
from fl.metrics import privacy
from fl.metrics.remarks import attack_is_declared, on_settings, on_tolerance
from fl.store.identity import Cell


def before_training(cell: Cell, simulation: Simulation) -> list[str]:
    s, layout = cell.settings, simulation.network.layout
    remarks = [*on_settings(cell.stored_settings()), *simulation.dataset.remarks, *layout.remarks]
    remarks += simulation.federation.remarks
    if s.normalize and not _can_normalize(simulation.dataset):
        remarks.append("normalize applies to images only; these features are used as they are.")
    if s.dp and (reason := privacy.why_void(cell.stored_settings(), bool(layout.statistics))):
        remarks.append(f"No epsilon is given: {reason}.")
    return remarks


def _can_normalize(dataset: Dataset) -> bool:
    """Whether `normalize` holds: the data is images, or features that are already standardised."""
    if dataset.kind == "images":
        return True
    return bool(abs(dataset.train.x.mean(0)).max() <= 1 and dataset.train.x.std(0).max() < 1.001)


def after_training(cell: Cell, simulation: Simulation) -> Iterator[str]:
    state = simulation.state
    yield from state.remarks
    yield from _on_attackers(cell, state)
    if state.diverged:
        return
    if any(row["non_finite"] for row in state.rounds):
        yield (
            "Some updates were not finite, and were dropped before the defense saw them. They "
            "count in no detection rate; rounds.csv has their number."
        )
        if cell.settings.secure_groups:
            yield "An update that was not finite spoiled its group, and all its clients count so."
    if any(not math.isfinite(row.get("loss", 0)) for row in state.rounds):
        yield (
            "In some rounds the global model's outputs were not finite, as under a negative "
            "BatchNorm variance. They count as wrong answers, and training went on."
        )


def _on_attackers(cell: Cell, state: State) -> Iterator[str]:
    settings = cell.stored_settings()
    if not attack_is_declared(settings):
        return
    hostile, malicious = (np.stack(state.clients[key]) for key in ("hostile", "malicious"))
    if not hostile.any():
        yield "Nobody attacked: no attacker was sampled, or all sent honest updates."
    fallbacks = [fell_back(row["notes"]) for row in state.rounds]
    if any(fallbacks):
        sent_as = "sent as they were trained" if hostile[fallbacks].any() else "honest"
        yield (
            f"{malicious[fallbacks].sum()} of the attackers' {malicious.sum()} updates were "
            f"{sent_as}, since the attack knew too few updates to work from."
        )
    counts = hostile.sum(1).tolist()
    if cell.settings.secure_groups:
        sent = state.clients.get("sent", np.ones_like(hostile))
        counts = [
            len(set(draw_groups(cell.settings, round, answered.sum())[attacked[answered]]))
            for round, (attacked, answered) in enumerate(zip(hostile, sent, strict=True), 1)
        ]
    yield from on_tolerance(settings, counts)
