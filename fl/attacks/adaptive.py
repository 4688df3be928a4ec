from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.attacks.bn_poison import BnPoison, has_statistics
from fl.attacks.crafted import decaying_sum, note_fallback, unit
from fl.attacks.line_search import ORIGINS, HonestRound, Search, SearchLine
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import in_float32

if TYPE_CHECKING:
    from collections.abc import Callable

    from fl.defenses.apply import Outcome

Direction = Literal["trend", "trend_sign", "zero", "reverse", "std", "mean", "sign", "back", "head"]
TREND_DECAY = 0.8
ASIDE, ERASING = 0.2, 3.0
"""The weights in the harm of moving along the line and of shrinking the model. Undoing the trend
has the weight 1.
"""
SAMPLE = 256
TURNED = "reference zero"
_DIRECTIONS_BY_GOAL = {
    "erase": ("zero", "trend", "reverse", "back"),
    "loss": ("trend", "trend_sign", "zero", "reverse", "back"),
}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


@register
class Adaptive(Attack):
    """Search a copy of the cell's defense for the most harmful update that gets through.

    It works on any defense or chain, and disturbs neither its memory nor its random stream. Let `τ`
    be the trend: the sum of all rounds' honest means, in which older terms decay by 0.8 a round. A
    candidate is `o + γ·p`, with `γ` from 1/64 to 256 times a typical honest norm.

    - There are three origins `o`. The first is `μ` for all attackers. The second gives each
      attacker a different honest update, from those that the defense weights most. The third is
      each attacker's own update, and there the candidate is scaled back to the typical norm.
    - The unit direction `p` follows `−τ` (`trend`), `−sign(τ)·σ` (`trend_sign`), `−w` (`zero`),
      each attacker's own `−uᵢ` (`reverse`), `−σ` (`std`), `−μ` (`mean`), `−sign(μ)` (`sign`), the
      way back to the first attacked round's model (`back`), or `−τ` in the last layer alone
      (`head`).
    - With `zero` comes one more line, on which level 0 is `0.5·r + 0.87·p` at the typical norm. `r`
      is the direction of the update that the copy of the defense trains on server data, or else of
      `μ`. `p` is that of `−w` with `r` projected out. This erases the model while it agrees with
      `r`, so `fltrust` trusts it.
    - The harm of an aggregate `A` depends on the `goal`. For `stall` it is `⟨A − μ, 0.2·p −
      τ/‖τ‖⟩`, mostly the honest progress that it undoes. For `erase` it is `⟨A − μ, −3·w/‖w‖ −
      τ/‖τ‖⟩`. For `loss` it is the cross-entropy of the model `w + μ + 3·(A − μ)` on 256 of the
      attackers' examples. A candidate counts only if the defense keeps an attacker.

    A query is one run of the defense, and a line is one pair of origin and direction. In each
    round, the first query has no attack. The next ones refine the last round's best line, try one
    random candidate, and try the other lines in turn. The last ones add `head` to the best
    candidate. The search on each line resumes where it last stopped. The attackers send `μ +
    strength·(best − μ)`. If nothing gets through, or there is no benign client, they send honest
    updates.

    Where the model has BatchNorm, the very last query adds the false statistics of `bn_poison`.
    They are sent if the defense still keeps as many attackers. Their shift starts at 5, halves
    after a failure, and doubles after a success, up to 5.

    The search is greedy, and no one goal is the worst for every rule. `fl audit` therefore tries
    all three, and the fixed attacks too.

    Source: ours, after the tailored attacks of Shejwalkar and Houmansadr, NDSS 2021.
    """

    name: ClassVar[str] = "adaptive"
    version: ClassVar[int] = 4
    searches: ClassVar[bool] = True

    goal: Literal["stall", "erase", "loss"] = "stall"
    """What counts as harm."""
    queries: Annotated[int, Field(ge=4)] = 20
    """The most runs of the defense in a round."""
    directions: (
        Annotated[tuple[Direction, ...], Field(min_length=1), BeforeValidator(_listed)] | None
    ) = None
    """The directions to try, the most promising first. By default, `stall` tries all of them, and
    the other goals try those that suit them.
    """
    strength: NonNegativeFloat = 1.0
    """The factor on the best deviation found. Above 1 it may no longer get through."""

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        if not len(trained.known.rows):
            note_fallback(self, view)
            return None
        lines, lies = _Lines(trained, view), has_statistics(view.network)
        directions = self.directions or _DIRECTIONS_BY_GOAL.get(self.goal, get_args(Direction))
        names = [f"{origin} {aim}" for aim in directions for origin in ORIGINS]
        if "zero" in directions:
            names.insert(0 if trained.references else len(names), TURNED)
        search = Search(trained, view, self.queries - 1 - lies, self._harm(lines, view))
        spare = min(3, self.queries // 4) if "head" in directions else 0
        search.explore(names, lines.named, spare)
        if search.best is None:
            lie = _with_false_stats(trained.own, 1, trained, view) if lies else None
            if lie is None:
                view.notes.append("adaptive got nothing through: attackers sent honest updates")
            return lie
        line, level, _ = search.best
        search.climb(lines.through("and head", line.at(level), "head"), spare)

        line, level, kept = search.best
        rows, stats = line.at(level)
        sent = ClientUpdates(lines.mean.lerp(rows, in_float32(self.strength)), stats)
        return (_with_false_stats(sent, kept, trained, view) if lies else None) or sent

    def _harm(self, lines: _Lines, view: View) -> Callable[[Outcome, SearchLine], torch.Tensor]:
        trend, workshop = unit(view.memory["trend"]), view.workshop
        if self.goal == "stall":
            return lambda outcome, line: (
                (outcome.update - lines.mean)
                @ (ASIDE * torch.atleast_2d(line.direction).mean(0) - trend)
            )
        if self.goal == "erase":
            aim = ERASING * unit(lines.towards_zero) - trend
            return lambda outcome, _: (outcome.update - lines.mean) @ aim
        x, y = workshop.examples(*workshop.everyone, most=SAMPLE)
        return lambda outcome, _: torch.nn.functional.cross_entropy(
            workshop.logits(x, lines.ahead(outcome)), y
        )


def _with_false_stats(
    sent: ClientUpdates, kept: int, trained: UpdatesView, view: View
) -> ClientUpdates | None:
    """Return `sent` with false BatchNorm statistics, or None if fewer than `kept` then pass."""
    strength = view.memory.get("lie", 1.0)
    false = BnPoison(strength=strength).falsified(sent, view)
    outcome, ours = trained.simulate(false, None)
    passes = int((outcome.kept & ours).sum()) >= kept
    view.memory["lie"] = min(1.0, 2 * strength) if passes else max(2**-10, strength / 2)
    return false if passes else None


class _Lines(HonestRound):
    """The round's origins and directions. Creating it also updates the trend in the memory."""

    def __init__(self, trained: UpdatesView, view: View) -> None:
        super().__init__(trained, view)
        view.memory.setdefault("first", view.weights.clone())
        decaying_sum(view, "trend", self.mean, TREND_DECAY)
        self._reference = next(iter(trained.references.values()), self.mean)
        self.towards_zero = torch.zeros_like(view.weights)
        self.towards_zero[view.parameters] = -view.weights[view.parameters]

    def named(self, name: str) -> SearchLine:
        if name == TURNED:
            return self._turned()
        origin, direction = name.split()
        return self.through(name, self.origins[origin], direction)

    def _turned(self) -> SearchLine:
        """The reference direction, turned towards `−w`. Level 0 turns it by 60 degrees."""
        r = unit(self._reference)
        p = unit(self.towards_zero - (self.towards_zero @ r) * r)
        origin = ClientUpdates(self.scale / 3**0.5 * r[None], self.origins["mean"].stats)
        return SearchLine(TURNED, origin, p, self.scale, turns=True)

    def through(self, name: str, origin: ClientUpdates, direction: str) -> SearchLine:
        view, trend = self._view, self._view.memory["trend"]

        def head() -> torch.Tensor:
            vector = torch.zeros_like(trend)
            if view.network.embedding_layer is not None:
                vector[view.network.head] = -trend[view.network.head]
            return vector

        vector = {
            "trend": lambda: -trend,
            "trend_sign": lambda: -trend.sign() * self.std,
            "zero": lambda: self.towards_zero,
            "reverse": lambda: -self.origins["own"].rows,
            "std": lambda: -self.std,
            "mean": lambda: -self.mean,
            "sign": lambda: -self.mean.sign(),
            "back": lambda: view.memory["first"] - view.weights,
            "head": head,
        }[direction]()
        return self.line(name, origin, vector)
