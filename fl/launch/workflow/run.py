"""One `snakemake` command: the jobs that its rules look up, planned as the rules ask for them.

Planning runs in another process, `fl jobs`, so that no plugin is loaded into Snakemake. A job's
only declared output is an empty marker in this run's own folder. Snakemake deletes declared outputs
after a failure and reruns jobs by modification time, and this way it can do neither to a result.
"""

import atexit
import json
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fl.errors import unknown
from fl.files import named_studies

if TYPE_CHECKING:
    from fl.launch.progress import Progress

FL = [sys.executable, "-m", "fl"]
OLD_RULES = (
    "This project's rules are from an earlier release: delete its Snakefile and workflow/ "
    "(after saving any rules of your own), and run `fl init .`."
)


class Mode(NamedTuple):
    """How Snakemake was started."""

    on_slurm: bool
    dry_run: bool
    forced: Literal["train", "all"] | None = None
    """Whether the rule train, or every rule, was forced."""


class Run:
    """Each target that Snakemake meets adds a part to the plan. A cell joins only one part."""

    def __init__(self, config: Mapping[str, Any], mode: Callable[[], Mode]) -> None:
        """`mode` is called once planning begins, since Snakemake does not know it before."""
        self.config, self._mode = config, mode
        self.id = uuid.uuid4().hex[:8]
        self.folder = Path(".snakemake/runs", self.id)
        self.results = Path(str(config.get("results_dir") or "results")).expanduser()
        self.shipped = {name: str(path) for name, path in named_studies().items()}
        self.jobs: dict[str, dict[str, Any]] = {}
        """The arguments of each job, by `rule/name`. Its `needs` are the jobs before it."""
        self.default_resources: dict[str, Any] = {}
        """What Snakemake gives a rule that asks for nothing. The rule freeze fills it in."""
        self._parts: list[dict[str, Any]] = []
        self._progress: list[Progress] = []
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)

    @property
    def results_pattern(self) -> str:
        """A regular expression for the results folder, by its relative or its absolute path."""
        spellings = {os.path.relpath(self.results), str(self.results.absolute())}
        # Snakemake would read braces and commas in a pattern, even escaped ones.
        return "|".join(
            "".join(c if c.isalnum() else f"\\U{ord(c):08x}" for c in text) for text in spellings
        )

    def needs(self, job: str) -> list[str]:
        """Return the markers of the jobs that come before this one."""
        return [str(self.folder / name) for name in self.jobs[job]["needs"]]

    def plan_file(self, part: int | str) -> str:
        return str(self.folder / f"plan-{part}.json")

    def for_target(self, target: str) -> str:
        """Plan `all` or a study by its name. Return the marker of its summary."""
        known = (i for i, part in enumerate(self._parts) if part["target"] == target)
        part = next(known, None)
        return str(self.folder / f"summary/{self._plan(target=target) if part is None else part}")

    def for_file(self, file: str) -> list[str]:
        """Plan the study that writes a file such as mine/summary.csv. Return that file's inputs.

        The plan is among them since it is new. Otherwise Snakemake would call the file current.
        """
        study = file.partition("/")[0]
        part = next((i for i, known in enumerate(self._parts) if study in known["studies"]), None)
        part = self._plan(file=file) if part is None else part
        if file not in (made := self._parts[part]["reports"]):
            hint = unknown(
                "file of a report", self.results / file, (str(self.results / f) for f in made)
            )
            sys.exit(f"Error: {hint}")
        return [str(self.folder / f"summary/{part}"), self.plan_file(part)]

    def tunes(self, part: str) -> bool:
        """Whether this part trains draws, so that some of its cells can be planned only later."""
        return self._parts[int(part)]["tunes"]

    def after_tuning(self, part: str) -> str:
        """Plan a part's target again, now that its draws are trained. Return the last marker."""
        known = self._parts[int(part)]
        if "tuned" not in known:
            known["tuned"] = self._plan(known["target"], known["file"], again=True)
            self._watch(self._parts[-1:])
        return str(self.folder / f"collect/{known['tuned']}")

    def start(self) -> None:
        """Begin to print how far the cells are."""
        self._watch(self._parts)

    def _watch(self, parts: list[dict[str, Any]]) -> None:
        from fl.launch.progress import Progress

        if work := {path: cell for part in parts for path, cell in part["work"].items()}:
            then = "the tuned cells" if any(part["tunes"] for part in parts) else ""
            self._progress.append(Progress(work, then))

    def finish(self) -> None:
        """Print the last line of progress. If a failure has kept `summary` back, do its job."""
        for progress in self._progress:
            progress.finish()
        for number in range(len(self._parts)):
            done = [(self.folder / f"{rule}/{number}").exists() for rule in ("freeze", "collect")]
            for command in ("report", "status") if done == [True, False] else ():
                subprocess.run([*FL, command, *self.jobs[f"summary/{number}"]["arguments"]])

    def _plan(self, target: str | None = None, file: str | None = None, again: bool = False) -> int:
        number = len(self._parts)
        asked = {
            "config": self.config,
            "shipped": self.shipped,
            "mode": self._mode()._replace(forced=None) if again else self._mode(),
            "target": target,
            "file": file,
            "number": number,
            "plan_file": self.plan_file(number),
            "earlier_studies": [path for part in self._parts for path in part["paths"]],
            "trained_by": {k: v for part in self._parts for k, v in part["trained_by"].items()},
        }
        planner = subprocess.run(
            [*FL, "jobs"], input=json.dumps(asked, default=str), stdout=subprocess.PIPE, text=True
        )
        if planner.returncode:
            sys.exit(planner.returncode)  # It has said why, which a traceback would only bury.
        part = json.loads(planner.stdout)
        self._parts.append(part | {"target": target, "file": file})
        self.jobs = part["jobs"] | self.jobs
        return number
