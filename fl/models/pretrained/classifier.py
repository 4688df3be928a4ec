"""A pretrained encoder under a new linear head."""

from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fl.models.probe import HARDWARE_ERRORS


class RemovedLayer(nn.Identity):
    """Stands where the library's model had a linear layer of its head."""


class Encoder(nn.Module):
    """Gives one vector of features for each input."""

    remarks: tuple[str, ...] = ()

    def __init__(self, body: nn.Module, shape: tuple[int, ...]) -> None:
        """`body` is the library's model without its head, and `shape` is that of one input."""
        super().__init__()
        self.body, self.shape = body, shape
        self._removed = [layer for layer in body.modules() if isinstance(layer, RemovedLayer)]
        self.eval()

    def in_one_pass(self, x: Tensor) -> Tensor:
        """Return the (N, E) features. `forward` gives the same, but may split the batch."""
        raise NotImplementedError

    def sample(self, count: int) -> Tensor:
        """Return a batch of random inputs for trying the model. Every call gives the same."""
        raise NotImplementedError

    def pooled(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        """Run the body, and return the vectors that it pools for its own head."""
        given: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self._removed:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: given.extend(x)))
            output = self.body(*args, **kwargs)
        if isinstance(output, Tensor):  # timm's models return these vectors.
            return output
        if given and given[0].dim() == 2:
            return given[0]
        # A decoder applies its head to every token, and then picks the last one.
        return (output.logits if "logits" in output else output.pooler_output).flatten(1)

    @torch.no_grad()
    def failure(self, x: Tensor | None = None) -> str | None:
        """Return why the model gives no features for `x`, or None if it does."""
        x = self.sample(1) if x is None else x
        try:
            first, again = self.in_one_pass(x), self.in_one_pass(x)
        except HARDWARE_ERRORS:
            raise
        except Exception as error:  # Each architecture raises errors of its own choice.
            return f"{type(error).__name__}: {error}".partition("\n")[0]
        return None if first.allclose(again, 1e-3, 1e-5) else "two passes give different features"


class Classifier(nn.Module):
    """An encoder and a linear head. Its state dict leaves out the frozen pretrained weights."""

    def __init__(self, encoder: Encoder, classes: int) -> None:
        """The caller has already frozen the encoder's parameters that must not train."""
        super().__init__()
        self.encoder = encoder
        with torch.no_grad():
            self.head = nn.Linear(encoder.eval()(encoder.sample(1)).shape[1], classes)
        trains = [parameter.requires_grad for parameter in encoder.parameters()]
        self.head_only = not any(trains)
        """Whether only the head trains, so that an input's features never change."""
        self.partly_frozen = not all(trains)
        self._still: list[nn.Module] = []
        """The layers that stay in eval mode."""
        if self.partly_frozen:
            norms = [layer for layer in encoder.modules() if isinstance(layer, _NormBase)]
            self._still = [encoder] if self.head_only else [*norms]
            for norm in norms:
                _freeze_statistics(norm)
            self.register_state_dict_post_hook(_drop_frozen)
            self.register_load_state_dict_post_hook(_excuse_frozen)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._still:
            layer.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def features(self, x: Tensor, one_pass: bool = False) -> Tensor:
        """Return the head's input. If only the head trains, `x` may be cached features already."""
        if self.head_only and x.is_floating_point() and x.shape[1:] == (self.head.in_features,):
            return x
        return self.encoder.in_one_pass(x) if one_pass else self.encoder(x)


def _freeze_statistics(norm: _NormBase) -> None:
    """Turn running statistics into frozen parameters, so that clients do not send them."""
    for name, buffer in list(norm.named_buffers(recurse=False)):
        delattr(norm, name)
        norm.register_parameter(name, nn.Parameter(buffer, requires_grad=False))
    norm.momentum = None


def _is_pretrained(key: str) -> bool:
    return "encoder." in key and ".lora_" not in key


def _drop_frozen(model: Classifier, state: dict[str, Any], prefix: str, _: object) -> None:
    for key in [key for key in state if key.startswith(prefix) and _is_pretrained(key)]:
        del state[key]


def _excuse_frozen(model: Classifier, faults: Any) -> None:
    faults.missing_keys[:] = [key for key in faults.missing_keys if not _is_pretrained(key)]
