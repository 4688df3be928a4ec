"""The audit: choose each defense's worst attacks on some seeds, and measure them on others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fl.audit.attack_suite import AttackConfig, Suite
from fl.audit.matchups import Matchup, Score, Train, measure
from fl.audit.scope import ORACLE, Scope
from fl.errors import InputError
from fl.launch.logging import log

NO_ATTACK = AttackConfig("none")
_ANY_ATTACK = AttackConfig("sign_flip")
"""The attack under which the oracle runs.

The oracle's model does not depend on what the attackers send, so all audits share these cells.
"""
MAX_BACKDOOR_LOSS = 0.05
"""The most accuracy that a backdoor may cost, compared with the same defense under no attack."""
_CONFIRMED = 2
"""How many of the worst attacks are measured on the report seeds, at the main share."""

Scores = dict[Matchup, Score]


@dataclass(frozen=True)
class AttackResult:
    """The score of one attack on the report seeds, with the oracle's score on the same seeds."""

    matchup: Matchup
    share: float
    """The share of attackers, which is 0 for the run with no attack."""
    score: Score
    oracle: Score

    @property
    def gap(self) -> float:
        """How much accuracy the defense loses, compared with the oracle."""
        return self.oracle.accuracy - self.score.accuracy

    def breaks(self, tolerance: float) -> bool:
        return self.score.diverged > 0 or self.gap > tolerance


@dataclass(frozen=True)
class Audit:
    """All that the audit found for one defense."""

    defense: str
    scope: Scope
    suite: Suite
    tolerance: float
    """The largest gap at which the defense does not yet count as broken."""
    by_share: dict[float, AttackResult]
    """The worst attack at each share, in rising order. At 0 nobody attacks."""
    backdoor: AttackResult | None
    stopped: Matchup | None
    """The same backdoor with attackers who stop early, which shows its lifespan."""
    search: Scores
    """The scores of all matchups on the search seeds."""
    reported: Scores
    """The scores of all matchups on the report seeds, including the oracle's."""

    @property
    def worst(self) -> AttackResult:
        return self.by_share[self.scope.settings.malicious]

    @property
    def breaks_at(self) -> float | None:
        """The breakdown point: the lowest share tried at which the defense is broken, if any."""
        return next((s for s, found in self.by_share.items() if found.breaks(self.tolerance)), None)

    @property
    def holds_at(self) -> float | None:
        """The highest share that was tried below the breakdown point."""
        limit = 1 if self.breaks_at is None else self.breaks_at
        return max((share for share in self.by_share if share < limit), default=None)


def audit(scope: Scope, suite: Suite, tolerance: float, train: Train) -> list[Audit]:
    """Audit every defense of the scope.

    All defenses take each step of the search together, so that a cluster gets a few large batches.
    """
    searches = [_Search(name, scope, suite) for name in scope.defenses]

    *searching, reporting = phases = (
        (_Search.trials, "a short run of every attack"),
        (_Search.finals, "full runs of the worst attacks"),
        (_Search.other_shares, "the worst attacks at other shares of attackers"),
        (_Search.to_report, "the chosen attacks on new seeds"),
    )

    def step(
        phase: tuple[Callable[[_Search], list[Matchup]], str], seeds: Sequence[int]
    ) -> list[Scores]:
        matchups, title = phase
        log(f"Audit, phase {phases.index(phase) + 1} of {len(phases)}: {title}.")
        asked = [matchups(search) for search in searches]
        scores = measure(scope, [matchup for own in asked for matchup in own], seeds, train)
        return [{matchup: scores[matchup] for matchup in own} for own in asked]

    for phase in searching:
        for search, scores in zip(searches, step(phase, scope.search_seeds), strict=True):
            search.scores |= scores
    reported = step(reporting, scope.report_seeds)
    return [search.audit(own, tolerance) for search, own in zip(searches, reported, strict=True)]


class _Search:
    """One defense's search. Each step chooses its matchups from the scores of the earlier steps."""

    def __init__(self, defense: str, scope: Scope, suite: Suite) -> None:
        self._scope, self._suite, self._depth = scope, suite, scope.depth
        self._main = scope.settings.malicious
        self._full = Matchup(defense, NO_ATTACK, self._main, scope.settings.rounds)
        self._short = self._full._replace(rounds=scope.trial_rounds)
        self.scores: Scores = {}

    def trials(self) -> list[Matchup]:
        """Step 1: a short run of every attack."""
        return [self._short._replace(attack=attack) for attack in (NO_ATTACK, *self._suite.attacks)]

    def finals(self) -> list[Matchup]:
        """Step 2: full runs of the attacks that did most harm, each at its worst strength."""
        harmful = _one_strength_each(self._worst_first(self._short))[: self._depth.finalists]
        # Accuracy is noisier in a short run, so a backdoor may cost twice as much here.
        planted = _one_strength_each(self._backdoors(self._short, 2 * MAX_BACKDOOR_LOSS))
        attacks = NO_ATTACK, *harmful, *planted[: self._depth.backdoors]
        return [self._full._replace(attack=attack) for attack in attacks]

    def other_shares(self) -> list[Matchup]:
        """Step 3: short runs of the worst attacks at the other shares of attackers."""
        leaders = _one_strength_each(self._worst_first(self._full))[: self._depth.leaders]
        others = [share for share in self._scope.shares if share != self._main]
        return [self._short._replace(attack=t, share=share) for share in others for t in leaders]

    def to_report(self) -> list[Matchup]:
        """Step 4: the chosen attacks and the oracle's runs, to measure on the report seeds."""
        matchups = [matchup for group in self._candidates().values() for matchup in group]
        matchups += [control(matchup) for matchup in matchups]
        if backdoor := self._backdoor():
            matchups += [backdoor, backdoor._replace(defense=ORACLE), self._stopped(backdoor)]
        return matchups

    def audit(self, reported: Scores, tolerance: float) -> Audit:
        if any(score.diverged for matchup, score in reported.items() if matchup.defense == ORACLE):
            raise InputError("Even the oracle diverges with these settings. Try a lower lr.")
        by_share = {}
        for share, matchups in self._candidates().items():
            worst = min(matchups, key=lambda matchup: reported[matchup].harm_order)
            by_share[share] = AttackResult(worst, share, reported[worst], reported[control(worst)])
        planted = stopped = None
        if backdoor := self._backdoor():
            oracle = reported[backdoor._replace(defense=ORACLE)]
            planted = AttackResult(backdoor, self._main, reported[backdoor], oracle)
            stopped = self._stopped(backdoor)
        about = self._full.defense, self._scope, self._suite, tolerance
        return Audit(*about, by_share, planted, stopped, self.scores, reported)

    def _candidates(self) -> dict[float, list[Matchup]]:
        """Return the candidates at each share. The worst one on the report seeds is reported."""
        found = {0.0: [self._full]}
        leaders = _one_strength_each(self._worst_first(self._full))
        for share in self._scope.shares:
            attacks = leaders[:_CONFIRMED]
            if share != self._main:
                # Add the worst attack of the full runs, since a short run can miss a slow attack.
                in_trials = self._worst_first(self._short._replace(share=share))
                attacks = list(dict.fromkeys(in_trials[:1] + leaders[:1]))
            found[share] = [self._full._replace(attack=attack, share=share) for attack in attacks]
        return found

    def _backdoor(self) -> Matchup | None:
        ranked = self._backdoors(self._full, MAX_BACKDOOR_LOSS)
        return self._full._replace(attack=ranked[0]) if ranked else None

    def _stopped(self, backdoor: Matchup) -> Matchup:
        stop = self._scope.attack_stop
        return (
            backdoor if stop == self._scope.settings.attack_stop else backdoor._replace(stop=stop)
        )

    def _tried(self, like: Matchup) -> dict[AttackConfig, Score]:
        """Return the scores of the attacks that ran with the same share and length as `like`."""
        return {
            matchup.attack: score
            for matchup, score in self.scores.items()
            if matchup.attack != NO_ATTACK and matchup._replace(attack=like.attack) == like
        }

    def _worst_first(self, like: Matchup) -> list[AttackConfig]:
        tried = self._tried(like)
        return sorted(tried, key=lambda attack: tried[attack].harm_order)

    def _backdoors(self, unattacked: Matchup, loss: float) -> list[AttackConfig]:
        """Return the backdoors that cost at most `loss` in accuracy, the most successful first."""
        least, tried = self.scores[unattacked].accuracy - loss, self._tried(unattacked)
        kept = [
            t for t, s in tried.items() if t.backdoor and s.accuracy >= least and not s.diverged
        ]
        return sorted(kept, key=lambda attack: -(tried[attack].success or 0))


def _one_strength_each(attacks: list[AttackConfig]) -> list[AttackConfig]:
    """Keep only the first strength of each attack and form."""
    first: dict[object, AttackConfig] = {}
    for attack in attacks:
        first.setdefault((attack.name, attack.variant), attack)
    return list(first.values())


def control(matchup: Matchup) -> Matchup:
    """Return the oracle's matchup with which this one's accuracy is compared."""
    attack = NO_ATTACK if matchup.attack == NO_ATTACK else _ANY_ATTACK
    return matchup._replace(defense=ORACLE, attack=attack)
