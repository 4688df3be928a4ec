"""Numbers derived from a table's entries: differences, worst cases, ranks and breakdown points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fl.report.load.axes import ABSENT, comparable, grouped, setting_of
from fl.report.load.metrics import METRICS
from fl.report.spec import Measure
from fl.report.tables.entries import TableEntry, minus, ranks, worst
from fl.report.tables.names import Names
from fl.store.status import FINISHED

CONTROLS = ("oracle", "random_drop", "server_only")
WORST = "worst case"


def other_labels(entry: TableEntry, *axes: str) -> tuple[str, ...]:
    """Return the entry's labels along all axes but these and their parameters."""
    return tuple(
        label
        for other, label in entry.key.items()
        if other not in axes and setting_of(other) not in axes
    )


def _uses_method(entry: TableEntry, role: str, name: str) -> bool:
    return comparable(entry.cells[0].axes[role]) == comparable(name)


def _attack_of(entry: TableEntry) -> str:
    labels = (label for axis, label in entry.key.items() if setting_of(axis) == "attack")
    return " ".join(label for label in labels if label != ABSENT)


def differences(
    entries: Sequence[TableEntry], name: str, names: Names
) -> tuple[list[TableEntry], list[str]]:
    """Subtract the named defense's entry from each other entry. Returns the entries and notes.

    If that defense ran under only one attack, that run is subtracted under every attack. This suits
    `oracle`, which never sees what the attackers send.
    """
    controls = [entry for entry in entries if _uses_method(entry, "defense", name)]
    others = [entry for entry in entries if not _uses_method(entry, "defense", name)]
    apart, notes, shown = ["defense"], [], names.label("defense", name)
    attacks = set(map(_attack_of, controls))
    if len(attacks) == 1 and set(map(_attack_of, others)) - attacks:
        apart.append("attack")
        attack = names.label("attack", attacks.pop())
        notes.append(f"The run of {shown} under {attack} is subtracted under every attack.")
    placed = grouped(controls, lambda entry: other_labels(entry, *apart))
    matches = ((entry, placed.get(other_labels(entry, *apart), [])) for entry in others)
    found = [minus(entry, match[0], name) for entry, match in matches if len(match) == 1]
    if not found:
        return [], [f"No single {shown} cell matches these, so none is subtracted."]
    if len(found) < len(others):
        notes.append(f"Entries that match no single {shown} cell are left out of the differences.")
    return found, notes


def worst_cases(entries: Sequence[TableEntry]) -> tuple[list[TableEntry], list[str]]:
    """Take the worst entry over the attacks other than `none`. Returns the entries and notes."""
    attacked = [entry for entry in entries if not _uses_method(entry, "attack", "none")]
    groups = grouped(attacked, lambda entry: other_labels(entry, "attack")).values()
    uneven = len({frozenset(map(_attack_of, group)) for group in groups}) > 1
    cases = []
    for group in groups:
        parameters = {axis: ABSENT for axis in group[0].key if axis.startswith("attack.")}
        tried = f", {len(group)} tried" if uneven else ""
        names = [_attack_of(entry) + tried for entry in group]
        cases.append(worst(group, group[0].key | parameters | {"attack": WORST}, names))
    warning = "The worst cases are not all taken over the same attacks; untried ones may be worse."
    return cases, [warning] if uneven else []


def measured(
    name: str, measure: Measure, entries: list[TableEntry], names: Names
) -> tuple[list[TableEntry], list[str]]:
    """Reduce a measure's entries, one for each attack, to its column of a leaderboard.

    Returns the column and the notes that explain it.
    """
    notes: list[str] = []
    what = METRICS[measure.metric].title
    if measure.versus:
        entries, notes = differences(entries, measure.versus, names)
        what += f" minus that of {names.label('defense', measure.versus)} with the same seed"
    cases, uneven = worst_cases(entries)
    attacks = list(
        dict.fromkeys(_attack_of(e) for e in entries if not _uses_method(e, "attack", "none"))
    )
    shown = [names.label("attack", attack) for attack in attacks]
    searched = bool(entries and entries[0].cells[0].searched_attack)
    if len(attacks) > 1:
        what += f", under the worst {'tried ' if uneven else ''}of {len(attacks)} attacks"
        notes.insert(0, f"The {len(attacks)} attacks: {', '.join(shown)}.")
    elif searched:
        what += ", under the attack that one and the same search chose for each defense"
    elif entries:
        what += f", under {shown[0] if attacks else 'no attack'}"
    column = [
        replace(
            entry,
            key={axis: label for axis, label in entry.key.items() if axis != "attack"}
            | {"measure": name},
            remark=entry.remark if len(attacks) > 1 or entry.remark not in attacks else "",
        )
        for entry in cases or entries
    ]
    return column, [f"“{name}”: {what}.", *notes, *uneven]


def ranked(entries: list[TableEntry], axis: str, marks: bool = True) -> list[TableEntry]:
    """Return the entries with their ranks along the axis. Controls get no rank among defenses.

    Without `marks`, the only rank is `best`.
    """
    competing = [
        index
        for index, entry in enumerate(entries)
        if axis in entry.key
        and not (axis == "defense" and entry.cells[0].axes["defense"] in CONTROLS)
    ]
    marked = list(entries)
    for group in grouped(competing, lambda index: other_labels(entries[index], axis)).values():
        for index, rank in zip(group, ranks([entries[index] for index in group]), strict=True):
            marked[index] = replace(entries[index], rank=rank if marks or rank == "best" else "")
    return marked


def _bracket(broken: Mapping[float, bool]) -> str:
    """Say between which shares a defense breaks, given whether it is broken at each share."""
    shares = sorted(broken)
    first = next((share for share in shares if broken[share]), None)
    if first is None:
        return f"at none of the shares tried, up to {100 * shares[-1]:g}% attackers"
    if first == shares[0]:
        return f"at {100 * first:g}% attackers or fewer" if first else "with no attacker"
    return f"between {100 * shares[shares.index(first) - 1]:g}% and {100 * first:g}% attackers"


def breakdown_points(gaps: Sequence[TableEntry], tolerance: float, names: Names) -> list[str]:
    """Return notes on each defense's breakdown point: the share of attackers at which it breaks.

    `gaps` are the differences from a control, by defense and share.
    """

    def point(row: list[TableEntry]) -> str:
        whole = (
            (e.values or e.disqualified) and all(c.status in FINISHED for c in e.cells) for e in row
        )
        if not all(whole):
            return "where is unknown, for lack of results"
        broken: dict[float, bool] = {}
        for entry in row:
            share = float(entry.key["malicious"])
            breaks = "diverged" in entry.marks or -entry.signed_mean(entry.values) > tolerance
            broken[share] = broken.get(share) or breaks
        return _bracket(broken)

    rows = grouped(gaps, lambda entry: names.label("defense", entry.key["defense"]))
    groups = grouped(rows, lambda name: point(rows[name]))
    return [
        f"A defense breaks where it is over {100 * tolerance:g} points worse than "
        f"{names.label('defense', gaps[0].versus)}, or a seed diverges.",
        *(f"Breaks {where}: {', '.join(broken)}." for where, broken in sorted(groups.items())),
    ]
