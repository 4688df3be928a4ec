"""Build a model by its name and check that it can train, or say why it cannot."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from fl.errors import InputError
from fl.models.catalog import check_shape
from fl.models.network import Network, sample_inputs
from fl.models.pretrained.classifier import Classifier
from fl.models.pretrained.loading import load
from fl.models.probe import HARDWARE_ERRORS, Layout, logits_in, probe, try_channels_last
from fl.settings import hub, registry
from fl.settings.plugins import described
from fl.settings.schema import Settings
from fl.settings.tracebacks import with_users_line
from fl.streams import global_generators, stream, torch_seed


def build_network(
    name: str,
    shape: tuple[int, ...],
    classes: int,
    seed: int,
    device: torch.device | str = "cpu",
    batch_size: int = 2,
) -> Network:
    """Build a registered model.

    It is initialised on the CPU, so that every device starts from the same weights.
    """
    entry = registry.lookup("model", name)
    check_shape(entry.name, shape)
    return _network(entry, shape, classes, seed, device, batch_size)


def build_for(
    s: Settings, shape: tuple[int, ...], classes: int, device: torch.device | str = "cpu"
) -> Network:
    """Build a cell's model, which may be pretrained. `shape` is the shape of one input."""
    if not hub.is_prefixed(s.model):
        return build_network(s.model, shape, classes, s.seed, device, s.batch_size)
    check_shape(s.model, shape)
    entry = replace(registry.lookup("model", s.model), value=partial(load, s))
    return _network(entry, shape or (s.max_tokens,), classes, s.seed, device, s.batch_size)


def _network(
    entry: registry.Entry,
    shape: tuple[int, ...],
    classes: int,
    seed: int,
    device: torch.device | str,
    batch_size: int,
) -> Network:
    who = f"The model '{entry.name}'" + (f" of plugin {entry.plugin}" if entry.plugin else "")

    def build(initial_seed: int) -> nn.Module:
        with global_generators(seed=initial_seed):
            module = entry.value(shape, classes)
            _check(module, shape, classes, who)  # A lazy layer draws its weights here.
        return module.train()

    try:
        module = build(torch_seed(stream(seed, "model"))).to(device)
        layout = _probed(module, shape, classes, batch_size, who)
    except (InputError, *HARDWARE_ERRORS):
        raise
    except Exception as error:
        raise InputError(f"{who} cannot train: {described(error, entry.plugin or '')}") from error
    return Network(module, None, shape, build, layout, classes)


def _check(module: object, shape: tuple[int, ...], classes: int, who: str) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"{who} is a {type(module).__name__}, not an nn.Module.")
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and parameter.dtype != torch.float32:
            raise InputError(
                f"{who} has the {parameter.dtype} parameter '{name}'. Updates are float32: return "
                "model.float(), and choose the arithmetic with the setting `precision`."
            )
    module.eval()
    try:
        with torch.no_grad():
            pretrained = isinstance(module, Classifier)
            output = module(sample_inputs(module, shape) if pretrained else torch.zeros(2, *shape))
    except (RuntimeError, AssertionError) as error:
        why = with_users_line(error)
        raise InputError(f"{who} cannot take inputs of shape {shape}: {why}") from None
    if (found := tuple(logits_in(output, 2, classes).shape)) != (2, classes):
        raise InputError(
            f"{who} must return (batch, {classes}) logits; for 2 inputs it gave {found}."
        )
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"{who} never runs the lazy layer of '{name}'. Give its size.")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{who} has no trainable parameter. Unfreeze a layer.")


def _probed(
    module: nn.Module, shape: tuple[int, ...], classes: int, batch_size: int, who: str
) -> Layout:
    x = sample_inputs(module, shape)
    layout = probe(module, x, classes)
    if not layout.repeats:
        raise InputError(
            f"{who} keeps state outside its buffers, or has a random generator of its own, so "
            "clients would affect each other. Use register_buffer and torch.rand."
        )
    if batch_size == 1:
        try:
            probe(module, x[:1], classes)
        except ValueError as error:
            raise InputError(
                f"{who} cannot train on one example at a time ({error}). Raise batch_size to 2, "
                "or use GroupNorm in place of BatchNorm."
            ) from None
    if isinstance(module, Classifier):
        layout = replace(layout, head="head", remarks=layout.remarks + module.encoder.remarks)
    return replace(layout, channels_last=len(shape) == 3 and try_channels_last(module, x, classes))
