"""A CUDA card made of host memory. Call `install` before torch is imported, then use `with card:`.

Its tensors are plain tensors on cuda:0, so autograd, autocast and PyTorch's composite operations
take their CUDA branches. One dispatch mode holds each operation to CUDA's rules on devices,
generators and graph capture, and then computes it on the CPU. A graph replays its operations on
the memory that it recorded, and Triton's kernels run in Triton's interpreter.

It cannot show speed, races between streams, cuDNN, bf16 arithmetic inside a kernel, or
fragmentation. It needs gcc and a CUDA build of torch, and uses private parts of the version that
constraints.txt pins.
"""

import ctypes
import os
import subprocess
import sys
import tempfile

_DRIVER = """
/* All that autograd asks of the driver: c10::cuda::device_count, and a context. */
int cards;
signed char _ZN3c104cuda12device_countEv(void) { return cards; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *on) { *on = 1; return 0; }
"""

card = None
"""The emulated card, once it is installed."""


def install():
    global card
    if "torch" in sys.modules:
        raise RuntimeError("The emulated card must be installed before torch is imported.")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/driver.so"
        build = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
        subprocess.run(build, input=_DRIVER, text=True, check=True)
        driver = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    os.environ["TRITON_INTERPRET"] = "1"

    from tests.gpu.emulator.dispatch import Card
    from tests.gpu.emulator.patches import patch_torch

    card = Card()
    patch_torch(card)
    ctypes.c_int.in_dll(driver, "cards").value = 8  # As many as torch's stand-in guard claims.
    return card
