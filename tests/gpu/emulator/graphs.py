"""CUDA graphs. A replay runs the captured operations on the captured memory, and no Python."""

import gc
import weakref
from contextlib import contextmanager

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes


class Pool:
    """Memory that graphs hold on to. Those that were captured on one stream reuse it."""

    def __init__(self):
        self.sizes = {}

    def grow(self, memory, stream, size):
        more = max(0, size - self.sizes.setdefault(stream, 0))
        memory.take(more, self)
        self.sizes[stream] += more


class Graph:
    def __init__(self, card):
        self._card, self._nodes = card, []
        self._own, self._borrowed, self._overwritten = set(), {}, {}
        self.memory = None
        card.graphs.add(self)

    def pool(self):
        return weakref.ref(self.memory)

    def _outside(self, tensors):
        storages = (tensor.untyped_storage() for tensor in tensors if tensor.is_cuda)
        return [storage for storage in storages if storage._cdata not in self._own]

    def adopt(self, tensors):
        self._own.update(tensor.untyped_storage()._cdata for tensor in tensors)

    def protect(self, tensors):
        """A real capture computes nothing, so what is about to be written is restored later."""
        for storage in self._outside(tensors):
            if storage._cdata not in self._overwritten:
                self._overwritten[storage._cdata] = storage.host, storage.host.clone()

    def restore(self):
        with _disable_current_modes():
            for host, old in self._overwritten.values():
                host.copy_(old)
        self._overwritten.clear()

    def add(self, run, tensors, size):
        self._nodes.append((run, size))
        for storage in self._outside(tensors):
            self._borrowed.setdefault(storage._cdata, StorageWeakRef(storage))

    def replay(self):
        if any(reference.expired() for reference in self._borrowed.values()):
            raise RuntimeError("The graph uses memory that has been freed")
        card = self._card
        card.counts[card.phase, "replays"] += 1
        card.counts[card.phase, "bytes"] += sum(size for _, size in self._nodes)
        with _disable_current_modes(), torch.no_grad():
            for run, _ in () if card.dry else self._nodes:
                run()


@contextmanager
def capturing(card, graph, pool=None, stream=None):
    graph.memory = pool() if pool else Pool()
    if graph.memory is None:
        raise RuntimeError("The pool went with the last of its graphs")
    card.sync("capture")
    memory, generator, alive = card.memory, card.generator, len(card.graphs)
    peak, used, state = memory.peak, memory.used, generator.get_state()
    card.capture, memory.peak, generator.capturing = graph, used, True
    try:
        yield
        if card.collects and gc.isenabled():
            gc.collect()
        if len(card.graphs) < alive:
            raise RuntimeError("operation not permitted when stream is capturing (function reset)")
        generator.capturing = False
        graph.memory.grow(memory, stream, memory.peak - used)
    finally:
        card.capture, memory.peak = None, max(peak, memory.peak)
        generator.set_state(state)
        graph.restore()
