"""The FedGraM paper's figures, from config/published."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from fl.report.axes import grouped, named, text
from fl.report.cells import Row, flatten
from fl.report.published import Match, Printed
from fl.store.identity import Cell

PROTOCOLS = ("standard", "authors")
NAMING = ("dataset", "beta", "malicious", "attack", "defense")
"""The settings by which the paper's tables name a run."""
_SETTINGS: dict[str, dict[str, Any]] = {
    "cross_device": {},
    "cross_silo": {"clients": 50, "per_round": 50, "model": "resnet18", "rounds": 1000},
}
_FREE = ("seed", "eval_every", "precision", "record", "preset", "protocol")
"""The settings in which a cell may differ from the paper's."""
_EXCERPTS = ("1", "3", "12")
"""Tables that repeat runs of the main ones, at times with other figures."""


@dataclass(frozen=True)
class FedGraM:
    table: int | None = None
    """Take figures from this table alone."""

    def match(self, row: Row, metric: str) -> Match | None:
        figures = figures_for(row.settings, metric)
        found = [judged(row, f) for f in figures if self.table in (None, int(f.source))]
        return min(found, key=lambda match: len(match.departures), default=None)

    def notes(self, matches: Sequence[Match]) -> list[str]:
        protocols = " and ".join(sorted({match.protocol for match in matches}))
        notes = [
            f"Paper: the figures of the FedGraM paper. Ours: its setting, {protocols} protocol."
        ]
        if any(match.protocol != match.row.settings["protocol"] for match in matches):
            notes.append(
                "A cell's settings decide its protocol here, and some are labelled otherwise."
            )
        notes += on_evaluation(matches)
        for cause, concerned in causes(matches).items():
            notes.append(f"Not expected to agree ({', '.join(concerned)}): {cause}")
        for figure in dict.fromkeys(match.figure for match in matches if match.figure.note):
            place = "{defense} under {attack} at beta={beta}".format_map(figure.settings)
            notes.append(f"The paper's table {figure.source}, {place}: {figure.note}.")
        return notes


def on_evaluation(matches: Sequence[Match]) -> list[str]:
    """A note, if a best accuracy was picked from fewer rounds than the paper's."""
    best = [match for match in matches if match.figure.metric == "best_accuracy"]
    steps = sorted({match.row.settings["eval_every"] for match in best} - {1})
    every = " or ".join(map(str, steps))
    return (
        [f"Evaluated every {every} rounds; the paper takes the best of all rounds."]
        if steps
        else []
    )


def causes(matches: Sequence[Match]) -> dict[str, list[str]]:
    """Each known reason for a difference that applies, with the methods that it applies to."""
    found: dict[str, dict[str, None]] = {}
    for known in _notes()["differences"]:
        for match in matches:
            if _holds(known["when"], {**match.figure.settings, "protocol": match.protocol}):
                roles = [role for role in ("attack", "defense") if role in known["when"]]
                methods = " against ".join(match.figure.settings[role] for role in roles)
                found.setdefault(known["cause"], {})[methods or match.protocol] = None
    return {cause: list(methods) for cause, methods in found.items()}


@cache
def printed() -> list[Printed]:
    """Every figure, those of the main tables before their repeats."""
    with (_folder() / "fedgram.csv").open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["table"] in _EXCERPTS)
    return [
        Printed(
            {key: row[key] for key in ("setting", *NAMING, "drop")}
            | {"beta": text(float(row["beta"]))},
            row["metric"],
            float(row["percent"]),
            note=row["note"],
            source=row["table"],
        )
        for row in rows
    ]


def plausible(figure: Printed) -> bool:
    return not figure.note.startswith("implausible")


def figures_for(settings: Mapping[str, Any], metric: str | None = None) -> list[Printed]:
    """The plausible figures that the paper's tables would name like these flat settings."""
    figures = _by_name().get(tuple(text(settings[key]) for key in NAMING), [])
    return [figure for figure in figures if metric in (None, figure.metric)]


@cache
def _by_name() -> dict[tuple[str, ...], list[Printed]]:
    usable = filter(plausible, printed())
    return grouped(usable, lambda figure: tuple(figure.settings[key] for key in NAMING))


def judged(row: Row, figure: Printed) -> Match:
    """The cell against the run behind the figure, under the protocol that it is nearest to.

    A cell that both protocols give counts under `standard`.
    """
    found = []
    for protocol in PROTOCOLS:
        given = {key: row.settings[key] for key in NAMING} | _SETTINGS[figure.settings["setting"]]
        if figure.settings["drop"]:
            given["defense.drop"] = float(figure.settings["drop"])
        departures, reading = [], []
        for key, theirs in _paper_settings(json.dumps(given | {"protocol": protocol})).items():
            ours = row.settings.get(key, theirs)
            if key in _FREE or ours == theirs:
                continue
            if _is_reading(figure, key, ours):
                reading.append(named(key, text(ours)))
            else:
                departures.append(f"{key} is {text(ours)}, not {text(theirs)}")
        found.append(Match(row, figure, departures, protocol, ", ".join(reading)))
        if not departures:
            return found[-1]
    return min(found, key=lambda m: (len(m.departures), m.protocol != row.settings["protocol"]))


@cache
def _paper_settings(given: str) -> dict[str, Any]:
    return flatten(Cell.of(json.loads(given)).stored_settings())


def _is_reading(figure: Printed, key: str, value: Any) -> bool:
    return any(
        reading["parameter"] == key
        and value in reading.get("values", [value])
        and _holds(reading["when"], figure.settings)
        for reading in _notes()["readings"]
    )


def _holds(conditions: Mapping[str, Any], facts: Mapping[str, str]) -> bool:
    return all(
        facts[key] in map(text, wanted if isinstance(wanted, list) else [wanted])
        for key, wanted in conditions.items()
    )


@cache
def _notes() -> dict[str, list[dict[str, Any]]]:
    return yaml.safe_load((_folder() / "fedgram-notes.yaml").read_bytes())


def _folder() -> Path:
    """A wheel carries the checkout's config in fl/template."""
    package = Path(__file__).parents[2]
    in_wheel = package / "template"
    return (in_wheel if in_wheel.is_dir() else package.parent) / "config" / "published"
