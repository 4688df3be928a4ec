"""Building a pretrained classifier from a folder. No code in that folder is ever run."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from fl.errors import InputError
from fl.models.pretrained import files
from fl.models.pretrained.classifier import Classifier, Encoder
from fl.models.pretrained.images import ImageEncoder, Pretraining
from fl.models.pretrained.lora import add_lora
from fl.models.pretrained.text import TextEncoder
from fl.settings import hub
from fl.settings.schema import Settings

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_FIXED_SIDE = ("vit", "deit", "beit")
"""Architectures whose position embeddings suit one size of image."""


def load(s: Settings, shape: tuple[int, ...], classes: int) -> Classifier:
    """The head and LoRA's factors are drawn from torch's generator."""
    hub.require_extra(s.model)
    folder = files.present(s.model, s.data_dir)
    files.digest(folder)  # It says what a folder lacks.
    try:
        with torch.random.fork_rng(devices=[]), _quietly():  # Loading may draw numbers too.
            encoder = _encoder(s, folder, shape)
        encoder.requires_grad_(s.finetune == "all")
        if s.finetune == "lora":
            add_lora(encoder, s)
    except InputError as error:
        raise InputError(f"The model '{s.model}': {error}") from None
    return Classifier(encoder, classes)


def _encoder(s: Settings, folder: Path, shape: tuple[int, ...]) -> Encoder:
    if hub.parts(s.model)[0] == "timm:":
        return ImageEncoder(*_from_timm(folder), shape, s.input_size)
    body = _from_transformers(folder, text=s.text_column is not None)
    if s.text_column is None:
        return ImageEncoder(body, _pretraining(folder, body.config), shape, s.input_size)
    return TextEncoder(body, _tokenizer(folder, body.config, s.max_tokens), s.max_tokens)


def _from_timm(folder: Path) -> tuple[torch.nn.Module, Pretraining]:
    import timm

    body: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    known = body.pretrained_cfg
    fixed = known.get("fixed_input_size", False)
    return body, Pretraining(known["mean"], known["std"], known["input_size"][-1], fixed)


def _from_transformers(folder: Path, text: bool) -> Any:
    from transformers import CONFIG_MAPPING, AutoModel

    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") not in CONFIG_MAPPING:
        raise InputError(
            "It is a model of timm's. Write timm: in place of hf:."
            if "pretrained_cfg" in config
            else "transformers does not know its architecture, and code that comes with a model "
            "is never run. Choose another model, or update transformers."
        )
    # Eager attention repeats exactly on a GPU. Kernels would be code downloaded from the hub.
    plain: dict[str, Any] = {"attn_implementation": "eager", "use_kernels": False}
    body, report = AutoModel.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **plain, **_LOCAL
    )
    if body.main_input_name != ("input_ids" if text else "pixel_values"):
        raise InputError(f"It does not take {'text' if text else 'images'}, which this data is.")
    lacking = {key for key in report["missing_keys"] if not key.startswith("pooler.")}
    if lacking:
        raise InputError(
            f"Its files lack {len(lacking)} of its tensors, such as '{min(lacking)}', which would "
            "be left random. Check that config.json belongs to these weights."
        )
    if getattr(body, "pooler", None) is not None and (text or report["missing_keys"]):
        body.pooler = None
    body.config.use_cache = False
    return body.get_encoder() if body.config.is_encoder_decoder else body


def _tokenizer(folder: Path, config: Any, max_tokens: int) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="right", **_LOCAL)
    if not any((folder / name).exists() for name in _vocabulary_files(tokenizer)):
        raise InputError(f"{folder} has no tokenizer. Save it there with save_pretrained.")
    least = tokenizer.num_special_tokens_to_add() + 1
    most = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", max_tokens))
    if not least <= max_tokens <= most:
        bound = f"at most {most}" if max_tokens > most else f"at least {least}"
        raise InputError(f"It takes {bound} tokens. Change max_tokens, which is {max_tokens}.")
    return tokenizer


def _vocabulary_files(tokenizer: Any) -> list[str]:
    """With none of these, transformers makes up a tokenizer that knows no word."""
    return ["tokenizer.json", *tokenizer.vocab_files_names.values()]


def _pretraining(folder: Path, config: Any) -> Pretraining:
    if not (folder / "preprocessor_config.json").exists():
        raise InputError(f"{folder} has no image processor. Save it there with save_pretrained.")
    given = json.loads((folder / "preprocessor_config.json").read_bytes())
    mean, deviation = [0.0] * config.num_channels, [1.0] * config.num_channels
    if given.get("do_normalize", True):
        mean, deviation = given["image_mean"], given["image_std"]
    size = given.get("crop_size") or given.get("size")
    side = min(filter(None, size.values())) if isinstance(size, dict) else size
    return Pretraining(mean, deviation, side, config.model_type in _FIXED_SIDE)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the progress bar, and the report on the old head that is left out."""
    from transformers.utils import logging

    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield
