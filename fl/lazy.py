"""Keeping torch out of processes that only plan: it is imported on first use, or elsewhere.

A method's file holds both its parameters and its arithmetic. Checking a study needs only the
former, so those files take `torch` from here and a login node never pays for the import.
"""

import json
import subprocess
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["call_with_torch", "torch"]

if TYPE_CHECKING:
    import torch
else:

    class _Torch:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            # Sharing the module's own dictionary makes later lookups as quick as on the module.
            module = import_module("torch")
            self.__dict__ = vars(module)
            return getattr(module, name)

    torch = _Torch()


def call_with_torch(module: str, function: str, *arguments: Any) -> Any:
    """Call a function that needs torch in another process, unless this one has torch already.

    The arguments and the value travel as JSON. A crash raises CalledProcessError.
    """
    if "torch" in sys.modules:
        return getattr(import_module(module), function)(*arguments)
    command, asked = [sys.executable, "-m", __name__, module, function], json.dumps(arguments)
    printed = subprocess.check_output(command, input=asked, text=True)
    return json.loads(printed.splitlines()[-1])


if __name__ == "__main__":
    value = getattr(import_module(sys.argv[1]), sys.argv[2])(*json.load(sys.stdin))
    print("\n" + json.dumps(value))  # On a line of its own, since plugins may print too.
