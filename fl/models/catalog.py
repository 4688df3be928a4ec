"""The built-in models by name. Naming one does not load torch; building it does."""

from __future__ import annotations

from fl.errors import InputError
from fl.lazy import torch
from fl.settings import hub
from fl.settings.registry import register_model

Shape = tuple[int, ...]

NAMES = ("resnet8", "resnet18", "vgg9", "lenet", "small_cnn", "mlp", "small_mlp", "logistic")
_SMALLEST_SIDE = {"resnet8": 1, "resnet18": 1, "vgg9": 32, "lenet": 6, "small_cnn": 4}


def check_shape(model: str, shape: Shape) -> None:
    """Refuse inputs that a model is known not to take. Text has the shape ()."""
    if not shape and not model.startswith("hf:"):
        raise InputError(
            f"Text needs a model that comes with a tokenizer, and {model} has none. Set one such "
            "as model=hf:sentence-transformers/all-MiniLM-L6-v2."
        )
    if hub.is_prefixed(model) and len(shape) in (1, 2):
        raise InputError(
            f"{model} takes images or text, but this data is a table. Set text_column, or use "
            "model=mlp."
        )
    side = _SMALLEST_SIDE.get(model)
    if side and len(shape) != 3:
        raise InputError(f"{model} takes images, but this data is a table. Use model=mlp.")
    if side and min(shape[1:]) < side:
        raise InputError(
            f"{model} needs images of at least {side}x{side}; these are {shape[1]}x{shape[2]}."
        )


@register_model("resnet8")
def resnet8(shape: Shape, classes: int) -> torch.nn.Module:
    """FedGraM's cross-device network: three basic blocks, 78,042 parameters."""
    from fl.models.architectures import ResNet

    return ResNet(shape, classes, widths=(16, 32, 64), depth=1)


@register_model("resnet18")
def resnet18(shape: Shape, classes: int) -> torch.nn.Module:
    """FedGraM's cross-silo network, with a 3x3 stem: 11,173,962 parameters."""
    from fl.models.architectures import ResNet

    return ResNet(shape, classes, widths=(64, 128, 256, 512), depth=2)


@register_model("vgg9")
def vgg9(shape: Shape, classes: int) -> torch.nn.Module:
    """XMAM's CIFAR-10 network, without BatchNorm: 9,225,610 parameters."""
    from fl.models import architectures

    return architectures.vgg9(shape, classes)


@register_model("lenet")
def lenet(shape: Shape, classes: int) -> torch.nn.Module:
    """XMAM's MNIST network (not LeNet-5): 1,199,882 parameters."""
    from fl.models import architectures

    return architectures.lenet(shape, classes)


@register_model("small_cnn")
def small_cnn(shape: Shape, classes: int) -> torch.nn.Module:
    """Two strided convolutions and a hidden layer: 15,418 parameters on 28x28 grey images."""
    from fl.models import architectures

    return architectures.small_cnn(shape, classes)


@register_model("mlp")
def mlp(shape: Shape, classes: int) -> torch.nn.Module:
    """Two hidden layers of 128 and 64 units, for tables."""
    from fl.models import architectures

    return architectures.mlp(shape, classes)


@register_model("small_mlp")
def small_mlp(shape: Shape, classes: int) -> torch.nn.Module:
    """The benchmark's network: two hidden layers of 32 units, 3,466 parameters on 64 features."""
    from fl.models import architectures

    return architectures.mlp(shape, classes, 32, 32)


@register_model("logistic")
def logistic(shape: Shape, classes: int) -> torch.nn.Module:
    """Multinomial logistic regression: one linear layer on the flattened input."""
    from fl.models import architectures

    return architectures.logistic(shape, classes)
