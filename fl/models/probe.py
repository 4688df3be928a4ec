"""Find a model's parameters, learned buffers and head by running it on a small batch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn.modules.batchnorm import _NormBase

from fl.errors import InputError
from fl.streams import global_generators

_PRODUCTS = ("Mm", "Addmm", "Bmm", "Baddbmm", "Convolution", "Cdist", "Trilinear")
_RESHAPES = ("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Clone", "ToCopy")
_ACTIVATIONS = ("Softmax", "Sigmoid", "Tanh", "Relu")
"""These three list how the names of autograd's nodes begin, by the kind of operation."""
HARDWARE_ERRORS = (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError)
"""Errors that come from the machine. They do not show that anything is wrong with a model."""


@dataclass(frozen=True)
class Layout:
    """Describes a model's tensors. Both engines and `fl.aggregate` order their vectors by it."""

    parameters: dict[str, torch.Size]
    """The trainable tensors, in the order of an update."""
    statistics: dict[str, torch.Size]
    """The buffers that learn, such as BatchNorm's running means. They are federated."""
    counters: dict[str, int]
    """BatchNorm's batch counters that do not affect the output, and how much a step adds to each.
    """
    head: str | None = None
    """The layer that gives the logits."""
    activations: int = 1
    """The number of values that Conv2d and Linear layers put out for one input."""
    channels_last: bool = False
    """Whether the model accepts images in the channels-last memory format, which is faster."""
    remarks: tuple[str, ...] = ()
    repeats: bool = True
    """Whether the same step, from the same buffers and random states, gives the same output."""


def declared(module: nn.Module, learning: frozenset[str] = frozenset()) -> Layout:
    """Return the part of the layout that is known without running the model.

    `learning` names the buffers that change in training, other than BatchNorm's.
    """
    idle = [
        f"{name}.num_batches_tracked".removeprefix(".")
        for name, layer in module.named_modules()
        if isinstance(layer, _NormBase) and layer.track_running_stats and layer.momentum is not None
    ]
    stored = module.state_dict().keys()
    return Layout(
        parameters={name: p.shape for name, p in module.named_parameters() if p.requires_grad},
        statistics={
            name: buffer.shape
            for name, buffer in module.named_buffers()
            if is_running_statistic(name) or (name in learning and name in stored)
            if name not in idle
        },
        counters=dict.fromkeys(idle, 1),
    )


def is_running_statistic(buffer: str) -> bool:
    return buffer.endswith(("running_mean", "running_var"))


def probe(module: nn.Module, x: Tensor, classes: int | None, *, train: bool = True) -> Layout:
    """Run the model on the batch x, and leave it as it was. `train` adds a training step."""
    with _without_side_effects(module, x, training=False):
        head, activations, remarks = _trace(module, x, classes)
    layout = declared(module)
    if train:
        layout = _train(module, x, classes)
    return replace(layout, head=head, activations=activations, remarks=remarks)


def try_channels_last(module: nn.Module, x: Tensor, classes: int) -> bool:
    """Convert the filters to the channels-last format, and return whether the model still runs.

    If it does not, as when it calls `.view`, the filters are converted back.
    """
    filters = [p for p in module.parameters() if p.dim() == 4 and p.requires_grad]
    for parameter in filters:
        parameter.data = parameter.data.to(memory_format=torch.channels_last)
    x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    try:
        with _without_side_effects(module, x, training=False), torch.no_grad():
            module(x)
        with _without_side_effects(module, x, training=True):
            _step(module, x, classes)
    except HARDWARE_ERRORS:
        raise
    except RuntimeError:
        for parameter in filters:
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        return False
    return True


def logits_in(output: Any, count: int, classes: int | None) -> Tensor:
    """The (count, classes) logits in what a model returned for `count` inputs."""
    if isinstance(output, Tensor):
        return output[None] if count == 1 and output.dim() == 1 else output  # After a squeeze().
    parts = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    named = parts.get("logits", getattr(output, "logits", None))
    if isinstance(named, Tensor):
        return logits_in(named, count, classes)
    values = output if isinstance(output, tuple | list) else parts.values()
    found = [logits_in(part, count, classes) for part in values if isinstance(part, Tensor)]
    found = [part for part in found if part.dim() == 2 and len(part) == count]
    if len(found) > 1:
        found = [part for part in found if part.shape[1] == classes]
    if len(found) != 1:
        raise InputError(
            f"The model returns a {type(output).__name__} in which no one tensor is plainly the "
            "logits. Return them alone, or in a dict under the key 'logits'."
        )
    return found[0]


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.train(training)
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


@contextmanager
def _without_side_effects(module: nn.Module, x: Tensor, training: bool) -> Iterator[None]:
    """Restore the module's mode, its buffers and the random generators when the block ends."""
    slots = [slot_of(module, name) for name, _ in module.named_buffers(remove_duplicate=False)]
    kept = [(layer, key, getattr(layer, key), getattr(layer, key).clone()) for layer, key in slots]
    with (
        in_mode(module, training),
        global_generators(*[x.device] if x.is_cuda else []),
        torch.enable_grad(),
    ):
        try:
            yield
        finally:
            for layer, key, buffer, value in kept:
                if buffer.requires_grad or not buffer.equal(value):  # A constant may be a view.
                    buffer.detach_().resize_as_(value).copy_(value)
                setattr(layer, key, buffer)


def slot_of(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    """Return the layer that owns a buffer, and the buffer's name in that layer.

    Callers keep these and not the tensor, because a forward pass may replace the tensor.
    """
    *path, key = name.split(".")
    for step in path:
        module = getattr(module, step)
    return module, key


def _step(module: nn.Module, x: Tensor, classes: int | None) -> Tensor:
    logits = logits_in(module(x), len(x), classes)
    trainable = [p for p in module.parameters() if p.requires_grad]
    if not logits.requires_grad:
        raise InputError("No trainable parameter has a part in the model's output. Unfreeze one.")
    torch.autograd.grad(logits.square().sum(), trainable, allow_unused=True)
    return logits.detach()


def _train(module: nn.Module, x: Tensor, classes: int | None) -> Layout:
    before = {name: (b, b._version, b.clone()) for name, b in module.named_buffers()}
    with _without_side_effects(module, x, training=True):
        logits = _step(module, x, classes)
        after = dict(module.named_buffers())
        for name, buffer in after.items():
            if name not in before or before[name][2].shape != buffer.shape:
                raise InputError(
                    f"The buffer '{name}' changes its shape in training, so clients' copies "
                    "cannot be averaged. Register it with its final shape."
                )
        written = frozenset(
            name
            for name, (buffer, version, value) in before.items()
            if after[name] is not buffer or buffer._version != version or not buffer.equal(value)
        )
        layout = declared(module, written)
        rises = {name: int(after[name] - before[name][2]) for name in layout.counters}
    with _without_side_effects(module, x, training=True):
        again = logits_in(module(x), len(x), classes)
    repeats = torch.allclose(logits, again, rtol=1e-3, atol=1e-5, equal_nan=True)
    return replace(layout, counters=rises, repeats=repeats)


def _trace(
    module: nn.Module, x: Tensor, classes: int | None
) -> tuple[str | None, int, tuple[str, ...]]:
    """Return the head's name, the number of activations for one input, and any remarks."""
    calls: list[tuple[str, Node | None]] = []
    sizes: list[int] = []

    def note(name: str, layer: nn.Module, output: Any) -> None:
        if isinstance(output, Tensor):
            calls.append((name, output.grad_fn))
            sizes.append(output.numel() if isinstance(layer, nn.Conv2d | nn.Linear) else 0)

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if _has_matrix(layer) and (name or not _holds_layers(layer)):
                hooks.enter_context(
                    layer.register_forward_hook(lambda m, _, out, name=name: note(name, m, out))
                )
        logits = logits_in(module(x), len(x), classes)
    # The head is the innermost layer whose output reaches the logits through no other product.
    final = _after_last_products(logits.grad_fn)
    heads = [name for name, node in calls if node in final]
    heads = [name for name in heads if not any(other.startswith(f"{name}.") for other in heads)]
    return heads[-1] if heads else None, max(1, sum(sizes) // len(x)), _remarks_on_output(logits)


def _has_matrix(layer: nn.Module) -> bool:
    if isinstance(layer, torch.jit.ScriptModule | nn.utils.parametrize.ParametrizationList):
        # A scripted module takes no hook, and a parametrization puts out a weight.
        return False
    own = layer.parameters(recurse=False)
    return hasattr(layer, "parametrizations") or any(p.dim() > 1 for p in own)


def _holds_layers(layer: nn.Module) -> bool:
    return any(name != "parametrizations" for name, _ in layer.named_children())


def _after_last_products(end: Node | None) -> set[Node]:
    found: set[Node] = set()
    waiting = [end]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            if not node.name().startswith(_PRODUCTS):
                waiting += [earlier for earlier, _ in node.next_functions]
    return found


def _remarks_on_output(logits: Tensor) -> tuple[str, ...]:
    node = logits.grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    last = next((word for word in _ACTIVATIONS if node and node.name().startswith(word)), None)
    if (logits >= 0).all() and ((logits.sum(-1) - 1).abs() < 1e-4).all():
        last = "Softmax"
    if last is None:
        return ()
    return (
        f"The model ends in a {last}, but the loss takes raw logits, so it learns poorly. "
        "Remove that last step.",
    )
