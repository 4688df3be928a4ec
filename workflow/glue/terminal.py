"""Progress and the causes of failures on the terminal. Snakemake's own log keeps everything."""

import logging
import threading
from pathlib import Path

from snakemake_interface_logger_plugins.common import LogEvent

from glue import internals

_LOGGED_RULES = ("prepare", "partition", "auxiliary", "train")
_OWN_RULES = (*_LOGGED_RULES, "collect", "summary", "tables")
_KEPT = ("Complete log", "Terminating processes", "Will exit after", "Nothing to be done")
_DROPPED = (
    "RuleException:\nCalledProcessError",
    "Warning: the following output files of rule report_file",
    "Exiting because a job execution failed",
    "WorkflowError:\nAt least one job",
)


class Terminal(logging.Handler):
    def __init__(self, workflow, plans):
        super().__init__()
        self._workflow, self._plans = workflow, plans
        self._board = self._thread = None
        self._stop = threading.Event()
        self._expected, self._told = set(), set()

    def install(self):
        logging.getLogger("snakemake.logging").addHandler(self)
        if not internals.is_verbose(self._workflow):
            for handler in internals.terminal_handlers():
                handler.addFilter(self._shows)

    def _shows(self, record):
        event = getattr(record, "event", None)
        if event == LogEvent.WORKFLOW_STARTED or str(record.msg).startswith("Assuming unrestr"):
            return False  # These come before the executor is known.
        if not internals.executes(self._workflow):
            return True
        if event == LogEvent.JOB_ERROR:
            return record.rule_name not in _OWN_RULES
        if record.levelno > logging.INFO:
            return not str(record.msg).startswith(_DROPPED)
        return event in (LogEvent.RUN_INFO, LogEvent.SHELLCMD) or str(record.msg).startswith(_KEPT)

    def emit(self, record):
        event = getattr(record, "event", None)
        if event == LogEvent.JOB_INFO and internals.executes(self._workflow):
            if record.rule_name == "train":
                self._watch(record.wildcards["run"], record.wildcards["job"])
            elif record.rule_name == "prepare":
                self._say("Preparing the data, which a first run downloads.")
            elif record.rule_name == "collect" and len(self._plans.made) == 1:
                self.finish()
        elif event == LogEvent.JOB_ERROR and record.rule_name in _LOGGED_RULES:
            self._tell_failure(record)

    def finish(self):
        """The last line of progress."""
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _watch(self, run, job):
        from fl.launch.board import Board

        if not self._board:
            self._board = Board()
            self._thread = threading.Thread(target=self._show_progress, daemon=True)
            self._thread.start()
        if run not in self._expected:
            self._expected.add(run)
            self._board.expect(self._plans[run]["board"])
        self._board.watch(self._plans[run]["jobs"][f"train/{job}"]["folders"])

    def _show_progress(self):
        while not self._stop.wait(1):
            self._board.tick()
        self._board.tick(last=True)

    def _tell_failure(self, record):
        """A job on SLURM leaves no such log: the dispatcher tells its failure."""
        from fl.store.jobs import last_lines

        log = Path(record.log[0].rpartition(".log")[0] + ".log")
        if not log.exists():
            return
        lines = log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if line.startswith("Error: ")]
        if record.rule_name == "train":
            errors = errors[:-1] or errors  # The last one only counts the others.
        unexplained = [f"Error: the rule {record.rule_name} failed (log: {log})"]
        self._say("\n".join(errors or [*unexplained, *last_lines(log, 5)]))

    def _say(self, text):
        from fl.launch.saying import say

        if text not in self._told:
            self._told.add(text)
            say(text)
