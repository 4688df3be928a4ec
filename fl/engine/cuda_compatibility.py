"""Finds the build of PyTorch that runs on this machine's GPU and driver."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

_INDEX = "https://download.pytorch.org/whl"
_BUILDS = {
    # CUDA: (the oldest driver, the compute capabilities). The first that fits is advised.
    "13.0": (580, range(75, 130)),
    "12.6": (525, range(50, 100)),
}


class Card(NamedTuple):
    name: str
    driver: int | None
    capability: int | None
    """The compute capability times ten, such as 70 for a V100."""

    def __str__(self) -> str:
        facts = {
            "driver": self.driver,
            "compute capability": self.capability and self.capability / 10,
        }
        known = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
        return f"{self.name} ({known})" if known else self.name


def first_card() -> Card | None:
    """Ask nvidia-smi for the first GPU. That works even where PyTorch cannot use it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    return _listed_card()


@cache
def _listed_card() -> Card | None:
    # Old drivers do not know the third field.
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            answer = subprocess.run(command, capture_output=True, text=True, timeout=60)
            if answer.returncode == 0:
                name, driver, *rest = answer.stdout.splitlines()[0].split(", ")
                capability = round(10 * float(rest[0])) if rest else None
                return Card(name, int(driver.partition(".")[0]), capability)
        except (OSError, subprocess.TimeoutExpired):
            return None
        except (ValueError, IndexError):
            continue
    return None


def has_code_for(capability: int, architectures: Iterable[str]) -> bool:
    """Whether a build for these architectures runs on a GPU of this compute capability.

    Machine code (`sm_`) runs on later GPUs of the same generation, and PTX (`compute_`) on all
    later ones.
    """
    for kind, _, text in (name.partition("_") for name in architectures):
        built = int(text.rstrip("af"))
        if built <= capability and (kind == "compute" or built // 10 == capability // 10):
            return True
    return False


def advice(card: Card, cuda: str | None) -> str:
    """Say what to do about a GPU that PyTorch, built for this version of CUDA, cannot use."""
    build = f"CUDA {cuda}" if cuda else "CPUs only"
    fault = f"This PyTorch, built for {build}, cannot use the {card}."
    for_card = [
        name
        for name, (_, cards) in _BUILDS.items()
        if not card.capability or card.capability in cards
    ]
    fitting = [name for name in for_card if not card.driver or card.driver >= _BUILDS[name][0]]
    if not for_card:
        return f"{fault} No current build can, so ask for another card."
    if not fitting:
        return (
            f"{fault} It needs driver {_BUILDS[for_card[-1]][0]} or later: ask the administrators."
        )
    if fitting[0] == cuda:
        return f"{fault} The build suits both, so the card may be withheld or broken."
    tag = f"cu{fitting[0].replace('.', '')}"
    packages = [
        f"{name}=={version(name).partition('+')[0]}+{tag}" for name in ("torch", "torchvision")
    ]
    command = [sys.executable, "-m", "pip", "install", *packages, "--index-url", f"{_INDEX}/{tag}"]
    return f"{fault} Install the build that can: {shlex.join(command)}"
