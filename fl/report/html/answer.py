"""A summary in words of a defense-by-attack table: the best defense, and its worst attack."""

from fl.report.html.losses import Losses
from fl.report.load.axes import grouped
from fl.report.tables import derived
from fl.report.tables.entries import TableEntry
from fl.report.tables.names import short_list
from fl.report.tables.subtables import Subtable
from fl.store.status import FINISHED

_MAX_NAMED = 5


def answer(subtable: Subtable, losses: Losses | None) -> str:
    """Summarise a table, or return an empty string if no defense was attacked.

    `losses` is given for a table of accuracy, and is None for one of attack success.
    """
    attacked = [
        entry
        for entry in subtable.entries
        if entry.cells[0].axes["attack"] != "none"
        and entry.cells[0].axes["defense"] not in derived.CONTROLS
    ]
    attacks = {entry.key["attack"] for entry in attacked if entry.values}
    if not attacks:
        return ""
    rows = grouped(attacked, lambda entry: entry.key["defense"])
    diverged = [name for name, row in rows.items() if any(entry.disqualified for entry in row)]
    rows = {name: row for name, row in rows.items() if name not in diverged}
    whole = {name: row for name, row in rows.items() if _has_all_results(row, attacks)}
    cases = derived.worst_cases([entry for row in whole.values() for entry in row])[0]
    cases = [case for case in derived.ranked(cases, "defense") if case.values]
    lost = _listing("Diverged under some attack", diverged)
    if not cases:
        none = (
            "No defense holds."
            if not rows
            else "No defense has a result under every attack, so none is ranked."
        )
        return f"{none} {lost}".strip()
    top = max(cases, key=lambda case: (case.rank == "best", case.signed_mean(case.values)))
    name = top.key["defense"]
    worst = min(
        (e for e in whole[name] if e.values), key=lambda entry: entry.signed_mean(entry.values)
    )
    others = grouped((case for case in cases if case is not top), lambda case: case.rank)
    spared = [name for name, row in rows.items() if losses is None and _faced_no_backdoor(row)]
    lacking = [name for name in rows if name not in whole and name not in spared]
    sentences = [
        f"{name} holds best of {len(cases) + len(diverged)} defenses."
        if len(cases) > 1 or diverged
        else f"Only {name} is ranked.",
        _at_its_worst(worst, len(attacks), losses),
        _backdoor_beside(worst) if losses else "",
        _listing("Equal to it", [case.key["defense"] for case in others.get("best", ())]),
        _listing("Close to it", [case.key["defense"] for case in others.get("tie", ())]),
        _listing(
            "Too few seeds to tell it from",
            [case.key["defense"] for case in others.get("unclear", ())],
        ),
        "One seed, so the noise is unknown." if len(top.values) == 1 else "",
        lost,
        _listing("No backdoor was measured against", spared),
        _listing("Not ranked, for lack of results", lacking),
    ]
    return " ".join(filter(None, sentences))


def _has_all_results(row: list[TableEntry], attacks: set[str]) -> bool:
    finished = all(cell.status in FINISHED for entry in row for cell in entry.cells)
    return finished and attacks == {entry.key["attack"] for entry in row if entry.values}


def _faced_no_backdoor(row: list[TableEntry]) -> bool:
    """Whether a defense finished all its runs, and none of them measured a backdoor.

    This happens in a searched grid, where only some defenses may have a backdoor as their attack.
    """
    return _has_all_results(row, set()) and not any(entry.mixed for entry in row)


def _backdoor_beside(accuracy: TableEntry) -> str:
    """State the attack's backdoor success, if it has one.

    A backdoor is designed to keep the accuracy high, so accuracy alone would flatter the defense.
    """
    success = TableEntry.of({}, "attack_success", accuracy.cells).mean
    return "" if success is None else f"That attack's backdoor succeeds in {100 * success:.1f}%."


def _at_its_worst(worst: TableEntry, count: int, losses: Losses | None) -> str:
    assert worst.mean is not None
    chosen, percent = worst.cells[0].searched_attack, f"{100 * worst.mean:.1f}%"
    under = f"Under {chosen or worst.key['attack']}"
    if count > 1:
        under += f", its worst of {count} attacks,"
    elif chosen:
        under += ", the worst that a search found,"
    if losses is None:
        return f"{under} the backdoor succeeds in {percent}. See its accuracy too."
    loss = losses.of(worst)
    if loss is None or not losses.controlled:
        return f"{under} it keeps {percent}."
    side = "below" if loss >= 0 else "above"
    return f"{under} it keeps {percent}, {100 * abs(loss):.1f} points {side} {losses.against}."


def _listing(lead: str, names: list[str]) -> str:
    return f"{lead}: {short_list(names, _MAX_NAMED)}." if names else ""
