"""Notes on the cells behind a table or figure: what attackers knew, and which cells went wrong."""

from collections.abc import Iterable, Sequence

from fl.report.load.axes import grouped
from fl.report.load.metrics import DIVERGED
from fl.report.load.rows import Row
from fl.report.tables.entries import mixed
from fl.report.tables.names import IDS, Names, capitalised, short_list
from fl.report.tables.remark_lines import describer
from fl.settings import registry

_KNOWLEDGE = {
    "own": "only their own clients' data and the global models",
    "benign": "their own clients' data, the global models, the round's honest updates and the "
    "defense's rule, but no secret of the server",
    "all": "their own clients' data, the global models, the round's honest updates, the "
    "defense's rule and the server's data",
}
_MAX_NAMED = 3
"""The most damaged cells, and the most causes of failure, that a note names."""
_CAUSE_CHARACTERS = 200


def circumstances(cells: Sequence[Row], axes: Sequence[str], names: Names = IDS) -> list[str]:
    """Return the notes on these cells, which are shown along these axes."""
    return knowledge_notes(cells, axes, names) + _status_notes(cells, axes, names)


def attacked(cells: Iterable[Row]) -> list[Row]:
    """Return the cells that have an attack and attackers."""
    return [row for row in cells if row.settings["attack"] != "none" and row.settings["malicious"]]


def _is_blind(row: Row) -> bool:
    """Whether the attack is known to read no updates. A report need not load a plugin's attack."""
    entry = registry.find("attack", row.settings["attack"])
    return entry is not None and not entry.plugin and not entry.value.reads_updates()


def knowledge_notes(
    cells: Sequence[Row], axes: Sequence[str] = (), names: Names = IDS
) -> list[str]:
    """Say what attackers knew. The list is empty if nobody attacks."""
    cells = attacked(cells)
    reading = [row for row in cells if not _is_blind(row)]
    if cells and not reading:
        return [f"Attackers knew {_KNOWLEDGE['own']}, since no attack here reads updates."]
    levels = grouped(reading, lambda row: row.settings["knowledge"])
    if len(levels) > 1:
        which = describer(reading, sorted(axes, key=lambda axis: axis != "knowledge"), names)
        leads = {level: f"For {which(group)}, attackers" for level, group in levels.items()}
    else:
        leads = dict.fromkeys(levels, "Attackers")
    notes = [
        f"{lead} were allowed to know {_KNOWLEDGE[level]} (knowledge: {level})."
        for level, lead in leads.items()
    ]
    blind = dict.fromkeys(
        names.label("attack", row.settings["attack"]) for row in cells if _is_blind(row)
    )
    if blind and set(levels) != {"own"}:
        notes.append(
            "Attacks that read no updates use only their own data and the global models: "
            f"{', '.join(blind)}."
        )
    return notes


def attackers_knew(cells: Iterable[Row]) -> str:
    """Return the highest `knowledge` that these cells' attacks could use, for a line of a CSV."""
    levels = ("own" if _is_blind(row) else row.settings["knowledge"] for row in attacked(cells))
    return max(levels, key=list(_KNOWLEDGE).index, default="")


def what_happened(cells: Sequence[Row]) -> str:
    """Give the state, round and cause of cells that share their state and cause."""
    status, rounds = cells[0].status, sorted({row.round for row in cells})
    span = f"round {rounds[0]}" if len(rounds) == 1 else f"rounds {rounds[0]} to {rounds[-1]}"
    cause = " ".join(cells[0].cause.split()).removesuffix(".")
    if len(cause) > _CAUSE_CHARACTERS:
        cause = f"{cause[:_CAUSE_CHARACTERS]}..."
    if status == "diverged":
        return f"diverged in {span}, when the model or its outputs stopped being finite"
    if status == "failed":
        return f"failed {f'after {span}' if rounds[-1] else 'before its first round'} ({cause})"
    if status == "missing":
        trained = f" after {span}" if rounds[0] else ""
        return f"missing, since its training has not finished{trained}"
    return f"{status} ({cause})" if cause else status


def troubles(cells: Iterable[Row]) -> list[list[Row]]:
    """Group the cells that are not simply done by their state and its cause."""
    troubled = (row for row in dict.fromkeys(cells) if row.status != "done")
    return list(grouped(troubled, lambda row: (row.status, row.cause)).values())


def _status_notes(cells: Sequence[Row], axes: Sequence[str], names: Names) -> list[str]:
    """Return notes on cells that have no result, diverged or were made from different versions."""
    notes, groups = [], [group for group in troubles(cells) if group[0].status != "damaged"]
    if groups:
        which = describer(cells, axes, names)
        for status, alike in grouped(groups, lambda group: group[0].status).items():
            notes += [f"{capitalised(what_happened(g))}: {which(g)}." for g in alike[:_MAX_NAMED]]
            if others := sum(map(len, alike[_MAX_NAMED:])):
                notes.append(f"Cells marked {status} for other causes: {others}.")
            notes += [DIVERGED] if status == "diverged" else []
    if damaged := list(dict.fromkeys(row.id for row in cells if row.status == "damaged")):
        notes.append(
            f"Damaged: a file that is needed is cut, unreadable or absent in "
            f"{short_list(damaged, _MAX_NAMED)}. Restore it, or delete the cell and run it again."
        )
    if sources := mixed(cells):
        notes.append(
            f"Mixed versions: these cells were made from different versions of {sources}. "
            "Do not compare them; no mean, difference or rank across versions is given. "
            "Run the study again with the data at hand and rerun its stale cells."
        )
    return notes
