"""`fl doctor`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from fl.cli._options import Resources, slurm_request

if TYPE_CHECKING:
    from fl.launch.doctor.machine import Finding

EXAMPLE = "fl doctor --slurm --resource gpus=0"


def command(
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Also send one short job, as the workflow would.")
    ] = False,
    resource: Resources = None,
) -> None:
    """Check that this machine, and with --slurm the cluster, can train this project's cells."""
    import platform
    from itertools import chain
    from pathlib import Path

    from fl.errors import InputError
    from fl.launch.config import read_config, read_workflow_config, slurm_section
    from fl.launch.doctor import machine
    from fl.launch.doctor.limits import check_limits
    from fl.launch.doctor.node import check_node
    from fl.launch.resources import read_section
    from fl.launch.slurm.options import check_requests

    changes = slurm_request(slurm, resource)
    request = read_workflow_config(read_config())
    table = read_section(slurm_section(changes)) if slurm else {}
    results = request.results_dir
    data_dir = Path(request.set.get("data_dir") or "data").expanduser()
    files = [
        machine.check_results(results),
        machine.check_data(data_dir, machine.data_files(data_dir)),
    ]
    # On a cluster nothing trains on the login node, so its card does not matter.
    software = () if slurm else machine.check_software(needs_gpu=False)
    faults = _show(f"This machine ({platform.node()})", chain(files, software))
    if slurm:
        minutes = max(asked.minutes for asked in table.values())
        faults += _show("The site", check_limits(table[None], minutes))
        check_requests(table.values())
        faults += _show(*check_node(table[None], results, data_dir))
    if faults:
        raise InputError(f"{faults} of the checks failed.")
    print("No check failed.")


def _show(heading: str, findings: Iterable["Finding"]) -> int:
    """Returns how many of them failed."""
    print(heading, flush=True)
    faults = 0
    for finding in findings:
        print(finding, flush=True)
        faults += finding.verdict == "FAIL"
    return faults
