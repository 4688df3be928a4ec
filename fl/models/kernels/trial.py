"""Compare a kernel with PyTorch, and find the tools that Triton needs to compile it."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fl.models.fast_paths import PathFault, require_close

_TOLERANCE = {torch.bfloat16: 2e-2, torch.float32: 1e-4}
"""The allowed relative error. It is several times one layer's rounding error.

The bound for float32 is tight enough to notice TF32, whose error is 3e-4.
"""
_LAST_EXAMPLES = 256


def compare(kernel: Callable[..., Tensor], plain: Callable[..., Tensor], **given: Any) -> None:
    """Raise unless the two agree on random tensors that are shaped like those given.

    `x` is the layer's input, and the first axis of `weight` counts the clients. Outputs, gradients
    and tensors that move in place are compared, with `plain` in float32.
    """
    # Without this check, the kernel might pass only because another node has cached it.
    if tool := missing_tool():
        raise PathFault(tool)
    x, clients = given["x"], len(given["weight"])
    generator = torch.Generator(x.device).manual_seed(0)

    def drawn(name: str, like: Tensor) -> Tensor:
        values = torch.empty_like(like).normal_(generator=generator)
        if name == "variance":
            values.abs_().add_(0.5)
        elif like.dim() == 5:  # Filters. Their output must not drown what is added to it.
            values.div_(like.shape[2:].numel() ** 0.5)
        return values.to(x.dtype).to(like.dtype)

    ours = {name: drawn(name, t) for name, t in given.items() if isinstance(t, Tensor)}
    leaves = [name for name in ours if torch.is_grad_enabled() and given[name].requires_grad]
    # In eval mode examples are independent, so we compare only the last ones. A float32 copy of all
    # of them could fill the GPU.
    examples = slice(None if leaves else -_LAST_EXAMPLES, None)
    theirs = {
        name: (t[examples] if t.dim() == 4 else t).to(torch.float32, copy=True)
        for name, t in ours.items()
    }
    upstream, outcomes = None, []
    for function, tensors in ((kernel, ours), (plain, theirs)):
        inputs = [tensors[name].requires_grad_() for name in leaves]
        y = function(*(given | tensors).values())
        found = {"output": y[examples]} | {
            n: t for n, t in tensors.items() if n in ("mean", "variance")
        }
        if inputs:
            upstream = drawn("", y) if upstream is None else upstream.float()
            gradients = torch.autograd.grad(y, inputs, upstream)
            found |= {f"gradient of {n}": t for n, t in zip(leaves, gradients, strict=True)}
        outcomes.append(found)
    for name, want in outcomes[1].items():
        pair = (t.detach() for t in (outcomes[0][name], want))
        got, want = ((t.transpose(0, 1) if t.dim() == 4 else t).reshape(clients, -1) for t in pair)
        require_close(got, want, _TOLERANCE[x.dtype], f"a layer's {name}")


def compiler() -> str | None:
    """Return the C compiler that Triton would use: the one that CC names, or gcc, or clang."""
    names = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    return next(filter(None, map(shutil.which, names)), None)


def missing_tool() -> str | None:
    if not compiler():
        return "there is no C compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python.h is missing"
    return None
