"""The card's memory. Each storage on the card is a host storage under another device's name."""

import weakref

import torch

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


class Memory:
    def __init__(self):
        self.size, self.used, self.peak = 80 * 2**30, 0, 0

    def take(self, size, owner):
        """Until `owner` is freed."""
        if size and self.used + size > self.size:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(owner, self._give_back, size).atexit = False

    def _give_back(self, size):
        self.used -= size

    def storage(self, host):
        made = torch._C._construct_storage_from_data_pointer(host.data_ptr(), CUDA, host.nbytes())
        made.host = host
        self.take(host.nbytes(), made)
        return made

    def on_card(self, tensor):
        """A host tensor's very memory, as a tensor on the card."""
        layout = {
            "size": tensor.shape,
            "stride": tensor.stride(),
            "storage_offset": tensor.storage_offset(),
            "dtype": tensor.dtype,
            "device": CUDA,
            "nbytes": 0,
            "data_ptr": 0,
        }
        storage = self.storage(tensor.untyped_storage())
        return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


def on_host(tensor):
    """The reverse of `Memory.on_card`."""
    if not tensor.is_cuda:
        return tensor
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    alias, host = torch.empty(0, dtype=tensor.dtype, device=CPU), tensor.untyped_storage().host
    return alias.set_(host, tensor.storage_offset(), tensor.shape, tensor.stride())


def mapped(function, nested):
    """`nested`, with the function applied to each tensor in it."""
    if isinstance(nested, list):
        return [mapped(function, item) for item in nested]
    if isinstance(nested, tuple):
        return tuple(mapped(function, item) for item in nested)
    if isinstance(nested, dict):
        return {key: mapped(function, item) for key, item in nested.items()}
    return function(nested) if isinstance(nested, torch.Tensor) else nested


def tensors_in(nested):
    found = []
    mapped(found.append, nested)
    return found
