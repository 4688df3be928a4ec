"""`snakemake --logger gauntlet`: a quiet terminal. Snakemake's own log file keeps everything.

While jobs run, it shows warnings and the causes of failures, and `fl` prints the progress. A dry
run and `--verbose` show all that Snakemake says.
"""

import logging
import sys
from contextlib import suppress
from pathlib import Path

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_LOGGED_RULES = ("freeze", "prepare", "partition", "auxiliary", "train")
"""Their output goes only to their log."""
_OUR_RULES = (*_LOGGED_RULES, "collect", "summary", "tables")


class LogHandler(LogHandlerBase):
    writes_to_stream = True
    writes_to_file = False
    has_filter = False
    has_formatter = False
    needs_rulegraph = False

    def __post_init__(self) -> None:
        self._running = False
        self._latest_rule = ""
        self._exception = ""
        """A job's exception, held back until the next record tells whose job it was."""
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        event, rule = getattr(record, "event", None), getattr(record, "rule_name", "")
        settings = self.common_settings
        if settings.verbose or settings.debug_dag:
            self._print(self.format(record))
        elif event in (LogEvent.WORKFLOW_STARTED, LogEvent.RESOURCES_INFO):
            pass
        elif settings.dryrun or not self._running or event == LogEvent.SHELLCMD:
            self._print(self.format(record))
            self._running = event == LogEvent.RUN_INFO or self._running
        elif event == LogEvent.JOB_INFO:
            self._latest_rule = rule
            if rule == "prepare":
                self._print_once("Preparing the data, which a first run downloads.")
        elif event == LogEvent.JOB_ERROR:
            if rule not in _OUR_RULES:
                self._print(f"{self._exception}\n{self.format(record)}".strip())
            elif rule in _LOGGED_RULES:
                self._print_once(_cause(rule, getattr(record, "log", [""])[0]))
            self._exception = ""
        elif getattr(record, "exception", None) in ("RuleException", "CalledProcessError"):
            self._exception = self.format(record)
        # Snakemake warns that a report's file has appeared, which `summary` wrote on purpose.
        elif record.levelno > (
            logging.WARNING if self._latest_rule == "report_file" else logging.INFO
        ):
            self._print(self.format(record))

    def close(self) -> None:
        self._print(self._exception)
        self._exception = ""
        super().close()

    def _print_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._print(text)

    def _print(self, text: str) -> None:
        if text:
            with suppress(OSError):  # A closed terminal must not stop the workflow.
                stream = sys.stdout if self.common_settings.stdout else sys.stderr
                print(text + "\n", end="", file=stream, flush=True)


def _cause(rule: str, logged: str) -> str:
    """Read why a local job failed from its log. The dispatcher tells that for a job on SLURM."""
    log = Path(logged.rpartition(".log")[0] + ".log")
    if not log.exists():
        return ""
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    errors = [line for line in lines if line.startswith("Error: ")]
    if rule == "train":
        errors = errors[:-1] or errors  # The last one only counts the others.
    return "\n".join(errors or [f"Error: the rule {rule} failed (log: {log})", *lines[-5:]])
