"""Load a model of transformers without its head. No code in the model's folder is ever run."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fl.errors import InputError
from fl.models.pretrained.classifier import RemovedLayer

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def for_images(folder: Path) -> Any:
    """Return the architecture's classification class, or its base model if it has none."""
    import transformers as t

    config = _config(folder)
    if config.model_type == "vit_mae":
        # Its own class hides most of each image. Its manual says to classify with this one.
        return _load(t.ViTForImageClassification, folder, "pixel_values")
    classifies = type(config) in t.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    kind = t.AutoModelForImageClassification if classifies else t.AutoModel
    return _load(kind, folder, "pixel_values")


def for_text(folder: Path, pooling: str | None) -> tuple[Any, str | None]:
    """Return the model and how to pool its last layer, which is None if it does that itself.

    `pooling` is the one that the folder of a sentence encoder names.
    """
    import transformers as t

    config = _config(folder)
    kind = type(config)
    # T5's encoder says that it is no encoder-decoder once it has been saved alone.
    has_decoder = config.is_encoder_decoder or kind in t.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    if kind in t.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING and not (pooling or has_decoder):
        return _load(t.AutoModelForSequenceClassification, folder, "input_ids"), None
    auto = t.AutoModelForTextEncoding if kind in t.MODEL_FOR_TEXT_ENCODING_MAPPING else t.AutoModel
    body = _load(auto, folder, "input_ids", unused=("pooler", "decoder"))
    return body.get_encoder() if body.config.is_encoder_decoder else body, pooling or "mean"


def _config(folder: Path) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    given = json.loads((folder / "config.json").read_bytes())
    if "pretrained_cfg" in given:
        raise InputError("It is a model of timm's. Write timm: in place of hf:.")
    if given.get("model_type") not in CONFIG_MAPPING:
        raise InputError(
            "transformers does not know its architecture, and code that comes with a model is "
            "never run. Choose another model, or update transformers."
        )
    return AutoConfig.from_pretrained(folder, **LOCAL)


def _load(kind: Any, folder: Path, input_name: str, unused: tuple[str, ...] = ()) -> Any:
    """Load the weights, and remove the head and the children that are named in `unused`."""
    # Eager attention repeats exactly on a GPU. Kernels would be code downloaded from the hub.
    plain: dict[str, Any] = {"attn_implementation": "eager", "use_kernels": False}
    body, report = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **plain, **LOCAL
    )
    if body.main_input_name != input_name:
        data = "text" if input_name == "input_ids" else "images"
        raise InputError(f"It does not take {data}, which this data is. Choose a model of {data}.")
    body.config.use_cache = False
    for name in dict(body.named_children()).keys() & unused:
        setattr(body, name, None)
    missing = report["missing_keys"] & body.state_dict().keys()
    if "Classification" in type(body).__name__:
        missing = _remove_head(body, missing)
    if missing:
        raise InputError(
            f"Its files lack {len(missing)} of its tensors, such as '{min(missing)}', which would "
            "be left random. Check that config.json belongs to these weights."
        )
    return body


def _remove_head(body: Any, missing: set[str]) -> set[str]:
    """Remove the head's linear layers that give logits or were not pretrained.

    The head is the pooler and whatever the classification class adds to its base model, which is
    its largest child. Return the `missing` tensors that lie outside it.
    """
    base, _ = max(body.named_children(), key=lambda child: len([*child[1].modules()]))

    def in_head(name: str) -> bool:
        return not name.startswith(f"{base}.") or ".pooler." in name

    for name, layer in list(body.named_modules()):
        if isinstance(layer, nn.Linear) and in_head(name):
            gives_logits = layer.out_features == body.config.num_labels
            if gives_logits or f"{name}.weight" in missing:
                body.set_submodule(name, RemovedLayer())
    return {key for key in missing if not in_head(key)}
