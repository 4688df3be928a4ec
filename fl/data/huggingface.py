"""Data sets of images or text in the formats of Hugging Face's `datasets` library."""

import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fl.data.arrays import as_names
from fl.data.errors import names, quoted
from fl.data.examples import TEXT, Dataset
from fl.data.folders import splits_among
from fl.data.images import Picture, decoded
from fl.data.splitting import numbered, split_up
from fl.errors import InputError, unknown
from fl.settings import hub
from fl.settings.schema import Settings


def download(name: str, target: Path) -> None:
    """Download `hf:OWNER/NAME` or `hf:OWNER/NAME/CONFIGURATION` from the hub to `target`."""
    with hub.downloading(name, target) as folder:
        import datasets

        print(f"Downloading {name} to {target}", file=sys.stderr)
        words = hub.repository(name).split("/")
        loaded = datasets.load_dataset("/".join(words[:2]), *words[2:], revision=hub.revision(name))
        loaded.save_to_disk(str(folder))


def read(name: str, folder: Path, settings: Settings, remarks: list[str]) -> Dataset:
    hub.require_extra(name)
    with TemporaryDirectory() as scratch:  # The library's own cache could serve an older version.
        splits = _chosen(_opened(folder, scratch), settings, remarks)
        return _as_dataset(name, splits, settings, remarks)


def _opened(folder: Path, scratch: str) -> dict[str, Any]:
    import datasets

    try:
        if (folder / "dataset_dict.json").exists():
            return dict(datasets.load_from_disk(str(folder)))
        if (folder / "state.json").exists():
            return {"train": datasets.load_from_disk(str(folder))}
        return dict(datasets.load_dataset(str(folder.absolute()), cache_dir=scratch))
    except Exception as error:  # Each of its formats has errors of its own.
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise InputError(f"The datasets library cannot read it ({cause}).") from None


def _chosen(splits: dict[str, Any], s: Settings, remarks: list[str]) -> list[Any]:
    """Return the training split and, if there is one, the first test split that has labels."""
    train, tests = splits_among(list(splits))
    columns = splits[train].column_names
    for setting in ("label_column", "client_column", "text_column", "ignore_columns"):
        given = getattr(s, setting)
        for column in given if isinstance(given, tuple) else [given]:
            if column is not None and column not in columns:
                raise InputError(f"{unknown('column', column, columns)} Correct {setting}.")
    if s.label_column in (s.client_column, s.text_column):
        raise InputError("label_column names the column of the text or of the client. Change it.")
    for test in tests:
        has_column = s.label_column in splits[test].column_names
        if has_column and any(y not in (None, -1) for y in _column(splits[test], s.label_column)):
            return [splits[train], splits[test]]
        remarks.append(f"The split {quoted(test)} has no labels, so it is not the test set.")
    return [splits[train]]


def _column(split: Any, name: str) -> list[Any]:
    return split.with_format("arrow")[name].to_pylist()


def _labelled(split: Any, s: Settings) -> np.ndarray:
    """Return a mask of the rows that have a label. A ClassLabel of −1 means no label."""
    absent = (None, -1) if hasattr(split.features[s.label_column], "names") else (None,)
    return np.array([label not in absent for label in _column(split, s.label_column)], bool)


def _as_dataset(name: str, splits: list[Any], s: Settings, remarks: list[str]) -> Dataset:
    splits = [_usable(split, s, remarks) for split in splits]
    y = [as_names(_column(split, s.label_column), s.label_column, len(split)) for split in splits]
    if splits[1:] and not (known := np.isin(y[1], y[0])).all() and known.any():
        remarks.append(
            f"{np.count_nonzero(~known):,} test examples are left out, since nothing trains their "
            f"labels: {names(np.unique(y[1][~known]).tolist())}."
        )
        splits[1], y[1] = splits[1].select(np.flatnonzero(known)), y[1][known]
    owners = None
    if s.client_column is not None:
        clients = _column(splits[0], s.client_column)
        owners = numbered(as_names(clients, s.client_column, len(clients)))[1]
    if s.text_column is None:
        x = _images(splits, s, remarks)
    else:
        x = [_texts(split, s.text_column) for split in splits]
    dataset = split_up(name, x, y, owners, s.test_share)
    words = [getattr(split.features[s.label_column], "names", None) for split in splits]
    if words[-1] != words[0]:
        raise InputError("Its splits number their classes differently. Give both one ClassLabel.")
    if words[0]:
        return replace(dataset, labels=tuple(words[0][int(label)] for label in dataset.labels))
    return dataset


def _usable(split: Any, s: Settings, remarks: list[str]) -> Any:
    """Leave out rows that have no label or no text, since a user cannot mend a set on the hub."""
    faults = {"label": ~_labelled(split, s)}
    if s.text_column is not None:
        faults["text"] = _texts(split, s.text_column) == ""
    for what, lacking in faults.items():
        if lacking.all():
            raise InputError(f"No example of a split has a {what}. Check {what}_column.")
        if lacking.any():
            remarks.append(f"Left out, with no {what}: {lacking.sum():,} of {len(split):,} rows.")
    lacking = np.any(list(faults.values()), axis=0)
    return split.select(np.flatnonzero(~lacking)) if lacking.any() else split


def _texts(split: Any, column: str) -> np.ndarray:
    values = _column(split, column)
    if not all(isinstance(value, str | None) for value in values):
        raise InputError(f"The column {quoted(column)} does not hold text. Correct text_column.")
    return np.strings.strip(np.array([value or "" for value in values], TEXT))


def _images(splits: list[Any], s: Settings, remarks: list[str]) -> list[np.ndarray]:
    import datasets

    features = splits[0].features
    found = [key for key in features if isinstance(features[key], datasets.Image)]
    found = [key for key in found if key not in s.ignore_columns]
    if not found:
        raise InputError(
            f"It has no column of images. For text, set text_column to one of {names(features)}."
        )
    if found[1:]:
        raise InputError(f"It has images in {names(found)}. Add all but one to ignore_columns.")

    def pictures() -> Iterator[Picture]:
        for split, role in zip(splits, ("training", "test"), strict=False):
            batches = split.select_columns(found).with_format("arrow").iter(1024)
            cells = (cell for batch in batches for cell in batch[found[0]].to_pylist())
            for row, cell in enumerate(cells):
                shown = f"Image {row} of the {role} set"
                if cell is None:
                    raise InputError(f"{shown} is missing. Remove its row.")
                yield io.BytesIO(cell["bytes"]) if cell["bytes"] else Path(cell["path"]), shown

    return decoded(pictures, [len(split) for split in splits], s.image_size, remarks)
