"""torchvision's classifiers. The registry looks here for a name that it does not hold."""

from collections import OrderedDict
from functools import cache, partial
from typing import Any

import torch
from torch import nn
from torchvision import models

from fl.errors import InputError
from fl.settings import registry
from fl.settings.values import spelling

_PREFIX = "torchvision."
_SHADOWED = {"resnet18"}
"""Names that a built-in model has too. torchvision's is then called `torchvision.resnet18`."""
_FIXED_SIDE = 224
"""The only image size that torchvision's vision transformers take."""


def names() -> list[str]:
    return [_PREFIX + name if name in _SHADOWED else name for name in models.list_models(models)]


@cache
def find(name: str) -> registry.Entry | None:
    for known in names():
        bare = known.removeprefix(_PREFIX)
        if spelling(name) in (spelling(known), spelling(_PREFIX + bare)):
            return registry.Entry(known, partial(_build, bare), "1")
    return None


class _Fit(nn.Module):
    """Repeat a grey channel, and resize images to a size that the network takes."""

    def __init__(self, size: tuple[int, ...]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[2:] != self.size:
            x = nn.functional.interpolate(x, self.size, mode="bilinear")
        return x.expand(-1, 3, -1, -1)


def _build(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"The model {name} takes grey or RGB images, not inputs of shape {shape}.")
    options: dict[str, Any] = {"weights": None, "num_classes": classes}
    if name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": False, "init_weights": True}
    network = models.get_model(name, **options)
    if name.startswith("squeezenet"):
        network = _with_linear_head(network)
    if name.startswith(("vit_", "maxvit_")):
        size: tuple[int, ...] = (_FIXED_SIDE, _FIXED_SIDE)
    else:
        size = tuple(map(max, shape[1:], models.get_model_weights(name).DEFAULT.meta["min_size"]))
    return nn.Sequential(OrderedDict(fit=_Fit(size), network=network))


def _with_linear_head(squeezenet: nn.Module) -> nn.Module:
    """SqueezeNet ends in a 1x1 convolution, a ReLU and a mean. An embedding needs a Linear."""
    dropout, last, *_ = squeezenet.get_submodule("classifier").children()
    assert isinstance(last, nn.Conv2d)
    squeezenet.classifier = nn.Sequential(
        dropout,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(last.in_channels, last.out_channels),
    )
    return squeezenet
