"""Making torch and Triton turn to the emulated card where they would ask the driver."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime.interpreter import interpreter_builder
from triton.runtime.jit import KernelInterface

from tests.gpu.emulator.graphs import Graph, capturing
from tests.gpu.emulator.memory import CUDA, mapped, on_host, tensors_in


def patch_torch(card):
    if not torch.version.cuda:
        raise RuntimeError("this build of torch has no CUDA")
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(device=) then goes through the mode.
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    torch.nn.functional.scaled_dot_product_attention = _attention
    _patch_cuda(card)
    _patch_generators(card)
    _patch_storages(card.memory)
    KernelInterface.__getitem__ = lambda kernel, grid: partial(_launch, card, kernel, grid)
    # Checks for overflow take half of the interpreter's time, and only a debug build reads them.
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


def _always(value):
    return lambda *_, **__: value


class _Inert:
    """A stream or an event. Every operation has finished when it returns."""

    __init__ = wait_stream = record = _always(None)
    elapsed_time = _always(1.0)


def _patch_cuda(card):
    memory, generator = card.memory, card.generator
    answers = {
        None: ("_lazy_init", "reset_peak_memory_stats", "empty_cache"),
        0: ("current_device", "_exchange_device", "_maybe_exchange_device"),
    }
    vars(torch.cuda).update(
        {name: _always(answer) for answer, names in answers.items() for name in names},
        is_available=_always(True),
        device_count=_always(1),
        get_device_name=lambda *_: card.name,
        get_device_capability=lambda *_, **__: card.capability,
        is_bf16_supported=lambda *_, **__: card.capability >= (8, 0),
        mem_get_info=lambda *_: (memory.size - memory.used, memory.size),
        memory_reserved=lambda *_: memory.used,
        memory_allocated=lambda *_: memory.used,
        max_memory_reserved=lambda *_: memory.peak,
        Stream=_Inert,
        Event=_Inert,
        current_stream=_Inert,
        stream=nullcontext,
        synchronize=lambda *_: card.sync("synchronize"),
        get_sync_debug_mode=lambda: card.sync_mode,
        set_sync_debug_mode=partial(setattr, card, "sync_mode"),
        CUDAGraph=type("CUDAGraph", (Graph,), {"__init__": lambda g: Graph.__init__(g, card)}),
        graph=partial(capturing, card),
        is_current_stream_capturing=lambda: bool(card.capture),
        default_generators=(generator,),
        manual_seed_all=generator.manual_seed,
        get_rng_state=lambda *_: generator.get_state(),
        set_rng_state=lambda state, *_: generator.set_state(state),
    )


def _patch_generators(card):
    """A generator of the card is one of the host that the card knows."""
    real = torch.Generator

    class Either(type(real)):
        def __instancecheck__(cls, instance):
            return isinstance(instance, real)

    class Generator(real, metaclass=Either):
        device = CUDA

        def __new__(cls, device="cpu"):
            if torch.device(device).type != "cuda":
                return real(device)
            made = super().__new__(cls)
            card.generators[made._cdata] = made
            return made

        def __init__(self, device):
            pass

    torch.Generator = Generator


def _patch_storages(memory):
    """Saving, loading and deep copies handle whole storages, and no operation sees them."""
    storage = torch.UntypedStorage
    clone, cpu, to = storage.clone, storage.cpu, storage.to

    def moved(self, *, device, **options):
        if torch.device(device).type == "cuda":
            return memory.storage(clone(self))
        return to(self, device=device, **options)

    storage.clone = lambda self: memory.storage(clone(self.host)) if self.is_cuda else clone(self)
    storage.cpu = lambda self: clone(self.host) if self.is_cuda else cpu(self)
    storage.to = moved


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **more):
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    given = query, key, value, attn_mask, dropout_p, is_causal
    return torch._scaled_dot_product_attention_math(*given, **more)[0]


def _launch(card, kernel, grid, *args, **kwargs):
    """The interpreter has no bf16, so a kernel works on float32 copies, which are then rounded."""
    tensors = tensors_in(args)
    if not all(tensor.is_cuda for tensor in tensors):
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    with _disable_current_modes(), torch.no_grad():
        hosts = mapped(on_host, args)

        def run():
            wide = mapped(lambda t: t.float() if t.dtype == torch.bfloat16 else t, hosts)
            kernel.run(*wide, grid=grid, warmup=False, **kwargs)
            for host, copy in zip(tensors_in(hosts), tensors_in(wide), strict=True):
                if host is not copy:
                    host.copy_(copy)

        if card.capture:
            card.capture.protect(tensors)
        card.launch(run, tensors)
        if not card.dry:
            run()
