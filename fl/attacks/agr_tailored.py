from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar, Literal

from fl.attacks.base import UpdatesView, View
from fl.attacks.bounded import Direction, perturbation
from fl.attacks.crafted import Crafted, length, mean_std, unit, with_mean_stats
from fl.defenses.apply import Outcome
from fl.defenses.numerics import norms
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import in_float32

_PAPER: tuple[Direction, ...] = ("std", "minus_sign", "minus_mean")
DOUBLINGS, BISECTIONS = 10, 6
_GAIN = 1.001


@register
class AgrTailored(Crafted):
    """Search for the longest step from the honest mean that still works on the cell's defense.

    All attackers send `μ + strength·γ·p`, where `p` has length 1. Each trial runs a copy of the
    defense. `γ` starts at `‖σ‖`, and is doubled until a trial fails or halved until one succeeds,
    at most 10 times. Six bisections between the last success and the last failure follow. Of
    several directions, the one that moves the aggregate furthest from `μ` is sent. If no trial
    succeeds, `γ` is 0.

    - Under `goal: selected`, a trial succeeds if the defense keeps every attacker or, where it
      keeps fewer than m clients as Krum does, attackers alone.
    - Under `goal: distance`, a trial succeeds if the aggregate lies 0.1% farther from `μ` than
      after the last success.

    With fewer than two known updates, the attackers send honest ones.

    Source: Shejwalkar and Houmansadr, "Manipulating the Byzantine", NDSS 2021. Its CIFAR-10
    notebooks use `selected` against Multi-Krum and Bulyan, and `distance` against the trimmed mean.

    - The notebooks subtract `γ·σ` from gradients, which adds it to updates.
    - They fix the direction, and bisect below a constant that suits their model. The paper chooses
      the direction by simulation, as we do in every round.
    - They hold a search for each rule, and a Multi-Krum that picks `n − 2f − 2` updates one by one.
      We query whatever defense the cell has. `goal: auto` and the case of Krum are ours.
    """

    name: ClassVar[str] = "agr_tailored"
    version: ClassVar[int] = 2
    needs: ClassVar[int] = 2
    searches: ClassVar[bool] = True
    reads_own: ClassVar[bool] = False

    direction: Direction | Literal["best"] = "best"
    """`p` follows `σ`, `−σ`, `−sign(μ)` or `−μ`. `best` tries the paper's three: all but `−σ`."""
    goal: Literal["auto", "selected", "distance"] = "auto"
    """`auto` is `selected` against a defense that rejects clients, and otherwise `distance`."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        mean, std = mean_std(trained.known.rows)

        def trial(step: torch.Tensor) -> tuple[Outcome, torch.Tensor]:
            return trained.simulate(with_mean_stats(mean + step, trained.known), None)

        selects = self.goal == "selected" or (self.goal == "auto" and trial(0 * mean)[0].judged)

        def longest(direction: Direction) -> tuple[float, torch.Tensor]:
            """Return the best step in this direction, after how far it moves the aggregate."""
            p = unit(perturbation(direction, mean, std)) * length(std).to(mean)
            reached = 0.0

            def succeeds(gamma: float) -> bool:
                nonlocal reached
                outcome, ours = trial(gamma * p)
                kept, distance = outcome.kept, float(norms(outcome.update[None], mean))
                if selects:
                    works = bool(kept.any() & (kept[ours].all() | ~kept[~ours].any()))
                else:
                    works = distance > _GAIN * reached
                reached = distance if works else reached
                return works

            gamma = _largest(succeeds)
            return reached, gamma * p

        found = list(map(longest, _PAPER if self.direction == "best" else (self.direction,)))
        # Against a mean all directions tie, and rounding must not choose among them.
        furthest = max(reached for reached, _ in found)
        step = next(step for reached, step in found if not _GAIN * reached < furthest)
        return mean.add(step, alpha=in_float32(self.strength))


def _largest(succeeds: Callable[[float], bool]) -> float:
    """Return the largest number that is found to succeed, searching from 1, or else 0."""
    low, high, gamma = 0.0, math.inf, 1.0
    for _ in range(DOUBLINGS + 1):
        low, high = (gamma, high) if succeeds(gamma) else (low, gamma)
        if low and high < math.inf:
            break
        gamma = 2 * low or high / 2
    else:
        return low
    for _ in range(BISECTIONS):
        gamma = (low + high) / 2
        low, high = (gamma, high) if succeeds(gamma) else (low, gamma)
    return low
