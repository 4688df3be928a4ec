"""The dispatch mode that runs each operation of the card on the CPU, and counts it."""

import weakref
from collections import Counter
from functools import cached_property, partial

import numpy as np
import torch
import torch._dynamo  # A mode would import it in mid-cell, and that import keeps its callers alive.
from torch.utils._python_dispatch import TorchDispatchMode

from tests.gpu.emulator import rules
from tests.gpu.emulator.memory import CPU, Memory, mapped, on_host, tensors_in

_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NO_DATA = {"_unsafe_view", "is_same_size", "_has_compatible_shallow_copy_type", "unsafe_split"}


class Operation:
    def __init__(self, func, args, kwargs):
        self.func, self.args, self.kwargs = func, args, kwargs
        self.name = func.overloadpacket.__name__.rstrip("_")
        self.tensors, self.device = tensors_in((args, kwargs)), kwargs.get("device")
        self.to_card = self.device is not None and self.device.type == "cuda"

    @cached_property
    def named(self):
        names = (argument.name for argument in self.func._schema.arguments)
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    @cached_property
    def written(self):
        arguments = self.func._schema.arguments
        names = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
        if self.name == "native_batch_norm" and self.named["training"]:
            names = ["running_mean", "running_var"]  # Its schema does not admit to these.
        return tensors_in([self.named.get(name) for name in names])

    @property
    def touches_data(self):
        reshapes = torch.Tag.inplace_view in self.func.tags and "resize" not in self.name
        return not (self.func.is_view or self.name in _NO_DATA or reshapes)

    @property
    def draws(self):
        """From the card's default generator."""
        seeded = torch.Tag.nondeterministic_seeded in self.func.tags
        return seeded and self.kwargs.get("generator") is None


class DefaultGenerator(torch.Generator):
    capturing = False
    """A capture that fails leaves it set, until the generator is given a new state."""

    def clone_state(self):
        return self.get_state()

    def graphsafe_set_state(self, state):
        self.set_state(state)
        self.capturing = False


class Card(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.name, self.capability, self.memory = "Emulated H100", (9, 0), Memory()
        self.generator, self.generators = DefaultGenerator(), {}
        self.graphs, self.capture = weakref.WeakSet(), None
        self.sync_mode = "default"
        self.dry = False
        """Whether to skip products, kernels and replays, where only the counts matter."""
        self.collects = False
        """Whether Python's collector runs in every capture, as it may in any."""
        self.phase = ""
        self.counts = Counter()
        """By phase: launches, syncs, replays, and the bytes that launches read and write."""

    def sync(self, why):
        if self.capture:
            raise RuntimeError(f"operation not permitted when stream is capturing ({why})")
        if self.sync_mode == "error":
            raise RuntimeError(f"called a synchronizing CUDA operation ({why})")
        self.counts[self.phase, "syncs"] += 1

    def launch(self, run, tensors, count=1):
        """Count it, or in a capture record `run`, which does the work again."""
        size = sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors if t.is_cuda)
        if self.capture:
            self.capture.add(run, tensors, size)
        else:
            self.counts[self.phase, "launches"] += count
            self.counts[self.phase, "bytes"] += size

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        op = Operation(func, args, kwargs or {})
        if op.name in ("is_pinned", "_pin_memory"):
            return op.name == "_pin_memory" and args[0].clone()
        rules.check_generator(self, op)
        if not (op.to_card or any(t.is_cuda for t in op.tensors)) or not op.touches_data:
            return func(*args, **op.kwargs)
        rules.enforce(self, op)
        return self._run(op)

    def _run(self, op):
        # A graph has a host tensor's value built in.
        hosts = {id(t): t.clone() if self.capture and t.is_cpu else on_host(t) for t in op.tensors}
        args, kwargs = mapped(lambda t: hosts[id(t)], (op.args, op.kwargs))
        if op.device is not None:
            kwargs["device"] = CPU
        compute = partial(self._compute, op.func, op.name, args, kwargs, op.draws)
        if self.capture:
            self.capture.protect(op.written)
        result = compute()
        for tensor in op.written:  # `out=` and `resize_` may have changed its shape.
            host = hosts[id(tensor)]
            if tensor.is_cuda and (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
                tensor.set_(self.memory.on_card(host))
        given = {id(hosts[id(tensor)]): tensor for tensor in op.tensors}
        leaves = op.device is not None and not op.to_card

        def placed(host):
            if id(host) in given:
                return given[id(host)]
            return host if leaves else self.memory.on_card(host)

        def again():
            for old, new in zip(tensors_in(result), tensors_in(compute()), strict=True):
                old.copy_(new)

        out = mapped(placed, result)
        fresh = [tensor for tensor in tensors_in(out) if id(tensor) not in hosts]
        if self.capture:
            self.capture.adopt(fresh)
        if op.name not in _EMPTY and any(tensor.numel() for tensor in op.tensors + fresh):
            distinct = {id(tensor): tensor for tensor in op.tensors + fresh}
            # In float32, cuDNN launches a kernel for each group.
            apart = op.name == "convolution" and args[0].dtype == torch.float32
            self.launch(again, [*distinct.values(), *op.written], args[8] if apart else 1)
        return out

    def _compute(self, func, name, args, kwargs, draws):
        if name in _EMPTY:
            return self._uninitialised(func(*args, **kwargs))
        if name in rules.PRODUCTS and not func._schema.is_mutable:
            if self.dry:
                shapes = func(*mapped(lambda t: t.to("meta"), args), **kwargs)
                return mapped(lambda t: torch.zeros_like(t, device=CPU), shapes)
            if args[0].dtype == torch.bfloat16:  # A card sums in float32.
                wide = func(*mapped(torch.Tensor.float, args), **kwargs)
                return mapped(torch.Tensor.bfloat16, wide)
        if not draws:
            return func(*args, **kwargs)
        if self.generator.capturing and not self.capture:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            result = func(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result

    def _uninitialised(self, tensor):
        """A card hands out used memory, so nothing may count on zeros."""
        if not self.dry:
            tensor.untyped_storage().fill_(0xFF if tensor.is_floating_point() else 1)
        elif tensor.numel():  # Pages that are never touched cost nothing.
            zeros = torch.from_numpy(np.zeros(tensor.untyped_storage().nbytes(), np.uint8))
            tensor.set_(zeros.untyped_storage(), 0, tensor.shape, tensor.stride())
        return tensor
