"""The types that hold a data set in main memory, as NumPy arrays."""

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
    """A hash of the examples. It does not depend on the file's name or format."""
    owners: np.ndarray | None = None
    """The client of each training example, from 0, where the data names them."""
    remarks: tuple[str, ...] = ()
    """What a user should know about this data before trusting a number from it."""
    objections: dict[str, str] = field(default_factory=dict)
    """The columns that the user must ignore or accept before a cell runs, with the reasons."""

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def kind(self) -> Kind:
        """The kind follows from the type: images are always uint8, and features float32."""
        if self.train.x.dtype == TEXT:
            return "text"
        return "images" if self.train.x.dtype == np.uint8 else "features"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input for a model: (C, H, W) for images, and unchanged for features.

        Text has the shape (), because only a model's tokenizer gives it a length.
        """
        shape = self.train.x.shape[1:]
        return (shape[2], shape[0], shape[1]) if self.kind == "images" else shape
