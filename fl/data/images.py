"""Reading a folder of images by class."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import numpy as np

from fl.data.arrays import Arrays
from fl.data.errors import Problems, check_size
from fl.data.folders import IMAGE_SUFFIXES, UNREADABLE, split_folders, subfolders, visible_files
from fl.errors import InputError

Picture = tuple[Path | IO[bytes], str]
"""An image's file, and what a message calls it."""

MAX_PIXELS = 50_000_000
"""In one image, before it is resized."""

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SHALLOW_BITS = 12
"""16-bit files whose values need no more bits than this would be almost black."""


def read_images(folder: Path, size: int, remarks: list[str]) -> Arrays:
    """Read `<class>/...`, or `train/<class>/...` and `test/<class>/...`, into arrays."""
    problems = Problems()
    roots = split_folders(folder, remarks)
    listed = {split: _labelled(root, problems) for split, root in roots.items()}
    files = [file for labels in listed.values() for file in labels]
    pictures = [(file, str(file.relative_to(folder))) for file in files]
    counts = [len(labels) for labels in listed.values()]
    parts = decoded(lambda: pictures, counts, size, remarks, problems)
    arrays: Arrays = {}
    for (split, labels), part in zip(listed.items(), parts, strict=True):
        arrays |= {f"{split}_x": part, f"{split}_y": np.array(list(labels.values()))}
    return arrays


def decoded(
    pictures: Callable[[], Iterable[Picture]],
    counts: list[int],
    size: int,
    remarks: list[str],
    problems: Problems | None = None,
) -> list[np.ndarray]:
    """Decode and resize the pictures, and return one uint8 array for each split.

    `counts` gives the number of pictures in each split, with the training set first.
    """
    problems, total = problems or Problems(), sum(counts)
    check_size(total * size * size * 3, f"Reading {total} images", "Lower image_size.")
    x = np.empty((total, size, size, 3), np.uint8)
    peaks: dict[int, int] = {}
    for row, (file, shown) in enumerate(pictures()):
        with problems.collect():
            x[row], peak = _pixels(file, size, shown)
            if peak is not None:
                peaks[row] = peak
    problems.raise_if_any()

    peak = max((peak for row, peak in peaks.items() if row < counts[0]), default=0)
    if 0 < peak < 2**_SHALLOW_BITS:
        bits = max(8, peak.bit_length())
        for row, (file, shown) in enumerate(pictures()):
            if row in peaks:
                x[row], _ = _pixels(file, size, shown, bits)
        remarks.append(
            f"The 16-bit training images have no value above {peak}, so they are read as "
            f"{bits}-bit images, in which {2**bits - 1} is white."
        )
    if (x == x[..., :1]).all():
        x = x[..., :1]
    return [np.ascontiguousarray(part) for part in np.split(x, np.cumsum(counts)[:-1])]


def _labelled(root: Path, problems: Problems) -> dict[Path, str]:
    """Map each image file to its class. A folder with no subfolders is one class."""
    labels: dict[Path, str] = {}
    for folder in subfolders(root) or [root]:
        files = visible_files(folder)
        if not files:
            kinds = ", ".join(sorted(IMAGE_SUFFIXES))
            problems.add(
                f"The folder '{folder.name}' holds no images ({kinds}). Fill or remove it."
            )
        labels |= dict.fromkeys(files, folder.name or ".")
    return labels


def _pixels(
    file: Path | IO[bytes], size: int, shown: str, bits: int = 16
) -> tuple[np.ndarray, int | None]:
    """Return an image as upright RGB on white and, for a 16-bit image, its largest value.

    `bits` says how many of the 16 bits are in use.
    """
    from PIL import Image, ImageOps

    if isinstance(file, Path) and file.suffix.lower() in UNREADABLE:
        raise InputError(f"{shown} has a format that is not read. Save it as PNG or JPEG.")
    peak = None
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I") and (peak := int(np.asarray(image).max())) < 2**16:
            levels = np.asarray(image) / ((2**bits - 1) / 255)
            image = Image.fromarray(np.rint(levels.clip(0, 255)).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise InputError(f"{shown} has 32 bits a pixel. Save it with 8 or 16.")
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{shown} has more than {MAX_PIXELS:,} pixels. Shrink it.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{shown} cannot be read as an image: {error}. Replace or remove it."
        ) from None
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)), peak
