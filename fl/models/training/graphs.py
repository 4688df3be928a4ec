"""Recording a training step as a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch


class Recorder:
    """Its graphs share one pool of memory, so none may keep a result in a tensor that it made."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # A pool reuses memory only within a stream.
        self._latest: torch.cuda.CUDAGraph | None = None
        """A pool lasts only as long as one of its graphs."""

    def warm_up(self, step: Callable[[], None]) -> None:
        """Run it where it will be recorded, to compile kernels and pick algorithms."""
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
            # It also leaves the generator's state marked as being captured, and so unusable.
            generator = torch.cuda.default_generators[self._device.index]
            generator.graphsafe_set_state(generator.clone_state())
            raise
        self._latest = graph
        return graph


@contextmanager
def _without_collection() -> Iterator[None]:
    """An old graph that Python frees during a capture invalidates that capture."""
    with ExitStack() as undo:
        if gc.isenabled():
            undo.callback(gc.enable)
        gc.disable()
        yield


@contextmanager
def without_syncs() -> Iterator[None]:
    """Raise where the host waits for the GPU. That would fail a capture, far less cleanly."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
