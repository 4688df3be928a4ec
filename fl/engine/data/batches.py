"""Which examples each client trains on in each step of a round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fl.engine.data.device import CROPS, DeviceDataset
from fl.models.training.local import Batch
from fl.settings.schema import Settings
from fl.streams import torch_seed


@dataclass(frozen=True)
class Schedule:
    """The batches that one client trains on in one round."""

    index: np.ndarray
    """(steps, B) positions in the training set."""
    crops: np.ndarray | None
    """(steps, B) the crop and flip of each example, or None without augmentation."""
    seed: int
    """The seed of the client's dropout masks."""

    def idle(self, width: int) -> "Schedule":
        """Return a schedule with no steps. It only fills a place in a stack of clients."""
        nothing = np.zeros((0, width), dtype=np.int64)
        return Schedule(nothing, None if self.crops is None else nothing, self.seed)


def schedule(streams: Sequence[np.ndarray], rng: np.random.Generator, s: Settings) -> Schedule:
    """Draw a client's batches for one round.

    A stream is an array of example positions, and most clients have one. Each is read in reshuffled
    passes, so every batch is full. With several streams, a step joins one batch of each.
    """
    steps = s.local_steps or (s.local_epochs or 0) * math.ceil(
        min(map(len, streams)) / s.batch_size
    )
    needed = steps * s.batch_size
    parts = []
    for examples in streams:
        passes = examples[None].repeat(math.ceil(needed / len(examples)), axis=0)
        parts.append(rng.permuted(passes, axis=1, out=passes).ravel()[:needed].reshape(steps, -1))
    index = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    seed = torch_seed(rng)
    return Schedule(index, rng.integers(CROPS, size=index.shape) if s.augment else None, seed)


def gather(schedules: Sequence[Schedule], dataset: DeviceDataset) -> Batch:
    """Copy k clients' schedules to the device as (steps, k, B) tensors, padded to the longest."""

    def padded(arrays: list[np.ndarray]) -> Tensor:
        host = np.zeros((max(map(len, arrays)), len(arrays), arrays[0].shape[1]), dtype=np.int64)
        for client, array in enumerate(arrays):
            host[: len(array), client] = array
        return to_device(host, dataset.y.device)

    examples = padded([one.index for one in schedules])
    crops = [one.crops for one in schedules if one.crops is not None]
    return Batch(examples, dataset.y[examples], padded(crops) if crops else None)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
