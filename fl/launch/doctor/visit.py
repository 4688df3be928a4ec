"""Sending the doctor's checks to a node, as the workflow sends a cell."""

import json
import platform
import shutil
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from fl.files import write_json
from fl.launch import sbatch
from fl.launch.doctor.findings import Finding
from fl.launch.doctor.machine import data_files
from fl.launch.resources import Resources
from fl.launch.saying import say
from fl.scheduler import Job, JobStatus, Queue, SchedulerUnavailable
from fl.store.attempts import exclusive
from fl.store.folder import CellFolder
from fl.store.jobs import last_lines

_MINUTES = 10
_POLL_SECONDS = 5
_SURE_POLLS = 3
_PATIENT_POLLS = 12
"""For an absent controller, and for a node's file to show here."""


def visit(asked: Resources, results: Path, data_dir: Path) -> tuple[str, list[Finding]]:
    """The node's name and what the job found there."""
    folder = results.absolute() / "shared" / "doctor" / uuid.uuid4().hex[:8]
    question = {"project": str(Path.cwd()), "results": str(results), "data_dir": str(data_dir)}
    question |= {"head": platform.node()}
    write_json(
        folder / "asked.json",
        {**question, "data": data_files(data_dir), "needs_gpu": asked.gpus > 0},
    )
    short = asked.model_copy(update={"minutes": min(asked.minutes, _MINUTES)})
    command = [sys.executable, "-m", "fl.launch.doctor.machine", str(folder)]
    try:
        with exclusive(CellFolder(folder)):
            job = sbatch.submit(short, short.grant, command, folder, {"job-name": "fl-doctor"})
            say(f"Submitted SLURM job {job.id}. Ctrl-C cancels it.")
            seen = _wait(job, folder / "found.json")
    except (sbatch.Refused, sbatch.QueueFull, SchedulerUnavailable) as error:
        return "A node", [Finding("FAIL", "job", str(error))]
    if not (folder / "found.json").exists():
        return "A node", [Finding("FAIL", "job", _why_silent(job, seen))]
    found = json.loads((folder / "found.json").read_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    return f"Node {found['node']}", [Finding(*finding) for finding in found["findings"]]


def _wait(job: Job, answer: Path) -> JobStatus:
    queue, seen = Queue(0), JobStatus("PENDING")
    unanswered = held = unseen = 0
    try:
        while held < _SURE_POLLS and unseen < _PATIENT_POLLS:
            time.sleep(_POLL_SECONDS)
            try:
                before, seen, unanswered = seen, queue.sighting(job), 0
            except SchedulerUnavailable:
                if (unanswered := unanswered + 1) == _PATIENT_POLLS:
                    raise
                continue
            if seen.ended and (seen.state != "COMPLETED" or answer.exists()):
                break
            if seen.state == "PENDING" and seen != before and seen.reason:
                say(f"It waits: {seen.reason}.")
            held = held + 1 if seen.is_stuck else 0
            unseen += seen.ended
    finally:
        if not seen.ended:
            with suppress(SchedulerUnavailable):
                sbatch.cancel([job])
    return seen


def _why_silent(job: Job, seen: JobStatus) -> str:
    if not seen.ended:
        return f"SLURM would keep it waiting for ever: {seen.reason}"
    if not Path(job.log).exists():
        return f"it ended as {seen} and left no log, so the node may not see this project's folder"
    return f"it ended as {seen}: {' '.join(last_lines(Path(job.log), 2))} (log: {job.log})"
