"""Optional speed-ups on a GPU, called fast paths: our kernels and CUDA graphs.

Before a fast path is used at a new shape, its output must agree with that of plain PyTorch.
"""

import logging
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

log = logging.getLogger("fl")


class PathFault(Exception):
    """A fast path cannot run here, or gives other values than the plain one."""


class FastPath:
    def __init__(self, on: bool = False, remark: str = "{fault}") -> None:
        """`remark` is what the user is told if a check fails. `{fault}` stands for the cause."""
        self.on, self._remark = on, remark
        self.fault: str | None = None
        self.used = False
        """Whether it has passed a check, and failed none."""
        self._passed: set[Hashable] = set()

    @property
    def remarks(self) -> list[str]:
        return [self._remark.format(fault=self.fault)] if self.fault else []

    def passes(self, case: Hashable, check: Callable[[], None]) -> bool:
        """Return whether to use this path for `case`, which describes the shapes of a call.

        `check` runs once for each new case. If it raises, the path is switched off for good.
        """
        if self.on and case not in self._passed:
            self.check(check)
            self._passed.add(case)
        return self.on

    def check(self, check: Callable[[], None]) -> None:
        try:
            check()
        except (torch.OutOfMemoryError, MemoryError):
            # Running out of memory does not show that the path is wrong.
            raise
        except Exception as error:  # Triton's compilers and CUDA raise errors of many types.
            words = str(error).strip().partition("\n")[0][:200]
            kind = "" if isinstance(error, PathFault) else f"{type(error).__name__}: "
            self.on, self.fault = False, kind + words
            log.info("%s", *self.remarks)
        self.used = self.on


class FastPaths(NamedTuple):
    kernels: FastPath
    """Our kernels, in local training and evaluation."""
    graph: FastPath
    """A training step as a CUDA graph."""
    screening: FastPath
    """Our kernel, where a defense or an attack runs many models on one batch."""

    @classmethod
    def of(cls, kernels: bool = False, graph: bool = False, screening: bool = False) -> "FastPaths":
        failed = "failed the check on this machine ({fault}), so"
        rounds = "That is slower, and rounds differently. See `fl doctor`, or set kernels=false."
        return cls(
            FastPath(kernels, f"The GPU kernels {failed} PyTorch's layers trained. {rounds}"),
            FastPath(
                graph,
                f"The CUDA graph {failed} steps ran eagerly. That is slower. See `fl doctor`, or "
                "set graph=false.",
            ),
            FastPath(screening, f"The screening kernel {failed} PyTorch's layers ran. {rounds}"),
        )

    @property
    def remarks(self) -> list[str]:
        return [remark for path in self for remark in path.remarks]


def require_close(got: Tensor, want: Tensor, tolerance: float, what: str) -> None:
    """Raise unless each row of `got` is within a relative distance `tolerance` of `want`'s."""
    if got.shape != want.shape:
        raise PathFault(f"{what} has the shape {tuple(got.shape)}, not {tuple(want.shape)}")
    finite = want.isfinite()
    if not torch.equal(got.isfinite(), finite):
        raise PathFault(f"{what} is not finite where the plain one is, or the reverse")
    error, length = (t.where(finite, 0).reshape(len(t), -1).norm(dim=1) for t in (got - want, want))
    if (wrong := error > tolerance * length).any():
        raise PathFault(f"{what} is off by {float((error / length)[wrong].max()):.2%}")
