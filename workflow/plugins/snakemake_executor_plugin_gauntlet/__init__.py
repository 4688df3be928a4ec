"""`snakemake --executor gauntlet`: every job goes to SLURM through `fl`'s dispatcher.

Snakemake's own SLURM plugin forgets its jobs when the controller is away, waits for ever for a job
that is pre-empted or hidden, and spends its retries on a full queue.

Snakemake imports this module at every start, in any project, so it imports `fl` only when used.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings

if TYPE_CHECKING:
    from fl.launch.workflow.run import Run
    from fl.launch.workflow.submitter import Submitter

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    pass_envvar_declarations_to_cmd=False,  # Jobs get the whole environment.
)


class Executor(RemoteExecutor):
    run: ClassVar[Run | None] = None
    """The workflow's rules set it."""

    def __post_init__(self) -> None:
        self._busy = threading.Lock()
        self.next_seconds_between_status_checks = 0.2  # The dispatcher knows when to ask SLURM.

    @cached_property
    def _submitter(self) -> Submitter:
        from fl.launch.workflow.submitter import Submitter

        remote = self.workflow.remote_execution_settings
        if not self.run:
            raise WorkflowError("The executor gauntlet needs a Snakefile from `fl init`.")
        precommand = self.workflow.spawned_job_args_factory.precommand(common_settings)
        return Submitter(self.run, max(1, remote.seconds_between_status_checks), precommand)

    def run_job(self, job: Any) -> None:
        from fl.errors import InputError

        if job.is_group() and "train" in {member.name for member in job.jobs}:
            raise WorkflowError(
                "Training jobs cannot be Snakemake's groups, in which one failure costs the "
                "others. Set `pack` in the `slurm` section instead."
            )
        resources = dict(job.resources.items())
        try:
            with self._busy:
                if job.name == "train":
                    name = job.format_wildcards("{wildcards.job}")
                    task = self._submitter.train(name, resources, job.threads)
                else:
                    name = f"{job.name}-{job.jobid}-{job.attempt}"
                    command = self.format_job_exec(job)
                    task = self._submitter.run_rule(name, command, resources, job.threads)
        except InputError as error:
            raise WorkflowError(str(error)) from None
        self.report_job_submission(SubmittedJobInfo(job, aux={"task": task}))

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:
            return
        with self._busy:
            self._submitter.dispatcher.step()
            pending = set(self._submitter.dispatcher.tasks)
        for info in active_jobs:
            if (task := info.aux["task"]) in pending:
                yield info
            elif task.failure:
                self.report_job_error(info, f"{task.failure}\n")
            else:
                self.report_job_success(info)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        with self._busy:
            self._submitter.dispatcher.cancel()
