"""Reading the arguments of `fl audit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fl.audit.attack_suite import NOT_ASKED, Suite, suite_for
from fl.audit.benchmark import Tier
from fl.audit.scope import FULL, QUICK, Scope
from fl.errors import InputError
from fl.settings.reading import parse_assignments, read_arguments
from fl.settings.schema import affecting


@dataclass(frozen=True)
class AuditRequest:
    """The audit that a command line asks for."""

    scope: Scope
    suite: Suite
    tier: Tier | None
    """The benchmark's tier, or None if the audit differs from the benchmark in any way."""

    @classmethod
    def of(
        cls,
        words: Sequence[str],
        tier_name: str | None = None,
        full: bool = False,
        only: Sequence[str] = (),
        skip: Sequence[str] = (),
        shares: Sequence[float] = (),
        tuned: bool = False,
    ) -> Self:
        """Read the command line's words and options.

        If only defenses are given, the audit is the benchmark. If settings or the search are
        changed, it starts from the benchmark's settings only when `tier_name` is given.
        """
        defenses, given = split_words(words, "audit")
        deciding = tuned or any(
            key not in affecting("runtime") and not str(key).startswith("defense.") for key in given
        )
        changed = bool(deciding or full or only or skip or shares)
        depth = FULL if full else QUICK
        if changed and not tier_name:
            scope = Scope.of(defenses, given, depth, shares)
            return cls(scope, suite_for(scope, only, skip), None)
        tier = Tier.named(tier_name or "mnist")
        scope = Scope.of(defenses, _over(tier.settings, given), depth, shares)
        scope = replace(scope, fixed_tolerance=not deciding)
        if only or deciding:  # Other settings may not allow all of the tier's attacks.
            return cls(scope, suite_for(scope, only, skip), None)
        suite = suite_for(scope, tier.attacks, skip)
        reason = "Not in this tier's suite."
        left_out = {
            name: reason if name not in tier.attacks and why == NOT_ASKED else why
            for name, why in suite.left_out.items()
        }
        return cls(scope, replace(suite, left_out=left_out), None if changed else tier)


def _over(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Apply the given settings over a tier's. `local_epochs` replaces the tier's `local_steps`."""
    rival = "local_steps" if "local_epochs" in given else None
    return {key: value for key, value in settings.items() if key != rival} | dict(given)


def split_words(words: Sequence[str], command: str) -> tuple[list[Any], dict[str, Any]]:
    """Split the words into defenses and settings.

    The defenses come first, then optionally a cell's file, then assignments.
    """
    count = next((i for i, word in enumerate(words) if not _is_defense(word, i)), len(words))
    if not count:
        raise InputError(
            f"Name the defense before the settings, as in: fl {command} fedgram {words[0]}"
        )
    specs = [parse_assignments([f"defense={word}"])["defense"] for word in words[:count]]
    return specs, read_arguments(words[count:])


def _is_defense(word: str, place: int) -> bool:
    if word.startswith(("[", "{")):
        return True
    path = Path(word)
    return "=" not in word and (place == 0 or not (path.suffix or "/" in word or path.is_file()))
