"""Compile the kernels for an architecture, which needs no card. Prints their most shared memory.

Run as `python -m tests.gpu.compile_kernels 90`, with TRITON_INTERPRET unset.
"""

import sys
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import KernelInterface

from fl.models.kernels import conv, inference, norm


class Driver:
    def __init__(self, architecture):
        self._architecture = architecture

    def get_current_device(self):
        return self._architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self._architecture, 32)


def layer(inputs, outputs, side, k=50):
    """A convolution and its BatchNorm: in training, in evaluation and in screening."""

    def empty(*shape, dtype=torch.float32):
        return torch.empty(*shape, dtype=dtype, device="meta", requires_grad=True)

    x = empty(32, k * inputs, side, side, dtype=torch.bfloat16)
    weight, vectors = empty(k, outputs, inputs, 3, 3), [empty(k, outputs) for _ in range(4)]
    y = conv.grouped(x, weight, None, 1, 1)
    norm.fused(y, y, *vectors, 0.1, 1e-5, True).sum().backward()
    for dtype in (torch.bfloat16, torch.float32):
        inference.folded(x.to(dtype), weight, None, 1, 1, y.to(dtype), *vectors, 1e-5, True)


def main(architecture):
    shared = []

    def compile_only(kernel, *args, **kwargs):
        shared.append(kernel.run(*args, grid=(1,), warmup=True, **kwargs).metadata.shared)

    triton.runtime.driver.set_active(Driver(architecture))
    KernelInterface.__getitem__ = lambda kernel, grid: partial(compile_only, kernel)
    layer(3, 16, 32)  # The smallest tiles, as in ResNet-8's first layer.
    layer(256, 256, 8)  # The largest, as in ResNet-18 and VGG9.
    print(max(shared))


if __name__ == "__main__":
    main(int(sys.argv[1]))
