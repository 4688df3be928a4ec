"""A plugin of ordinary PyTorch models, each awkward in its own way, for 1x8x8 digits."""

import random
from collections import namedtuple

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

import fl

Output = namedtuple("Output", "features logits")


def model(build):
    name = f"unlike_{build.__name__.lower()}"
    fl.register_model(name)(lambda shape, classes: build())
    return build


def mlp(first=None, last=None, middle=None):
    first, last = first or nn.Linear(64, 16), last or nn.Linear(16, 10)
    return nn.Sequential(nn.Flatten(), first, middle or nn.Identity(), nn.Tanh(), last)


class Base(nn.Module):
    """It declares its head before its body."""

    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(16, 10), nn.Linear(64, 16)

    def embed(self, x):
        return self.body(x.view(x.size(0), -1)).tanh()

    def forward(self, x):
        return self.head(self.embed(x))


@model
class HeadFirst(Base):
    pass


@model
class View(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Linear(144, 10)

    def forward(self, x):
        x = self.norm(self.conv(x)).tanh()
        return self.head(x.view(x.size(0), -1))


@model
class Unused(Base):
    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(16, 10)


@model
class Tuple(Base):
    def forward(self, x):
        return self.embed(x), super().forward(x)


@model
class Named(Base):
    def forward(self, x):
        return Output(self.embed(x)[:, :10], super().forward(x))


@model
class Dict(Base):
    def forward(self, x):
        return {"scores": super().forward(x), "features": self.embed(x)}


@model
class Tied(Base):
    def __init__(self):
        super().__init__()
        self.back = nn.Linear(16, 10)
        self.back.weight = self.head.weight

    def embed(self, x):
        hidden = super().embed(x)
        return hidden + self.back(hidden).tanh() @ self.back.weight


@model
class Centring(Base):
    """It replaces one buffer, counts its steps in another, and has a constant one."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(2, 8))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("scale", torch.tensor(2.0))

    def embed(self, x):
        hidden = super().embed(x)
        if self.training:
            self.steps += 1
            self.centre = (
                self.centre + (hidden.detach().mean(0).view(2, 8) - self.centre) / self.steps
            )
        return self.scale * (hidden - self.centre.flatten())


@model
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.lstm = nn.Linear(8, 10), nn.LSTM(8, 8, batch_first=True)

    def forward(self, x):
        return self.head(self.lstm(x.squeeze(1))[0][:, -1])


@model
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.places = nn.Parameter(torch.randn(8, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.head, self.temperature = nn.Linear(8, 10), nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.head(self.layer(x[:, 0] + self.places).mean(1)) / self.temperature


@model
class ConvHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head, self.gate = nn.Conv2d(1, 6, 7), nn.Conv2d(6, 10, 1), nn.Linear(6, 6)

    def forward(self, x):
        x = self.conv(x).tanh()
        x = x * self.gate(x.mean((2, 3))).sigmoid()[:, :, None, None]
        return F.adaptive_avg_pool2d(self.head(x), 1).squeeze()


@model
def spectral():
    return mlp(nn.utils.spectral_norm(nn.Linear(64, 16)))


@model
def parametrized():
    return mlp(last=parametrizations.spectral_norm(nn.Linear(16, 10)))


@model
def weight_normed():
    return mlp(nn.utils.weight_norm(nn.Linear(64, 16)))


@model
def cumulative():
    return mlp(middle=nn.BatchNorm1d(16, momentum=None))


@model
def lazy():
    return mlp(nn.LazyLinear(16), middle=nn.Dropout(0.3))


@model
def frozen_body():
    module = mlp(nn.Linear(64, 16).requires_grad_(False))
    module.stackable = True
    return module


@model
def frozen_head():
    return mlp(last=nn.Linear(16, 10).requires_grad_(False))


@model
def false_promise():
    module = mlp(middle=nn.Softmax(1))
    module.stackable = True
    return module


@model
def softmax():
    return mlp().append(nn.Softmax(1))


@model
def sigmoid():
    return mlp().append(nn.Sigmoid())


GENERATOR = random.Random(0)


@model
class Moody(Base):
    def forward(self, x):
        return super().forward(x) * (1 + GENERATOR.random())


@model
class Late(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("largest", torch.tensor(0.0))

    def forward(self, x):
        if self.training and len(x) > 2:
            self.largest += 1
        return super().forward(x)


@model
class Functional(Base):
    def forward(self, x):
        return F.linear(self.embed(x), self.head.weight)


@model
class Twins(Base):
    def forward(self, x):
        return super().forward(x), super().forward(-x)


@model
def double():
    return mlp().double()


@model
def frozen():
    return mlp().requires_grad_(False)


@model
class NeedsLabels(Base):
    def forward(self, x, y=None):
        return super().forward(x) + (y.sum() if self.training else 0)
