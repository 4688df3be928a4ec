"""Build a pretrained classifier from a cell's settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from fl.errors import InputError
from fl.models.pretrained import files, images, text
from fl.models.pretrained.classifier import Classifier, Encoder
from fl.models.pretrained.lora import add_lora
from fl.settings import hub
from fl.settings.schema import Settings


def load(s: Settings, shape: tuple[int, ...], classes: int) -> Classifier:
    """The new head and LoRA's factors are drawn from torch's global generator."""
    hub.require_extra(s.model)
    folder = files.present(s.model, s.data_dir)
    try:
        with torch.random.fork_rng(devices=[]), _quietly():  # Loading may draw numbers too.
            encoder = _encoder(s, folder, shape)
            if failure := encoder.failure():
                raise InputError(
                    f"We cannot classify with a {type(encoder.body).__name__} ({failure}). Choose "
                    "a model that takes only a text or an image, and has a classification class."
                )
        encoder.requires_grad_(s.finetune == "all")
        if s.finetune == "lora":
            add_lora(encoder, s)
    except InputError as error:
        raise InputError(f"The model '{s.model}': {error}") from None
    return Classifier(encoder, classes)


def _encoder(s: Settings, folder: Path, shape: tuple[int, ...]) -> Encoder:
    if s.text_column is not None:
        return text.from_transformers(folder, s.max_tokens)
    read = images.from_timm if hub.parts(s.model)[0] == "timm:" else images.from_transformers
    return images.ImageEncoder(*read(folder), shape, s.input_size)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide transformers' progress bar, and its report on the head that we replace."""
    from transformers.utils import logging

    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            undo.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield
