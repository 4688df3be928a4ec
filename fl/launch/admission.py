"""Finding out that a job cannot run before a thousand of them fail for the same reason."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress

from fl.errors import InputError
from fl.launch import sbatch
from fl.launch.resources import Resources, packed
from fl.launch.saying import say
from fl.scheduler import SchedulerUnavailable
from fl.store.identity import Cell


def check_here(cells: Iterable[Cell]) -> None:
    """This machine has the GPUs that cells name. Only such cells make it load torch."""
    for device in {cell.settings.device for cell in cells} - {"auto", "cpu"}:
        from fl.engine.hardware import pick_device

        pick_device(device)


def check_on_slurm(cells: Iterable[Cell], table: Mapping[str | None, Resources]) -> None:
    """Try each distinct request with `sbatch --test-only`, which submits nothing."""
    jobs = packed(cells, table)
    for asked, pack in jobs:
        for device in {cell.settings.device for cell in pack} - {"auto", "cpu"}:
            if not asked.gpus:
                raise InputError(f"device={device} needs a GPU, but the jobs ask for `gpus: 0`.")
    for asked in {tuple(sbatch.words(sbatch.options(asked))): asked for asked, _ in jobs}.values():
        if asked.gpu_gres and not asked.gpus:
            say(f"Warning: despite `gpus: 0`, jobs ask for the GPU in gres ({asked.gres}).")
        check_request(asked)


def check_request(asked: Resources) -> None:
    if not shutil.which("sbatch"):
        raise InputError("SLURM's sbatch is not on this machine's PATH. Use a login node.")
    options = sbatch.options(asked)
    # SLURM would queue a job above its partition's time limit, but refuses such a minimum.
    options.setdefault("time-min", options["time"])
    # A full queue or an absent controller says nothing against the request.
    with suppress(sbatch.QueueFull, SchedulerUnavailable):
        sbatch.try_out(options)
