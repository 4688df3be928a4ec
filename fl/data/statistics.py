"""The means and deviations that the `normalize` setting uses."""

import numpy as np

from fl.data.examples import Dataset

# These come from XMAM's code. The true deviations of CIFAR-10 differ: they are about 0.25.
_PUBLISHED = {
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "mnist": ((0.1307,), (0.3081,)),
    "mnist_writers": ((0.1307,), (0.3081,)),
}
_CHUNK = 1024


def channel_statistics(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The float32 mean and deviation of each channel or feature, with pixels in [0, 1]."""
    if dataset.name in _PUBLISHED:
        mean, deviation = np.array(_PUBLISHED[dataset.name])
    else:
        x = dataset.train.x
        mean, deviation = moments(x, unit=255 if x.dtype == np.uint8 else 1)
    return mean.astype(np.float32), deviation.astype(np.float32)


def moments(x: np.ndarray, unit: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of x / unit along the last axis. A constant has deviation 1."""
    axes = tuple(range(x.ndim - 1))
    mean = x.mean(axes, dtype=np.float64)
    squares = sum(
        np.square(x[at : at + _CHUNK] - mean).sum(axes) for at in range(0, len(x), _CHUNK)
    )
    deviation = np.sqrt(squares / (x.size / x.shape[-1])) / unit
    return mean / unit, np.where(x.min(axes) == x.max(axes), 1.0, deviation)
