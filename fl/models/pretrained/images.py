"""Pretrained image models: from pixels in [0, 1] to features."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl.errors import InputError
from fl.models.pretrained import bodies
from fl.models.pretrained.classifier import Encoder

_PASS_PIXELS = {"cpu": 2**18, "cuda": 2**24}
"""The most pixels in a pass that takes no gradient."""


@dataclass(frozen=True)
class Preprocessing:
    """How a model's library prepares images. We never crop, which could cut off a trigger."""

    normalize: Callable[[Tensor], Tensor]
    channels: int
    size: tuple[int, ...]
    """The height and width of the images on which the model was pretrained."""
    interpolation: str
    fixed_size: bool = False
    """Whether the library says that the model takes no other size."""


def from_timm(folder: Path) -> tuple[nn.Module, Preprocessing]:
    import timm
    from torchvision.transforms import Normalize

    body: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(body)
    channels, *size = config["input_size"]
    normalize = Normalize(config["mean"], config["std"])
    fixed = body.pretrained_cfg.get("fixed_input_size", False)
    return body, Preprocessing(normalize, channels, tuple(size), config["interpolation"], fixed)


def from_transformers(folder: Path) -> tuple[nn.Module, Preprocessing]:
    from PIL.Image import Resampling
    from transformers import AutoImageProcessor

    body = bodies.for_images(folder)
    if not any(folder.glob("*processor_config.json")):
        raise InputError(f"{folder} has no image processor. Save it there with save_pretrained.")
    processor = AutoImageProcessor.from_pretrained(folder, **bodies.LOCAL)
    channels = getattr(getattr(body.config, "vision_config", body.config), "num_channels", 3)
    size = _pixel_values(processor, torch.zeros(1, channels, 32, 32)).shape[2:]
    normalize = partial(_pixel_values, processor, do_resize=False, do_center_crop=False)
    interpolation = Resampling(processor.resample).name.lower()
    return body, Preprocessing(normalize, channels, tuple(size), interpolation)


def _pixel_values(processor: Any, x: Tensor, **options: bool) -> Tensor:
    """The processor computes on tensors, so a gradient reaches a learned trigger through it."""
    batch = processor(255 * x, input_data_format="channels_first", return_tensors="pt", **options)
    return batch["pixel_values"]


class ImageEncoder(Encoder):
    def __init__(
        self, body: nn.Module, known: Preprocessing, shape: tuple[int, ...], side: int | None
    ) -> None:
        """`shape` is that of the data's images, and `side` is the setting `input_size`."""
        super().__init__(body, shape)
        if shape[0] not in (1, known.channels):
            raise InputError(f"It takes {known.channels} channels; these images have {shape[0]}.")
        self._known, self._size = known, (side, side) if side else shape[1:]
        height, width = known.size
        if self._size != known.size and (known.fixed_size or not self._takes_other_size()):
            if side:
                raise InputError(
                    f"It cannot take images of side {side}. Leave input_size out, or set "
                    f"input_size={height}, at which it was pretrained."
                )
            self._size = known.size
        if not side and 2 * max(self._size) <= min(height, width):
            self.remarks = (
                f"The model was pretrained on images of side {height}, and gets these at "
                f"{shape[1]}x{shape[2]}, which costs accuracy. input_size={height} enlarges "
                "them, and takes longer.",
            )

    def _takes_other_size(self) -> bool:
        """Try the size that we would use, and twice the pretrained one.

        Without the second trial, SigLIP would accept an image of one patch, and copy that patch
        to all its positions. Both run on a copy, since Swin changes its windows on small images.
        """
        for size in (self._size, tuple(2 * side for side in self._known.size)):
            trial = copy.deepcopy(self)
            trial._size = size
            if trial.failure():
                return False
        return True

    def sample(self, count: int) -> Tensor:
        x = torch.rand(count, *self.shape, generator=torch.Generator().manual_seed(0))
        return x.to(next(self.parameters()).device)

    def in_one_pass(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self._size:
            x = _resized(x, self._size, self._known.interpolation)
        return self.pooled(self._known.normalize(x.expand(-1, self._known.channels, -1, -1)))

    def forward(self, x: Tensor) -> Tensor:
        if self.training or torch.is_grad_enabled():
            return self.in_one_pass(x)
        count = max(1, _PASS_PIXELS[x.device.type] // (self._size[0] * self._size[1]))
        return torch.cat([self.in_one_pass(part) for part in x.split(count)])


def _resized(x: Tensor, size: tuple[int, ...], interpolation: str) -> Tensor:
    """Resize as Pillow does. Bicubic interpolation stands in for the filters that torch lacks."""
    if interpolation == "nearest":
        return F.interpolate(x, size, mode="nearest-exact")
    if interpolation == "bilinear":
        return F.interpolate(x, size, mode="bilinear", antialias=True)
    return F.interpolate(x, size, mode="bicubic", antialias=True).clamp(0, 1)
