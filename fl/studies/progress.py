"""How far a whole study is, as `fl status` shows it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from fl.metrics.remarks import remarks_of
from fl.studies.cost import counted, estimate
from fl.studies.states import FINISHED, CellState, State, cell_folder, cell_state

_LISTED = 20


def study_progress(results: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Counts by state, compute spent and left, and each cell, pretrainings included."""
    cells = {cell["id"]: cell for cell in (*manifest.get("parents", ()), *manifest["cells"])}
    states = {id: cell_state(results, cell) for id, cell in cells.items()}
    known = [(cells[id]["settings"], state) for id, state in states.items()]
    counts = Counter(state.state for state in states.values())
    return {
        "name": manifest["name"],
        "counts": {state: counts[state] for state in get_args(State)},
        "seconds_spent": sum(state.seconds for state in states.values()),
        "estimate_left": asdict(estimate((p for p in known if p[1].state not in FINISHED), known)),
        "cells": [
            {
                "id": id,
                "state": state.state,
                "round": state.round,
                "rounds": cells[id]["settings"]["rounds"],
                "cause": state.cause,
                "remarks": remarks_in(state),
                "log": _log(results, id, state),
            }
            for id, state in states.items()
        ],
    }


def _log(results: Path, id: str, state: CellState) -> str | None:
    log = cell_folder(results, id).log
    unwritten = state.state == "missing" or (state.state == "queued" and not log.exists())
    return state.log or (None if unwritten else str(log))


def remarks_in(state: CellState) -> list[str]:
    return remarks_of(state.result) if state.result and state.state in FINISHED else []


def remark_lines(remarks: Mapping[str, list[str]]) -> Iterator[str]:
    """Cells' remarks, given by id, with each text once and the commonest first."""
    holders = defaultdict(list)
    for id, texts in remarks.items():
        for text in texts:
            holders[text].append(id)
    for text in sorted(holders, key=lambda text: -len(holders[text]))[:_LISTED]:
        first, *others = holders[text]
        yield f"Remark on {counted(1 + len(others)) if others else first}: {text}"
    if len(holders) > _LISTED:
        yield f"And {len(holders) - _LISTED:,} more remarks, which each cell's result.json holds."
