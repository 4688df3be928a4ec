"""With this folder and the repository on PYTHONPATH, a SLURM job has the emulated card."""

import os

if "SLURM_JOB_ID" in os.environ:
    from tests.gpu import emulator

    emulator.install().__enter__()
