"""Chooses the device, the training engine and the kernels for this machine.

Every choice follows a fixed rule and never a timing, so that runs can be repeated.
"""

import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from fl.engine import cuda_compatibility
from fl.errors import InputError
from fl.models.architectures import Norm
from fl.models.kernels import cpu_norm
from fl.models.network import Network
from fl.models.precision import has_bf16, true_float32
from fl.models.training.stacked import randomness
from fl.settings.schema import Settings
from fl.streams import global_generators

_SMALL_ACTIVATIONS = 2**14
_SMALL_PARAMETERS = 2**19
"""Below both limits, a CPU spends most of one client's step on overhead, so stacking is faster."""
_CHUNK_BYTES = {"cpu": 2**28, "cuda": 6 * 2**30}
_RESERVED = 2
"""A GPU needs about this many times a chunk's bytes. ResNet-18 reserved 10.2 GB for 6 GB."""


@dataclass(frozen=True)
class Choice:
    """How a cell is trained on this machine."""

    device: torch.device
    engine: str
    precision: str
    chunk: int
    """The largest number of clients that train at once."""
    graph: bool
    fused: bool
    """Whether to try the GPU kernels in training and evaluation."""
    remarks: tuple[str, ...] = ()
    """Lines that say where this machine could not do what the settings ask for."""
    cpu_kernel: bool = False
    screening: bool = False
    """Whether to try the GPU kernel when a defense runs the clients' models."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32


def pick_device(asked: str) -> torch.device:
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(asked.partition(":")[2] or 0), torch.cuda.device_count()
    if not torch.cuda.is_available() or index >= count:
        raise InputError(
            f"device={asked} needs a GPU, but PyTorch sees {count or 'none'} here. "
            f"{unusable_card() or 'Ask for one, or set device=cpu.'}"
        )
    device = torch.device("cuda", index)
    _check_build(device)
    return device


def _check_build(device: torch.device) -> None:
    """Refuse a GPU for which this build of PyTorch has no code. PyTorch lists it as available."""
    major, minor = torch.cuda.get_device_capability(device)
    capability, built = 10 * major + minor, torch.cuda.get_arch_list()
    if torch.version.cuda and built and not cuda_compatibility.has_code_for(capability, built):
        listed = cuda_compatibility.first_card()
        card = cuda_compatibility.Card(
            hardware_name(device), listed.driver if listed else None, capability
        )
        raise InputError(cuda_compatibility.advice(card, torch.version.cuda))


def unusable_card() -> str | None:
    """Return advice if this machine has a GPU that PyTorch does not see, and otherwise None."""
    card = None if torch.cuda.is_available() else cuda_compatibility.first_card()
    return cuda_compatibility.advice(card, torch.version.cuda) if card else None


def free_bytes(device: torch.device) -> int:
    """Return a GPU's free memory, including what PyTorch has cached for reuse."""
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept


def choose(settings: Settings, network: Network, device: torch.device) -> Choice:
    gpu = device.type == "cuda"
    small = network.activations < _SMALL_ACTIVATIONS and network.size < _SMALL_PARAMETERS
    engine, precision = settings.engine, settings.precision
    if engine == "auto":
        # A pretrained model's shared pass has not run on a GPU, so it has to be asked for.
        stacks = not network.pretrained and network.stackable and (gpu or small)
        engine = "stacked" if stacks else "looped"
    if precision == "bf16" and gpu and not has_bf16(device):
        raise InputError(
            f"{hardware_name(device)} has no bf16. Put `precision: fp32` in the study's settings, "
            "or add precision=fp32 to `fl run`."
        )
    # A client needs weights, gradient, momentum, a copy of each, and 4 times each layer's output.
    value = 2 if precision == "bf16" else 4
    client = 24 * network.size + 4 * value * settings.batch_size * network.activations
    chunk = max(1, math.floor(_chunk_bytes(device) / client))
    # On a CPU a stack shares one random generator, so the chunk size would change the dropout
    # masks. A model that draws random numbers therefore ignores the `chunk` setting there.
    if settings.chunk and (gpu or engine != "stacked" or not randomness(network)[0]):
        chunk = settings.chunk
    screening = gpu and settings.kernels and has_bf16(device)  # Triton needs such a card too.
    fused = screening and precision == "bf16" and engine == "stacked"
    remarks = []
    # The CPU kernel uses one thread, so a cell with several threads uses PyTorch's own layers.
    native = not gpu and (precision, engine, settings.threads) == ("bf16", "looped", 1)
    native &= settings.kernels and any(isinstance(m, Norm) for m in network.module.modules())
    if native and (fault := cpu_norm.fault()):
        native = False
        remarks.append(
            f"Trained without the CPU kernel, which cannot be built here ({fault}). That is "
            "slower, and rounds differently. Install gcc, or set kernels=false."
        )
    if settings.device == "auto" and not gpu and unusable_card():
        remarks.append("Trained on the CPU, since PyTorch cannot use the GPU. See `fl doctor`.")
    # A pretrained model's forward pass reads its inputs' values, which a graph cannot replay.
    graph = gpu and settings.graph and engine == "stacked" and not network.pretrained
    return Choice(device, engine, precision, chunk, graph, fused, tuple(remarks), native, screening)


def _chunk_bytes(device: torch.device) -> int:
    """Return a chunk's memory budget.

    It is halved until it fits, so a small change in the free memory seldom changes the chunk.
    """
    budget = _CHUNK_BYTES[device.type]
    if device.type == "cuda":
        free = free_bytes(device)
        while _RESERVED * budget > free:
            budget //= 2
    return budget


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


@contextmanager
def configured(device: torch.device, threads: int) -> Iterator[None]:
    """Set PyTorch up for repeatable training, and give the caller's state back afterwards."""
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(threads)
    cudnn.benchmark, cudnn.deterministic = False, True
    gpus = [device] if device.type == "cuda" else []
    try:
        with (
            torch.cuda.device(device if gpus else -1),
            global_generators(*gpus),
            true_float32(),
            # A notebook may call `fl.run` from within the opposite of any of these.
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(before[0])
        cudnn.benchmark, cudnn.deterministic = before[1:]
