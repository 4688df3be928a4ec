"""Check the arrays of an .npz, an image folder or a loader, and make a data set of them."""

from typing import Any

import numpy as np

from fl.data.errors import Problems, check_size, names
from fl.data.examples import Dataset
from fl.data.splitting import numbered, split_up
from fl.errors import InputError

Arrays = dict[str, Any]
KEYS = ("train_x", "train_y", "test_x", "test_y", "train_client")

_PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255))
_SLACK = 1e-3
_SMALLEST_IMAGE = 8


def assemble(name: str, arrays: Arrays, test_share: float, remarks: list[str]) -> Dataset:
    """Check the arrays, number the classes and clients, and hold out a test set if needed."""
    splits = ("train", "test") if {"test_x", "test_y"} & arrays.keys() else ("train",)
    arrays = _checked_arrays(arrays, splits)
    x = _on_one_scale([arrays[f"{split}_x"] for split in splits], remarks)
    owners = numbered(arrays["train_client"])[1] if "train_client" in arrays else None
    return split_up(name, x, [arrays[f"{split}_y"] for split in splits], owners, test_share)


def _checked_arrays(given: Arrays, splits: tuple[str, ...]) -> Arrays:
    problems = Problems()
    if strange := [str(key) for key in given if key not in KEYS]:
        problems.add(f"Unknown array {names(strange)}. The names are {', '.join(KEYS)}.")
    needed = [f"{split}_{part}" for split in splits for part in "xy"]
    for key in needed:
        if key not in given:
            problems.add(f"The array {key} is missing. Save it under that name.")
    arrays: Arrays = {}
    for key in (key for key in KEYS if key in given):
        split, part = key.split("_")
        with problems.collect():
            if part == "x":
                arrays[key] = _checked_inputs(given[key], key)
            else:
                # If the inputs were refused, there is no count to compare with.
                inputs: Any = arrays.get(f"{split}_x", given[key])
                arrays[key] = as_names(given[key], key, len(np.atleast_1d(inputs)))
    shapes = [arrays[key].shape[1:] for key in ("train_x", "test_x") if key in arrays]
    if len(set(shapes)) > 1:
        problems.add(
            f"train_x holds inputs of {shapes[0]}, test_x of {shapes[1]}. Give both one shape and "
            "one type."
        )
    problems.raise_if_any()
    return arrays


def as_names(values: Any, key: str, count: int) -> np.ndarray:
    """Return labels or clients as text. The numbers 3 and 3.0 get the same name."""
    given = np.asarray(values)
    if given.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{key} has shape {given.shape}, but there are {count} examples. Give one number or "
            "name for each."
        )
    given = given.reshape(count)
    cure = "Give each example a whole number or a name."
    if given.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(given) | (given != np.rint(given))):
            raise InputError(f"{key}[{row}] is {given[row]}. {cure}")
        given = given.astype(np.int64)
    if given.dtype.kind == "O":
        for row in np.flatnonzero([not isinstance(value, str | int) for value in given]):
            raise InputError(f"{key}[{row}] is {given[row]}. {cure}")
    text = np.char.decode(given, errors="replace") if given.dtype.kind == "S" else given
    text = text.astype(str)
    for row in np.flatnonzero(text == ""):
        raise InputError(f"{key}[{row}] is empty. {cure}")
    return text


def _checked_inputs(values: Any, key: str) -> np.ndarray:
    """Return images with a channel axis, in the type that they have, or features as float32."""
    x = np.asarray(values)
    if x.ndim not in (2, 3, 4) or x.size == 0:
        raise InputError(
            f"{key} has shape {x.shape}. Give images as (N, height, width, channels), and features "
            "as (N, F) or (N, A, B)."
        )
    if x.dtype.kind not in "biuf":
        raise InputError(f"{key} holds {x.dtype}, not numbers. A table with text belongs in a CSV.")
    if x.ndim == 3 and x.dtype == np.uint8:
        x = x[..., None]
    if x.ndim == 4 and x.shape[3] > 4:
        raise InputError(
            f"{key} has shape {x.shape}. Put the channels of images (at most 4) last: NHWC. Give "
            "features as (N, F) or (N, A, B)."
        )
    if x.ndim < 4:
        check_size(x.size * 8, key)
    if x.dtype.kind == "f":
        sound = (np.abs(x) <= np.finfo(np.float32).max).reshape(len(x), -1).all(1)
        if not sound.all():
            raise InputError(
                f"{key}[{sound.argmin()}] has a missing, infinite or enormous value. Fill in or "
                f"remove such examples ({np.count_nonzero(~sound):,} in all)."
            )
    if x.ndim == 4:
        return np.ascontiguousarray(x)
    return np.ascontiguousarray(x, np.float64).astype(np.float32)


def _on_one_scale(splits: list[np.ndarray], remarks: list[str]) -> list[np.ndarray]:
    """Convert the images of all splits to uint8 with one scale. Features do not change."""
    train = splits[0]
    square = train.ndim == 3 and train.shape[1] == train.shape[2] >= _SMALLEST_IMAGE
    if square and train.min() >= 0 and train.max() <= 255:
        remarks.append(
            f"The inputs of {train.shape[1:]} are read as features, since they are not uint8. If "
            "they are grey images, add a channel axis: x[..., None]."
        )
    scaled = [x for x in splits if x.ndim == 4 and x.dtype != np.uint8]
    if not scaled:
        return splits
    black, white = _pixel_range(scaled)
    rounding, pixels = 0.0, []
    for x in splits:
        if x.dtype == np.uint8:
            pixels.append(x)
            continue
        exact = (x.astype(np.float32) - black) * (255 / (white - black))
        pixels.append(np.rint(exact).clip(0, 255).astype(np.uint8))
        rounding = max(rounding, np.abs(exact - pixels[-1]).max())
    if black < 0 or rounding > 0.25:
        remarks.append(
            f"The inputs are read as images from {black} (black) to {white} (white), and rounded "
            "to 256 levels. If they are features, give them as (N, F) or (N, A, B)."
        )
    return pixels


def _pixel_range(images: list[np.ndarray]) -> tuple[int, int]:
    low, high = min(float(x.min()) for x in images), max(float(x.max()) for x in images)
    for black, white in _PIXEL_RANGES:
        if low >= black - _SLACK and high <= white + _SLACK:
            return black, white
    raise InputError(
        f"The images hold values from {low:g} to {high:g}. Save them as uint8, or from 0 to 1, and "
        "standardise with the setting normalize. Give features as (N, F) or (N, A, B)."
    )
