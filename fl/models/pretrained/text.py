"""Pretrained text models: from text to tokens, and from tokens to features."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl.errors import InputError
from fl.models.pretrained import bodies, files
from fl.models.pretrained.classifier import Encoder

NO_TOKEN = -1
"""Fills a row after the end of its text."""

_POOLINGS = ("mean", "cls", "lasttoken")
_TEXTS_AT_ONCE = 4096
_PASS_TOKENS = {"cpu": 2**11, "cuda": 2**17}
"""The most tokens in a pass that takes no gradient."""
_WORTH_A_PASS = {"cpu": 64, "cuda": 2**14}
"""Shorter texts get a pass of their own if that saves at least this many tokens of padding."""


def from_transformers(folder: Path, max_tokens: int) -> "TextEncoder":
    from transformers import AutoTokenizer

    body, pooling = bodies.for_text(folder, files.sentence_pooling(folder))
    if pooling and pooling not in _POOLINGS:
        raise InputError(
            f"It pools its tokens by '{pooling}', which we cannot. Choose a model that pools by "
            f"one of: {', '.join(_POOLINGS)}."
        )
    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="right", **bodies.LOCAL)
    # Without its files, transformers makes up a tokenizer that knows no word.
    names = [*tokenizer.vocab_files_names.values()]
    if names and not any((folder / name).exists() for name in ("tokenizer.json", *names)):
        raise InputError(f"{folder} has no tokenizer. Save it there with save_pretrained.")
    return TextEncoder(body, tokenizer, pooling, max_tokens)


class TextEncoder(Encoder):
    def __init__(self, body: Any, tokenizer: Any, pooling: str | None, max_tokens: int) -> None:
        """`pooling` is one of `_POOLINGS`, or None if the body pools its tokens itself."""
        super().__init__(body, (max_tokens,))
        self.tokenizer, self._pooling = tokenizer, pooling
        config = body.config.get_text_config()
        self.vocabulary: int = min(len(tokenizer), getattr(config, "vocab_size", len(tokenizer)))
        """The number of tokens that both the tokenizer and the model know."""
        pads = getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id
        self._padding: Any = next((i for i in pads if i in range(self.vocabulary)), 0)
        config.pad_token_id = self._padding  # A decoder finds a text's last token by this.
        self.ignores_padding = True
        """Whether padding leaves a text's features as they are. It does not in XLNet or FNet."""
        if not self.failure(self._any_text(min(8, max_tokens))):
            self._check_length(getattr(config, "max_position_embeddings", None))
            self.ignores_padding = self._padding_is_harmless()

    def _any_text(self, length: int) -> Tensor:
        ids = torch.randint(self.vocabulary, (1, length), generator=torch.Generator())
        return ids.where(ids != self._padding, (ids + 1) % self.vocabulary)

    def _check_length(self, positions: int | None) -> None:
        (asked,), least = self.shape, self.tokenizer.num_special_tokens_to_add() + 1
        declared = (self.tokenizer.model_max_length, positions)
        most = min([asked, *(limit for limit in declared if limit and limit > 0)])
        if self.failure(self._any_text(most)):  # RoBERTa reserves two of its positions.
            most = bisect_left(range(most), True, 1, key=self._fails_at) - 1
        if not least <= asked <= most:
            bound = f"at most {most}" if asked > most else f"at least {least}"
            raise InputError(f"It takes {bound} tokens. Change max_tokens, which is {asked}.")

    def _fails_at(self, length: int) -> bool:
        return bool(self.failure(self._any_text(length)))

    @torch.no_grad()
    def _padding_is_harmless(self) -> bool:
        x = self._any_text(min(16, *self.shape)).repeat(2, 1)
        for length in filterfalse(self._fails_at, (x.shape[1] - 1, x.shape[1] // 2, 2)):
            x[1, length:] = NO_TOKEN
            padded, alone = self.in_one_pass(x)[1], self.in_one_pass(x[1:])[0]
            if (padded - alone).norm() > 1e-4 * alone.norm():
                return False
        return True

    def tokens(self, texts: np.ndarray) -> np.ndarray:
        """Return the tokens as int32 (N, max_tokens). A longer text loses its end."""
        rows = np.full((len(texts), *self.shape), NO_TOKEN, np.int32)
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            part = texts[first : first + _TEXTS_AT_ONCE].tolist()
            found = self.tokenizer(part, truncation=True, max_length=self.shape[0])["input_ids"]
            for row, ids in zip(rows[first:], found, strict=False):
                row[: len(ids)] = ids
        if (highest := int(rows.max(initial=0))) >= self.vocabulary:
            raise InputError(
                f"The tokenizer gives the token '{self.tokenizer.convert_ids_to_tokens(highest)}', "
                "for which the model has no embedding. Call the model's resize_token_embeddings, "
                "and save it again."
            )
        return rows

    def sample(self, count: int) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        ids = torch.randint(self.vocabulary, (count, *self.shape), generator=generator)
        return ids.to(next(self.parameters()).device)

    def in_one_pass(self, x: Tensor) -> Tensor:
        lengths = _lengths(x)
        ids = x[:, : int(lengths.max())].long()
        mask = ids != NO_TOKEN
        inputs = {"input_ids": ids.where(mask, self._padding), "attention_mask": mask.long()}
        if self._pooling is None:
            return self.pooled(**inputs)
        hidden = self.body(**inputs).last_hidden_state
        if self._pooling == "mean":
            return (hidden * mask[..., None]).sum(1) / lengths[:, None]
        return hidden[:, 0] if self._pooling == "cls" else hidden[range(len(x)), lengths - 1]

    def forward(self, x: Tensor) -> Tensor:
        lengths, order = _lengths(x).sort(descending=True, stable=True)
        most = None if torch.is_grad_enabled() else _PASS_TOKENS[x.device.type]
        worth = _WORTH_A_PASS[x.device.type] if self.ignores_padding else 1
        sizes = list(_passes(lengths.cpu().numpy(), worth, most))
        features = [self.in_one_pass(part) for part in x[order].split(sizes)]
        return torch.cat(features)[order.argsort()]


def _lengths(x: Tensor) -> Tensor:
    if x.is_floating_point():
        raise InputError("A model of text takes tokens, which are whole numbers, and no floats.")
    return (x != NO_TOKEN).sum(1).clamp(min=1)


def _passes(lengths: np.ndarray, worth: int, most: int | None) -> Iterator[int]:
    """How many of the texts, sorted from the longest, go into each pass."""
    saved = (lengths[0] - lengths) * np.arange(len(lengths), 0, -1)
    cut = int(saved.argmax())
    if saved[cut] < worth:
        cut = len(lengths) // 2 if most and len(lengths) * lengths[0] > most else 0
    if cut:
        yield from _passes(lengths[:cut], worth, most)
        yield from _passes(lengths[cut:], worth, most)
    else:
        yield len(lengths)
