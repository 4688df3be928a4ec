"""Sending the doctor's checks to a node, in the same way as the workflow sends a cell."""

import json
import platform
import shutil
import sys
import uuid
from pathlib import Path

from fl.files import write_json
from fl.launch.doctor.machine import Finding, data_files
from fl.launch.logging import log
from fl.launch.resources import Resources
from fl.launch.slurm.dispatcher import Dispatcher
from fl.launch.slurm.sender import Sender
from fl.launch.slurm.tasks import CommandTask
from fl.store import lease
from fl.store.folder import CellFolder

_MINUTES = 10
_POLL_SECONDS = 5


def check_node(asked: Resources, results: Path, data_dir: Path) -> tuple[str, list[Finding]]:
    """Run the checks in one short job. Return a heading with the node's name, and its findings."""
    folder = results.absolute() / "shared" / "doctor" / uuid.uuid4().hex[:8]
    question = {
        "project": str(Path.cwd()),
        "results": str(results),
        "data_dir": str(data_dir),
        "data": data_files(data_dir),
        "head": platform.node(),
        "needs_gpu": asked.gpus > 0,
    }
    write_json(folder / "asked.json", question)
    short = asked.model_copy(update={"minutes": min(asked.minutes, _MINUTES)})
    command = [sys.executable, "-m", "fl.launch.doctor.machine", str(folder)]
    task = CommandTask("doctor", short, command, folder / "found.json")
    log("Submitting a SLURM job. Ctrl-C cancels it.")
    with lease.hold(CellFolder(folder)):
        Dispatcher(Sender(folder), _POLL_SECONDS).run([task])
    if task.failure:
        return "A node", [Finding("FAIL", "job", task.failure)]
    found = json.loads((folder / "found.json").read_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    return f"Node {found['node']}", [Finding(*finding) for finding in found["findings"]]
