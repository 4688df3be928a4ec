"""Dropout for the stacked engine on a GPU.

A client's masks must not depend on which other clients are stacked with it. So a mask is a hash of
the client's seed, the step, the layer and the position in the client's own activations. No random
generator is used, and masks are the same for every chunk size and in a CUDA graph.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class ClientDropout(TorchFunctionMode):
    """While this mode is active, `F.dropout` and `F.dropout2d` use each client's own seed."""

    def __init__(self, seeds: Tensor, step: Tensor, axis: int) -> None:
        """`axis` is the axis of an activation along which the k clients' parts are joined."""
        super().__init__()
        self._seeds, self._step, self._axis, self._layer = seeds, step, axis, 0

    def __torch_function__(
        self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}  # Both functions hand on all but their input by name.
        if function not in (F.dropout, F.dropout2d) or not (kwargs["training"] and kwargs["p"]):
            return function(*args, **kwargs)
        (x,), p = args, kwargs["p"]
        shape = [*x.shape] if function is F.dropout else [*x.shape[:2], *[1] * (x.dim() - 2)]
        if p >= 1 or len(shape) <= self._axis or shape[self._axis] % len(self._seeds):
            return function(*args, **kwargs)
        kept = self._kept(shape, p)
        return (x.mul_(kept) if kwargs["inplace"] else x * kept).mul_(1 / (1 - p))

    def _kept(self, shape: list[int], p: float) -> Tensor:
        axis, k = self._axis, len(self._seeds)
        shape[axis : axis + 1] = k, shape[axis] // k
        self._layer += 1
        keys = self._seeds + self._step.int() * _odd("step") + _odd(f"layer {self._layer}")
        total = keys.view(k, *[1] * (len(shape) - axis - 1))
        for at, size in enumerate(shape):
            if at != axis:
                places = torch.arange(size, dtype=torch.int32, device=keys.device)
                total = total + (places * _odd(at)).view(size, *[1] * (len(shape) - at - 1))
        return (_mixed(total) >= int(p * 2**32) - 2**31).flatten(axis, axis + 1)


def as_keys(seeds: Sequence[int]) -> Tensor:
    """Reduce the clients' seeds to the 32 bits that the hash takes."""
    return torch.tensor([seed % 2**32 - 2**31 for seed in seeds], dtype=torch.int32)


@cache
def _odd(name: str | int) -> int:
    """A fixed, random-looking multiplier of 32 bits."""
    return int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:4], signed=True) | 1


def _mixed(x: Tensor) -> Tensor:
    """Wellons's lowbias32, less its last step, which leaves the high bits as they are."""
    x ^= (x >> 16).bitwise_and_(0xFFFF)
    x *= 0x7FEB352D
    x ^= (x >> 15).bitwise_and_(0x1FFFF)
    return x.mul_(0x846CA68B - 2**32)


def uses_generator(device: torch.device, forward: Callable[[], object]) -> bool:
    """Return whether `forward` draws from PyTorch's generators. Their states are restored."""
    gpus = [device] if device.type == "cuda" else []

    def states() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)])

    with torch.random.fork_rng(devices=gpus), torch.no_grad():
        before = states()
        forward()
        return not torch.equal(before, states())
