"""The searches that some reported cells need: one for each defense on each task.

A task is all the settings of a cell except its defense, its attackers, its seed and what it
measures. A real server knows its task but not its attackers, so it must make one choice for all.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fl.attacks.base import Attack
from fl.errors import InputError
from fl.settings.schema import Settings, affecting
from fl.store.identity import Cell
from fl.tuning.protocol import CLIENT_RANGES, VALIDATION, Protocol, label_of
from fl.tuning.space import Space, Values, defense_of

Make = Callable[[Mapping[str, Any]], Cell]
"""A function like `Cell.of`."""

OUTSIDE_TASK = ("seed", "malicious", *affecting("attack", "evaluation"))
"""The settings that may differ between cells with the same tuned values."""
_THREAT = tuple(key for key in affecting("attack") if key not in ("attack", "watch"))
_ATTEMPTS = 100


class Point(NamedTuple):
    """A cell that is to be reported, before tuning."""

    given: Mapping[str, Any]
    cell: Cell
    varied: Collection[str] = ()
    """The settings that its grid varies. Those are not tuned."""


@dataclass(frozen=True)
class Draw:
    values: Values
    changes: dict[str, Any]
    """The settings that give a cell these values."""
    given: dict[str, list[dict[str, Any]]]
    """The settings of the cells that score it: for each attack's label, one for each seed."""


@dataclass(frozen=True)
class Search:
    """The draws for one defense on one task."""

    space: Space
    share: float
    draws: list[Draw]


def searches_for(
    points: Sequence[Point], protocol: Protocol, make: Make
) -> tuple[list[Search], list[int]]:
    """Return the searches, and for each point the position of its search among them."""
    if used := {point.cell.settings.seed for point in points}.intersection(protocol.tuning_seeds):
        raise InputError(f"The seed {min(used)} is kept for tuning, so it cannot be reported.")
    tasks = _tasks(points, make)
    cells_of = defaultdict(list)
    for task, point in zip(tasks, points, strict=True):
        cells_of[task].append(point.cell.settings)
    searches: list[Search] = []
    positions: dict[tuple, int] = {}
    found = []
    for task, point in zip(tasks, points, strict=True):
        fixed = [key for key in CLIENT_RANGES if key in (*protocol.fixed, *point.varied)]
        key = task, json.dumps(defense_of(point.given), sort_keys=True, default=str), *fixed
        if key not in positions:
            positions[key] = len(searches)
            base = _without(point.given, OUTSIDE_TASK) | _threat(cells_of[task], protocol)
            searches.append(_search(base, fixed, protocol, make))
        found.append(positions[key])
    return searches, found


def _without(given: Mapping[str, Any], settings: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key.partition(".")[0] not in settings}


def _tasks(points: Sequence[Point], make: Make) -> list[tuple]:
    """Return a key for each point's task. Two spellings of one task get the same key."""
    keys: dict[str, tuple] = {}
    tasks = [_without(point.given, (*OUTSIDE_TASK, "defense")) for point in points]
    for task in tasks:
        if repr(task) not in keys:
            cell = make(task)
            files = (file for part in cell.lineage() for file in part.files.values())
            keys[repr(task)] = (cell.id, cell.settings.preset, cell.settings.protocol, *files)
    return [keys[repr(task)] for task in tasks]


def _threat(cells: Sequence[Settings], protocol: Protocol) -> dict[str, Any]:
    """Return the attackers' settings for a task's draws, from those of its attacked cells.

    A setting in which these cells differ, such as `attack_stop`, keeps its default.
    """
    attacked = [cell for cell in cells if cell.attack.name != "none"] or cells
    agreed = [key for key in _THREAT if len({getattr(cell, key) for cell in attacked}) == 1]
    share = protocol.share or max(cell.malicious for cell in attacked)
    return {key: getattr(attacked[0], key) for key in agreed} | {"malicious": share}


def _search(base: dict[str, Any], fixed: list[str], protocol: Protocol, make: Make) -> Search:
    settings = make(base).settings
    base = base | {"validation": settings.validation or VALIDATION, "eval_every": settings.rounds}
    for label, attack in protocol.attacks.items():
        _check_attack(label, make(base | {"attack": attack}).settings)
    space = Space(base, settings, fixed)
    draws = []
    for number in range(protocol.budget):
        values = _allowed_draw(space, number, base, make)
        changes = space.changes(values)
        given = {
            label: [base | changes | {"attack": attack, "seed": s} for s in protocol.tuning_seeds]
            for label, attack in protocol.attacks.items()
        }
        draws.append(Draw(values, changes, given))
    return Search(space, settings.malicious, draws)


def _check_attack(label: str, settings: Settings) -> None:
    if settings.attack.name == "none":
        return
    if isinstance(attack := settings.attack, Attack) and attack.plants_backdoor(dict(attack)):
        raise InputError(
            f"Cannot tune against the backdoor {label}: draws are judged by validation accuracy, "
            "which a backdoor leaves intact. Name attacks on accuracy, such as lie."
        )
    if not settings.attacker_count or settings.attack_start > settings.rounds:
        raise InputError(
            f"Cannot tune against {label}: nobody would attack with malicious="
            f"{settings.malicious} and attack_start={settings.attack_start}."
        )


def _allowed_draw(space: Space, number: int, base: dict[str, Any], make: Make) -> Values:
    """Draw until the defense accepts the values, so that no defense loses part of its budget."""
    for attempt in range(_ATTEMPTS):
        values = space.draw(number, attempt)
        try:
            make(base | space.changes(values))
        except InputError as error:
            refusal = error
        else:
            return values
    raise InputError(
        f"{label_of(space.defense)} refused {_ATTEMPTS} draws from its ranges. The last: {refusal}"
    )
