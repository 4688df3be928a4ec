"""Switches for the precision of arithmetic: true float32, and bf16 on any CPU."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode


@contextmanager
def true_float32() -> Iterator[None]:
    """Compute in true float32: switch off TF32, which cuDNN uses, and the caller's autocast."""
    backends: Any = torch.backends
    switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    switches += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with ExitStack() as undo:
        for switch in switches:
            undo.callback(_set_precision, switch, switch.fp32_precision)
        # PyTorch's older, general switches must agree with those, since models may read them.
        # Reading one raises if the caller has already made them disagree.
        with suppress(RuntimeError):
            undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for switch in switches:
            if switch.fp32_precision != "none":
                _set_precision(switch, "ieee")
        # We do not use `torch.autocast(enabled=False)`, because an autocast nested in it would
        # never clear its cache of weights.
        for device in ("cpu", "cuda"):
            undo.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            torch.set_autocast_enabled(device, False)
        yield


def _set_precision(switch: Any, precision: str) -> None:
    if switch.fp32_precision != precision:  # An unchanged one goes on following its parent.
        switch.fp32_precision = precision


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def bf16_products(device: torch.device, bf16: bool) -> AbstractContextManager[object]:
    """Return a context that emulates bf16 layers, if the device is a CPU without bf16.

    On such a CPU, PyTorch's own bf16 layers take up to ten times as long as the emulation.
    """
    return (
        _EmulatedBf16() if bf16 and device.type == "cpu" and not has_bf16(device) else nullcontext()
    )


class _EmulatedBf16(TorchFunctionMode):
    """Computes a layer as bf16 hardware does: inputs and result in bf16, sums in float32."""

    def __torch_function__(
        self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        narrow = function in (F.conv2d, F.linear) and args and not kwargs
        if not narrow or not (torch.is_autocast_enabled("cpu") or args[0].dtype == torch.bfloat16):
            return function(*args, **kwargs or {})
        with torch.autocast("cpu", enabled=False):
            wide = (a.bfloat16().float() if isinstance(a, torch.Tensor) else a for a in args)
            return function(*wide).bfloat16()
