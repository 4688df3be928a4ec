"""`fl status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from fl.cli._options import Results, Studies, each_manifest

EXAMPLE = "fl status starter"
_LISTED = 20
_RARE = ("damaged", "queued")


def command(
    studies: Studies = None,
    results: Results = Path("results"),
    as_json: Annotated[bool, typer.Option("--json", help="Print every cell, as JSON.")] = False,
) -> None:
    """Show how far each study is, what failed and why, and what is left."""
    import json

    from fl.errors import InputError
    from fl.studies.status import study_progress

    faults: list[str] = []
    progress = [study_progress(results, one) for one in each_manifest(results, studies, faults)]
    if as_json:
        print(json.dumps({"studies": progress}))
    elif progress:
        print("\n\n".join("\n".join(_lines(study)) for study in progress))
    elif not faults:
        print(f"No study has been run in {results}.")
    if faults:
        raise InputError("\n".join(faults))


def _lines(study: dict[str, Any]) -> Iterator[str]:
    from fl.studies.cost import Estimate, counted, duration
    from fl.studies.status import remark_lines

    counts = study["counts"]
    shown = ", ".join(
        f"{count:,} {state}" for state, count in counts.items() if count or state not in _RARE
    )
    yield f"{study['name']}: {counted(len(study['cells']))}: {shown}"
    if searches := study.get("tuning"):
        waiting = [search["defense"] for search in searches if search["draw"] is None]
        names = f"; waiting for the draws of {', '.join(dict.fromkeys(waiting))}" if waiting else ""
        yield f"  tuning: {len(searches) - len(waiting)} of {len(searches)} choices made{names}"
    yield f"  spent: {duration(study['seconds_spent'])}"
    if counts["done"] + counts["diverged"] < len(study["cells"]):
        yield f"  left (estimate): {Estimate(**study['estimate_left'])}"
    for state in ("running", "queued", "failed", "damaged", "stale", "diverged"):
        for cell in [cell for cell in study["cells"] if cell["state"] == state][:_LISTED]:
            reached = f"  round {cell['round']}/{cell['rounds']}"
            where = "" if state in ("stale", "damaged", "queued") else reached
            yield f"  {state:9}{cell['id']}{where}  {cell['cause'] or ''}".rstrip()
            if state == "failed":
                yield f"{'':11}log: {cell['log']}"
        if counts[state] > _LISTED:
            yield f"  {state:9}and {counts[state] - _LISTED:,} more: --json lists all"
    for line in remark_lines({cell["id"]: cell["remarks"] for cell in study["cells"]}):
        yield f"  {line}"
    if counts["stale"]:
        yield "  To retrain the stale cells: snakemake ... --config rerun_stale=true"
