"""A plugin: the smallest model with every layer that has a kernel."""

from torch import nn

from fl.settings.registry import register_model


class Net(nn.Sequential):
    stackable = True


@register_model("small_net")
def small_net(shape, classes):
    return Net(
        nn.AvgPool2d(4),
        nn.Conv2d(shape[0], 16, 2, 2, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, classes),
    )
