"""Data on the host, as NumPy arrays."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["images", "features", "text"]

TEXT = np.dtypes.StringDType()


class Examples(NamedTuple):
    x: np.ndarray
    """uint8 images (N, H, W, C), float32 features (N, F) or (N, A, B), or `TEXT` (N,)."""
    y: np.ndarray
    """int64 classes, from 0."""

    def take(self, index: np.ndarray) -> "Examples":
        return Examples(self.x[index], self.y[index])


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Examples
    test: Examples
    labels: tuple[str, ...]
    """The name of each class."""
    digest: str
    """A hash of the content, whatever file held it."""
    owners: np.ndarray | None = None
    """The client of each training example, from 0, where the data names them."""
    remarks: tuple[str, ...] = ()
    """What a user should know about this data before trusting a number from it."""
    objections: dict[str, str] = field(default_factory=dict)
    """By column of a table, why no cell runs until the user ignores or accepts it."""

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def kind(self) -> Kind:
        """Images are held as uint8 and features as float32, whatever their file had."""
        if self.train.x.dtype == TEXT:
            return "text"
        return "images" if self.train.x.dtype == np.uint8 else "features"

    @property
    def shape(self) -> tuple[int, ...]:
        """One input as a model takes it: (C, H, W) for images, and features as they are.

        Text has the shape (), until a model's tokenizer gives it one.
        """
        shape = self.train.x.shape[1:]
        return (shape[2], shape[0], shape[1]) if self.kind == "images" else shape
