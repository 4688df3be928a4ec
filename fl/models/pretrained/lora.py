"""Add LoRA's factors to an encoder, with peft."""

from collections.abc import Iterable
from contextlib import ExitStack

import torch
from torch import nn

from fl.errors import InputError, unknown
from fl.models.pretrained.classifier import Encoder
from fl.settings.schema import Settings

_QUERY_AND_VALUE = (
    *("query", "value", "q_proj", "v_proj", "q_lin", "v_lin", "q", "v", "kv", "Wq", "Wv"),
    *("projection_query", "projection_value"),
    *("qkv", "qkv_proj", "Wqkv", "c_attn", "query_key_value"),
)
"""The usual names of these projections, for the architectures that peft has no targets for."""


def add_lora(encoder: Encoder, s: Settings) -> None:
    """The encoder's own weights must be frozen already."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    layers: dict[str, nn.Module] = {
        name: layer
        for name, layer in encoder.body.named_modules()
        if isinstance(layer, nn.Linear | Conv1D | nn.Conv2d) and getattr(layer, "groups", 1) == 1
    }
    usable = _usable(encoder, layers)
    for ending in s.lora_targets:
        if not _ending_in([ending], layers):
            raise unknown("layer in lora_targets", ending, _endings(usable))
    targets = _ending_in(s.lora_targets, layers) or _default_targets(encoder.body, layers)
    cure = "Use finetune=head or finetune=all"
    cure += f", or set lora_targets to some of: {', '.join(_endings(usable))}." if usable else "."
    if not targets:
        raise InputError(f"peft has no default LoRA targets for its architecture. {cure}")
    if unusable := [name for name in targets if name not in usable]:
        problem = (
            f"LoRA cannot adapt {len(unusable)} of the model's layers, such as '{unusable[0]}'. "
            "They are no plain convolutions, or the model never calls them."
        )
        if s.lora_targets or unusable == targets:
            raise InputError(f"{problem} {cure}")
        encoder.remarks += (f"{problem} They stay frozen.",)
        targets = [name for name in targets if name in usable]
    config = LoraConfig(
        r=s.lora_rank,
        lora_alpha=s.lora_alpha,  # type: ignore[arg-type]  # peft only divides it by r.
        target_modules=targets,
        fan_in_fan_out=all(isinstance(layers[name], Conv1D) for name in targets),
    )
    inject_adapter_in_model(config, encoder.body)
    for name in targets:  # MobileNet pads its input by these, which peft's wrapper would hide.
        for key in vars(layers[name]).keys() & {"kernel_size", "stride", "dilation"}:
            setattr(encoder.body.get_submodule(name), key, getattr(layers[name], key))
    if failure := encoder.eval().failure():
        raise InputError(f"It does not run with LoRA ({failure}). Name others in lora_targets.")
    for name, parameter in encoder.named_parameters():
        if s.lora_frozen_a and ".lora_A." in name:
            parameter.requires_grad_(False)


def _default_targets(body: nn.Module, layers: Iterable[str]) -> list[str]:
    """Return peft's targets, or else query and value, or every layer if there is no attention."""
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as known

    endings = known.get(getattr(getattr(body, "config", None), "model_type", ""), [])
    targets = _ending_in(endings, layers) or _ending_in(_QUERY_AND_VALUE, layers)
    if not targets and not any("Attention" in type(part).__name__ for part in body.modules()):
        targets = list(layers)
    return targets


def _ending_in(endings: Iterable[str], layers: Iterable[str]) -> list[str]:
    return [name for name in layers if f".{name}".endswith(tuple(f".{e}" for e in endings))]


def _endings(layers: Iterable[str]) -> list[str]:
    return sorted({name.split(".")[-1] for name in layers})


@torch.no_grad()
def _usable(encoder: Encoder, layers: dict[str, nn.Module]) -> set[str]:
    """Run the model, and return the names of the layers on which LoRA would work.

    Some models read a layer's weight without calling the layer, which would bypass the factors.
    peft builds a convolution's factors from the layer's own class, which goes wrong if that class
    pads its input or standardises its weights, as in timm's `tf_` models and BiT.
    """
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for layer in layers.values():
            if type(layer) is nn.Conv2d or not isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: called.add(m)))
        encoder.eval()(encoder.sample(1))
    return {name for name, layer in layers.items() if layer in called}
