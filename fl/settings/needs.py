"""What a defense needs from its server, and whether secure aggregation can give it that."""

from collections.abc import Iterable
from typing import Literal

from fl.errors import InputError
from fl.settings.method import Method, with_parts

Need = Literal["server_data", "identities", "f", "single_updates"]

NEEDS: dict[Need, str] = {
    "server_data": "labelled examples that the server holds",
    "identities": "to follow each client from round to round",
    "f": "a bound on the number or the share of attackers",
    "single_updates": "each client's own update, and not a sum of several",
}


def declared_by(method: type[Method]) -> set[Need]:
    """Return what a class and its bases declare in `needs`, and what follows from that."""
    found: set[Need] = set()
    for base in method.__mro__:
        declared = vars(base).get("needs", ())
        if not isinstance(declared, tuple | list | set) or not NEEDS.keys() >= set(declared):
            raise InputError(
                f"{base.__name__}.needs cannot be {declared!r}. Give a tuple with any of "
                f"{', '.join(map(repr, NEEDS))}."
            )
        found.update(declared)
    if "f" in method.model_fields:
        found.add("f")
    if "identities" in found:
        found.add("single_updates")
    return found


def needs_of(defense: Method) -> set[Need]:
    """Return what a defense needs, with all its stages."""
    return {need for part in with_parts([defense]) for need in declared_by(type(part))}


def in_words(needs: Iterable[Need]) -> str:
    return ", ".join(need.replace("_", " ") for need in sorted(needs, key=list(NEEDS).index))


def require_only_sums(name: str, needs: set[Need]) -> None:
    """Refuse a defense that cannot work on the sums of groups."""
    if "single_updates" in needs:
        reason = NEEDS["identities" if "identities" in needs else "single_updates"]
        raise InputError(
            f"{name} needs {reason}, but under secure_groups the server sees only the sums "
            "of random groups. Leave secure_groups out, or choose a defense that `fl list "
            "defenses` shows without 'single updates'."
        )
