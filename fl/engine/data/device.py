"""Examples that stay on the device, so that making a batch is only an index lookup."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fl import data
from fl.data.examples import Dataset, Examples, Kind
from fl.models.pretrained.text import TextEncoder
from fl.settings.schema import Settings

PADDING = 4
CROPS = 2 * (2 * PADDING + 1) ** 2
"""The number of augmentations. Each is coded as an integer: row offset, column offset and flip."""
_AT_ONCE = 1024


class DeviceDataset:
    def __init__(
        self,
        examples: Examples,
        device: torch.device,
        statistics: tuple[np.ndarray, np.ndarray] | None = None,
        kind: Kind = "images",
    ) -> None:
        """Copy the examples to the device. Text must already be tokenised.

        `statistics` are each channel's mean and standard deviation, for pixels from 0 to 1.
        """
        self.x = torch.tensor(examples.x, device=device)
        self.y = torch.tensor(examples.y, device=device)
        self.images = kind == "images"
        self._features: Tensor | None = None
        mean, deviation = statistics or (0.0, 1.0)
        self._scale = torch.tensor(1 / (255 * deviation), dtype=torch.float32, device=device)
        self._shift = torch.tensor(-mean / deviation, dtype=torch.float32, device=device)

    def __len__(self) -> int:
        return len(self.y)

    @torch.no_grad()
    def keep_features(self, encode: Callable[[Tensor], Tensor], count: int | None = None) -> None:
        """Run a frozen encoder on all examples once. From then on, `inputs` returns its features.

        The first `count` examples are encoded in batches of their own, so that the examples after
        them cannot change their rounding.
        """
        starts = [*range(0, count or 0, _AT_ONCE), *range(count or 0, len(self), _AT_ONCE)]
        spans = map(slice, starts, [*starts[1:], len(self)])
        self._features = torch.cat([encode(self._given(span)) for span in spans])

    def inputs(self, index: Tensor | slice, crops: Tensor | None = None) -> Tensor:
        """Return the inputs as the model takes them. Their first axes are those of `index`."""
        return self._given(index, crops) if self._features is None else self._features[index]

    def _given(self, index: Tensor | slice, crops: Tensor | None = None) -> Tensor:
        if isinstance(index, slice):
            x = self.x[index]
        elif crops is None:
            x = self.x.index_select(0, index.flatten()).unflatten(0, index.shape)
        else:
            x = self._augmented(index, crops)
        if not self.images:
            return x
        if x.is_cpu and x.shape[-1] == 1:  # Several times faster than a step that broadcasts.
            return x.float().mul_(self._scale.item()).add_(self._shift.item()).movedim(-1, -3)
        return torch.addcmul(self._shift, x, self._scale).movedim(-1, -3)

    def raw(self, index: Tensor | slice) -> Tensor:
        """Return the inputs without normalisation. Pixels then lie between 0 and 1."""
        return self.x[index].movedim(-1, -3) / 255 if self.images else self.x[index]

    def raw_or_features(self, index: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return `raw` inputs and labels. Cached features replace the inputs, if there are any."""
        positions = torch.tensor(index, device=self.x.device)
        x = self.raw(positions) if self._features is None else self._features[positions]
        return x, self.y[positions]

    def prepared(self, x: Tensor) -> Tensor:
        """Turn `raw` inputs into those that the model takes. Features need no change."""
        if not self.images or x.dim() == 2:
            return x
        return torch.addcmul(self._shift, x.movedim(-3, -1), 255 * self._scale).movedim(-1, -3)

    def batch(self, index: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return inputs and labels for the server. These are never cached features."""
        positions = torch.tensor(index, device=self.x.device)
        return self._given(positions), self.y[positions]

    def _augmented(self, index: Tensor, crops: Tensor) -> Tensor:
        height, width = self.x.shape[1:3]
        offsets, crops = 2 * PADDING + 1, crops[..., None]
        rows = torch.arange(height, device=index.device) + crops // 2 // offsets - PADDING
        columns = torch.arange(width, device=index.device) + crops // 2 % offsets - PADDING
        columns = torch.where(crops % 2 == 1, columns.flip(-1), columns)
        rows, columns = rows[..., :, None], columns[..., None, :]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        x = self.x[index[..., None, None], rows.clamp(0, height - 1), columns.clamp(0, width - 1)]
        return x * inside[..., None]


def device_loader(
    s: Settings, dataset: Dataset, device: torch.device, text: TextEncoder | None
) -> Callable[[Examples], DeviceDataset]:
    """Return a function that puts examples of this data set on the device, ready for the model."""
    normalize = s.normalize and dataset.kind == "images"
    statistics = data.channel_statistics(dataset) if normalize else None

    def load(examples: Examples) -> DeviceDataset:
        if text:
            examples = Examples(text.tokens(examples.x), examples.y)
        return DeviceDataset(examples, device, statistics, dataset.kind)

    return load
