"""Recording a training step as a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch


class Recorder:
    """Records CUDA graphs that share one memory pool.

    Another graph may overwrite whatever a step allocates. So a step must write its results into
    tensors that existed before it was recorded.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # A pool reuses memory only within a stream.
        self._latest: torch.cuda.CUDAGraph | None = None
        """We keep the latest graph, because PyTorch frees a pool together with its last graph."""

    def warm_up(self, step: Callable[[], None]) -> None:
        """Run the step once on the recording stream, so that its kernels are compiled."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            step()
        torch.cuda.current_stream().wait_stream(self._stream)

    def record(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        graph, pool = torch.cuda.CUDAGraph(), self._latest.pool() if self._latest else None
        try:
            with (
                _without_collection(),
                torch.cuda.stream(self._stream),  # A failed capture does not restore the stream.
                torch.cuda.graph(graph, pool=pool, stream=self._stream),
            ):
                step()
        except Exception:
            # A failed capture leaves the random generator unusable, so we replace its state.
            generator = torch.cuda.default_generators[self._device.index]
            generator.graphsafe_set_state(generator.clone_state())
            raise
        self._latest = graph
        return graph


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause garbage collection, because freeing an old graph during a capture spoils it."""
    with ExitStack() as undo:
        if gc.isenabled():
            undo.callback(gc.enable)
        gc.disable()
        yield


@contextmanager
def without_syncs() -> Iterator[None]:
    """Raise an error if the host waits for the GPU.

    Such a wait would also make a capture fail, but with an error that is harder to recover from.
    """
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
