"""What the rules share. They look their jobs up in RUN, which plans each target when it is met."""

import os
import re
import sys

from snakemake_executor_plugin_gauntlet import Executor

from fl.launch.workflow.run import FL, Mode, Run

RULE_NAMES = "all freeze prepare partition auxiliary train collect after_tuning summary report_file tables".split()


def how_started():
    plugin = workflow.executor_plugin
    if plugin is None:  # As for --dag.
        return Mode(on_slurm=False, dry_run=True)
    kind = plugin.common_settings
    if kind.non_local_exec:
        check_executor(plugin.name)
    # A dry run replaces the executor, but keeps the choice of threads that a remote one implies.
    on_slurm = kind.non_local_exec or (kind.dryrun_exec and workflow.execution_settings.use_threads)
    return Mode(on_slurm, kind.dryrun_exec or kind.touch_exec, forced_rule())


def check_executor(name):
    """A site's profile names Snakemake's SLURM plugin. All else in that profile can stay."""
    if workflow.remote_execution_settings.immediate_submit:
        sys.exit("Error: --immediate-submit cannot work: retries and tables need Snakemake to stay.")
    cure = "Put it in the `slurm` section, and add `--executor gauntlet`."
    if name == "slurm":
        for option in ("qos", "reservation", "exclude_failed_nodes", "no_requeue", "partition_config", "array_jobs"):
            if getattr(workflow.executor_settings, option, None):
                sys.exit(f"Error: training jobs cannot follow --slurm-{option.replace('_', '-')}. {cure}")
        print("Starting again with --executor gauntlet, which follows the `slurm` section.", flush=True)
        at = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
        words = [*sys.argv[1:at], "--executor", "gauntlet", *sys.argv[at:]]
        os.execv(sys.executable, [sys.executable, "-m", "snakemake", *words])
    if name != "gauntlet":
        sys.exit(f"Error: the executor {name} would ignore the `slurm` section. Add `--executor gauntlet`.")
    if any(word.startswith("--slurm-") for word in sys.argv):
        print("Warning: options that start with --slurm- have no effect. Use the `slurm` section.")


def forced_rule():
    """Finished cells are not among Snakemake's jobs, so forcing would do nothing without a word."""
    line = " ".join(["", *sys.argv[1:], ""])
    if re.search(r" (--forcerun[ =]|-\w*R ?)([^-]\S* )*train ", line):
        return "train"
    return "all" if re.search(r" (--forceall|-[a-z]*F[a-z]*) ", line) else None


RUN = Executor.run = Run(config, how_started)


wildcard_constraints:
    job="[^/]+",


def marker(rule_name):
    return f"{RUN.folder}/{rule_name}/{{job}}"


def log_of(rule_name):
    return f".snakemake/log/{RUN.id}/{rule_name}/{{job}}.log"


def argument(rule_name, key):
    return lambda wildcards: RUN.jobs[f"{rule_name}/{wildcards.job}"][key]


def needs(rule_name):
    return lambda wildcards: RUN.needs(f"{rule_name}/{wildcards.job}")


def plan_file(wildcards):
    return RUN.plan_file(wildcards.job)


def collected(wildcards):
    """What a summary waits for. A tuned study's grid is planned once its draws are trained."""
    if not RUN.tunes(wildcards.job):
        return marker("collect").format(job=wildcards.job)
    checkpoints.after_tuning.get(job=wildcards.job)
    return RUN.after_tuning(wildcards.job)


def summary_of(target):
    return lambda wildcards: RUN.for_target(target)


def own_environment(wildcards):
    """For `conda:`. The rules run in Snakemake's own environment, so none is ever created."""
    return None
