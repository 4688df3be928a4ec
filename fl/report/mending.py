"""What a user can do about cells that are not simply done."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from fl.report.load.rows import Row


class Remedy(NamedTuple):
    advice: str
    command: str
    """A shell command to run in the project's folder. It is empty if none is known."""


def remedy(results: Path, manifest: Mapping[str, Any], cells: Sequence[Row]) -> Remedy:
    """Say how to mend these cells, which are all in the same state."""
    first, stale = cells[0], cells[0].status == "stale"
    if first.status == "diverged":
        elsewhere = [] if results.name == "results" else ["--results", results.name]
        return Remedy(
            "This is a result, and training again would repeat it. If no attack explains it, "
            "lower the setting lr. To see the rounds that led to it, run:",
            shlex.join(["fl", "inspect", first.id, *elsewhere]),
        )
    log = f"{results.name}/cells/{first.id}/log.txt"
    before = f"Read {log} and remove the cause. " if first.status == "failed" else ""
    if command := training_command(results, manifest, stale):
        return Remedy(f"{before}To train what is lacking, run:", command)
    flag = ", with --rerun-stale" if stale else ""
    return Remedy(f"{before}Repeat the command or sweep that made this study{flag}.", "")


def training_command(results: Path, manifest: Mapping[str, Any], rerun_stale: bool) -> str:
    """Return the command that trains the study's unfinished cells, if the study has a file."""
    origin = manifest.get("origin") or {}
    if not (file := origin.get("file")):
        return ""
    # The folder of a file that is far from the project is not recorded.
    config = [f"study={f'PATH/TO/{PurePosixPath(file).name}' if file.startswith('~') else file}"]
    if overrides := origin.get("overrides"):
        words = (f"{key}={_typed(value)}" for key, value in overrides.items())
        config.append(f"set={shlex.join(words)}")
    config += [] if results.name == "results" else [f"results_dir={results.name}"]
    config += ["rerun_stale=true"] if rerun_stale else []
    return shlex.join(["snakemake", "--cores", "all", "--config", *config])


def _typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
