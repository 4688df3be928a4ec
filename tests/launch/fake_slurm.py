"""SLURM's commands as a test steers them. The answers are worded as SLURM 22.05 words them."""

import json
import os
import sys
from subprocess import CompletedProcess

AWAY = "Unable to contact slurm controller (connect failure)"
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


class FakeSlurm:
    def __init__(self):
        self.jobs = {}
        """By id: its `options`, `command`, `cluster`, `state` and `reason`."""
        self.away = False
        self.submit_limit = None
        self.refuses = lambda options: None
        self.accounts = {}
        self.times_out = False
        """Whether sbatch queues a job, but gives up before the controller's answer."""
        self.nodes = "idle"
        self.calls = []

    def live(self):
        return [id for id, job in self.jobs.items() if job["state"] in ("PENDING", "RUNNING")]

    def set(self, id, state, reason="None"):
        self.jobs[id] |= {"state": state, "reason": reason}

    def __call__(self, command, text="", unset=()):
        name, words = command[0], command[1:]
        options = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
        name = "submitit" if name == sys.executable else name
        self.calls.append(name)
        error, output = (AWAY, "") if self.away else getattr(self, name)(options, words, text)
        return CompletedProcess(command, 1 if error else 0, output, error)

    def sbatch(self, options, *_):
        if self.submit_limit is not None and len(self.live()) >= self.submit_limit:
            return f"QOSMaxSubmitJobPerUserLimit\n{POLICY}", ""
        return self.refuses(options) or "", ""

    def submitit(self, _, words, text):
        if "adopt" in (asked := json.loads(text)):
            return "", ""
        given = asked["parameters"]["additional_parameters"]
        options = {key.replace("_", "-"): value for key, value in given.items()}
        if error := self.sbatch(options)[0]:
            return error, ""
        first, commands = str(len(self.jobs) + 1), asked["commands"]
        ids = [f"{first}_{i}" for i in range(len(commands))] if commands[1:] else [first]
        cluster = options.get("clusters", os.environ.get("SBATCH_CLUSTERS", "")).split(",")[-1]
        for id, command in zip(ids, commands, strict=True):
            self.jobs[id] = {"options": options, "command": command, "cluster": cluster}
            self.set(id, "PENDING")
        return ("Socket timed out on send/recv operation", "") if self.times_out else ("", ids[0])

    def squeue(self, options, *_):
        lines = []
        for id, job in self._on(options).items():
            state, name = job["state"], job["options"]["job-name"]
            state = job.get("elsewhere", state) if "federation" in options else state
            fields = {"%i": id, "%T": state, "%P": "main", "%r": job["reason"]}
            fields["%k"] = job["options"]["comment"]
            if state != "forgotten" and options.get("name", name) == name:
                lines.append("|".join(fields[key] for key in options["format"].split("|")))
        return "", "\n".join(lines)

    def sacct(self, options, *_):
        ids = options["jobs"].split(",")
        return "", "".join(f"{id}|{self.accounts[id]}\n" for id in ids if id in self.accounts)

    def sinfo(self, *_):
        return "", self.nodes

    def scancel(self, options, words, _):
        for id in self._on(options).keys() & words:
            self.set(id, "CANCELLED")
        return "", ""

    def _on(self, options):
        return {id: j for id, j in self.jobs.items() if j["cluster"] == options.get("clusters", "")}
