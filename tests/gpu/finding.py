"""Which card this machine has for the tests."""

import subprocess
import sys
from pathlib import Path

_REAL = "import sys, torch; sys.exit(not torch.cuda.is_available())"
_EMULATED = """
from tests.gpu import emulator
with emulator.install():
    import torch
    torch.ones(2, device="cuda", requires_grad=True).sum().backward()
"""


def find_card():
    """`real`, `emulated`, or why there is neither. Each try has a process to itself."""
    for kind, code in (("real", _REAL), ("emulated", _EMULATED)):
        command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
        tried = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if tried.returncode == 0:
            return kind
    cause = tried.stderr.strip().rpartition("\n")[2] or f"exit status {tried.returncode}"
    return f"there is no GPU, and the emulator cannot run here ({cause})"
