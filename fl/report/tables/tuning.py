"""The appendix of a tuned study: the range, default and choice of each tuned parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fl.report.load.axes import ABSENT, Arrangement, named, setting_of, text
from fl.report.load.rows import Row, cell_rows
from fl.report.tables.circumstances import attackers_knew, knowledge_notes
from fl.report.tables.layout import TableCell, TableLayout
from fl.report.tables.names import Names
from fl.tuning.choice import NEAR_CHANCE
from fl.tuning.protocol import Protocol
from fl.tuning.searches import OUTSIDE_TASK

TITLE = "Tuning: ranges and chosen values"
FIELDS = (
    *("task", "defense", "parameter", "range", "default", "chosen"),
    *("draw", "malicious", "default_worst", "chosen_worst", "diverged", "attackers_knew"),
)
_HEADERS: list[tuple[str, ...]] = [("range",), ("default",), ("chosen",)]


def appendix_records(manifest: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the lines of tuning.csv: one for each tuned parameter of each defense and task."""
    records, draws = [], {row.id: row for row in cell_rows({"cells": manifest["draws"]})}
    for search, (task, defense) in zip(manifest["searches"], _labels(manifest), strict=True):
        default, number = search["trials"][0], search["winner"]
        best = {} if number is None else search["trials"][number]
        tried = [draws[id] for ids in default["cells"].values() for id in ids]
        records += [
            {
                "task": task,
                "defense": defense,
                "parameter": name and name.removeprefix("defense."),
                "range": range,
                "default": default["values"].get(name),
                "chosen": best.get("values", {}).get(name),
                "draw": number,
                "malicious": search["malicious"],
                "default_worst": default["worst"],
                "chosen_worst": best.get("worst"),
                "diverged": best.get("diverged"),
                "attackers_knew": attackers_knew(tried),
            }
            for name, range in search["ranges"].items() or [(None, None)]
        ]
    return records


def _labels(manifest: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Name the task and the defense of each search, as the study's other tables tell them apart."""
    rows: dict[int, Row] = {}
    for row, entry in zip(cell_rows(manifest), manifest["cells"], strict=True):
        outside = (axis for axis in row.axes if setting_of(axis) in (*OUTSIDE_TASK, "backdoor"))
        axes = row.axes | dict.fromkeys(outside)
        rows.setdefault(entry["search"], replace(row, id=str(entry["search"]), axes=axes))
    arrangement = Arrangement(list(rows.values()), ["defense"])
    label = arrangement.label
    return [
        (", ".join(named(a, label(row, a)) for a in arrangement.extra), label(row, "defense"))
        for _, row in sorted(rows.items())
    ]


def appendix_layouts(
    manifest: Mapping[str, Any], records: Sequence[Mapping[str, Any]], names: Names
) -> list[TableLayout]:
    """Lay out a subtable for each task. A defense's last line has its worst-case accuracies."""
    layouts = []
    for task in dict.fromkeys(record["task"] for record in records):
        of_task = [record for record in records if record["task"] == task]
        body: list[tuple[tuple[str, ...], list[TableCell]]] = []
        for defense in dict.fromkeys(record["defense"] for record in of_task):
            own = [record for record in of_task if record["defense"] == defense]
            lines = [
                (one["parameter"], one["range"], text(one["default"]), text(one["chosen"]))
                for one in own
                if one["parameter"]
            ]
            lines.append(("worst case (%)", "", _percent(own[0]["default_worst"]), _won(own[0])))
            label = names.label("defense", defense)
            body += [((label, name), list(map(TableCell, texts))) for name, *texts in lines]
        note = _note(Protocol.of(manifest["tune"]), manifest, of_task[0]["malicious"], names)
        axes = names.axis("defense"), "parameter"
        layouts.append(TableLayout(task, axes, _HEADERS, body, note))
    return layouts


def _percent(accuracy: float | None) -> str:
    return ABSENT if accuracy is None else f"{100 * accuracy:.1f}"


def _won(record: Mapping[str, Any]) -> str:
    if record["draw"] is None:
        return "not chosen yet"
    lost = ", but all diverged" if record["diverged"] else ""
    return f"{_percent(record['chosen_worst'])} (draw {record['draw']}{lost})"


def _note(protocol: Protocol, manifest: Mapping[str, Any], share: float, names: Names) -> str:
    _, *attacks = manifest["searches"][0]["trials"][0]["cells"]
    attacks = [names.label("attack", attack) for attack in attacks]
    draws = cell_rows({"cells": manifest["draws"]})
    against = f" and {', '.join(attacks)} with {100 * share:g}% attackers" if attacks else ""
    seeds = ", ".join(map(str, protocol.tuning_seeds))
    protocol_note = (
        f"Every defense had {protocol.budget} draws, of which draw 0 is its defaults. The chosen "
        f"draw has the best worst case over no attack{against}, by the final model's validation "
        f"accuracy on the seed{'s' if protocol.seeds > 1 else ''} {seeds}, which no other table "
        "reports. A diverged run has lost. Where the worst case of every draw is within "
        f"{100 * NEAR_CHANCE:g} points of chance, the chosen one has the best mean."
    )
    return " ".join([protocol_note, *knowledge_notes(draws, (), names)])
