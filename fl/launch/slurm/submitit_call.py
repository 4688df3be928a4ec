"""A process that hands one job or array to submitit. It reads JSON, and prints the first job's id.

It stands apart because submitit runs sbatch with no time limit, within reach of Ctrl-C and in the
caller's environment, and because importing submitit resets the caller's logging.
"""

import json
import os
import shlex
import sys
from pathlib import Path

import submitit


def _start(commands: str) -> None:
    """On the node, become the task's command. That then receives SLURM's signals itself."""
    task = int(submitit.JobEnvironment().array_task_id or 0)
    command = json.loads(Path(commands).read_bytes())[task]
    os.execvp(command[0], command)


def _submit(folder: Path, commands: list[list[str]], parameters: dict) -> str:
    listing = folder / "commands.json"
    listing.write_text(json.dumps(commands))
    # Without exec, the job's shell dies of a signal and leaves no time for a checkpoint.
    executor = submitit.SlurmExecutor(folder, python=f"exec {shlex.quote(sys.executable)}")
    executor.update_parameters(stderr_to_stdout=True, wckey=None, use_srun=False, **parameters)
    return executor.map_array(_start, [str(listing)] * len(commands))[0].job_id


def _adopt(folder: Path, ids: list[str]) -> None:
    """Give the jobs their input, which submitit does only once sbatch has answered."""
    same_for_all = next(folder.glob("*.pkl")).read_bytes()
    for id in ids:
        submitit.SlurmJob(folder, id).paths.submitted_pickle.write_bytes(same_for_all)


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    if "adopt" in asked:
        _adopt(Path(asked["folder"]), asked["adopt"])
        sys.exit()
    try:
        print(_submit(Path(asked["folder"]), asked["commands"], asked["parameters"]))
    except submitit.core.utils.FailedJobError:
        sys.exit(1)  # submitit has printed sbatch's complaint.
    except (submitit.core.utils.FailedSubmissionError, RuntimeError, OSError) as error:
        sys.exit(str(error))
