"""Folders in the formats of the datasets library. They stand in for the hub's data sets."""

import numpy as np
import pytest
from PIL import Image

import fl
from fl import data
from fl.errors import InputError
from fl.settings.resolve import resolve
from fl.store.identity import Cell

datasets = pytest.importorskip("datasets", reason="needs the extra hf")

PIXELS = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8)
LABELS = np.arange(30) % 3
NAMES = ("zebra", "ant", "moth")
FEMNIST = {"label_column": "character", "client_column": "writer_id", "image_size": 8}


def read(folder, **more):
    s = resolve({"dataset": f"hf:{folder}", **more})
    return data.load(s.dataset, s)


def writers(part):
    columns = {
        "image": [Image.fromarray(x) for x in PIXELS[part]],
        "character": LABELS[part],
        "writer_id": [f"w{at // 8}" for at in range(30)[part]],
    }
    table = datasets.Dataset.from_dict(columns)
    return table.cast_column("character", datasets.ClassLabel(names=list(NAMES)))


def splits():
    return datasets.DatasetDict(train=writers(slice(24)), valid=writers(slice(24, None)))


def as_parquet(folder):
    for name, split in splits().items():
        split.to_parquet(folder / "data" / f"{name}-00000-of-00001.parquet")


@pytest.mark.parametrize("save", [lambda folder: splits().save_to_disk(folder), as_parquet])
def test_images_keep_their_pixels_classes_and_writers(save, tmp_path):
    save(tmp_path)
    found = read(tmp_path, **FEMNIST)
    np.testing.assert_array_equal(np.concatenate([found.train.x, found.test.x])[..., 0], PIXELS)
    np.testing.assert_array_equal(np.concatenate([found.train.y, found.test.y]), LABELS)
    assert found.labels == NAMES and found.owners.tolist() == [0] * 8 + [1] * 8 + [2] * 8


def test_an_image_folder_is_read_as_without_the_prefix(tmp_path, load):
    for at, (x, y) in enumerate(zip(PIXELS, LABELS, strict=True)):
        folder = tmp_path / "pets" / ("train" if at < 24 else "test") / NAMES[y]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(x).save(folder / f"{at:02}.png")
    theirs, ours = load(f"hf:{tmp_path / 'pets'}"), load(tmp_path / "pets")
    assert (theirs.digest, theirs.labels) == (ours.digest, ours.labels)


def test_rows_that_cannot_be_used_are_left_out_and_remarked(tmp_path):
    def split(texts, labels):
        table = datasets.Dataset.from_dict({"text": texts, "label": labels})
        return table.cast_column("label", datasets.ClassLabel(names=["bad", "so-so", "good"]))

    datasets.DatasetDict(
        train=split(["a", ' "b ', "", None, "e"], [0, 2, 0, 2, -1]),
        test=split(["f"], [-1]),
        validation=split(["g", "h", "i"], [2, 1, 0]),
    ).save_to_disk(tmp_path)
    found = read(tmp_path, text_column="text")
    assert [part.tolist() for part in found.train] == [["a", '"b'], [0, 1]]
    assert [part.tolist() for part in found.test] == [["g", "i"], [1, 0]]
    assert found.labels == ("bad", "good")
    for words in ("'test' has no labels", "no label: 1 of 5", "no text: 2 of 5", "1 test example"):
        assert any(words in line for line in found.remarks), words


def test_plain_numbers_can_hide_the_test_labels_too(tmp_path):
    labels = {"train": [0, 1, 0], "test": [-1, -1, -1], "validation": [1, 1, 0]}
    parts = {name: {"text": list("abc"), "label": y} for name, y in labels.items()}
    found = {name: datasets.Dataset.from_dict(part) for name, part in parts.items()}
    datasets.DatasetDict(found).save_to_disk(tmp_path)
    assert read(tmp_path, text_column="text").test.y.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label_column": "label"}, "Unknown column 'label'.*label_column"),
        ({"text_column": "image"}, "does not hold text"),
        ({"ignore_columns": "image"}, "no column of images.*text_column"),
    ],
)
def test_wrong_columns_are_named(changes, message, tmp_path):
    writers(slice(None)).save_to_disk(tmp_path)
    with pytest.raises(InputError, match=message):
        read(tmp_path, **FEMNIST | changes)


def test_a_folder_s_script_is_not_run(tmp_path):
    (tmp_path / f"{tmp_path.name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="cannot read it"):
        read(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_name_is_downloaded_once_and_its_writers_are_the_clients(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *words, **_: asked.append(words) or splits()
    )
    cell = {"dataset": "hf:lab/letters/small", "data_dir": tmp_path, "model": "mlp", **FEMNIST}
    first, second = (fl.run(**cell, rounds=1, server_pool=3, device="cpu") for _ in range(2))
    assert asked == [("lab/letters", "small")] and first.weights_sha256 == second.weights_sha256
    assert (first.settings["clients"], first.settings["dataset"]) == (3, "hf:lab/letters/small")
    assert Cell.of(cell).id != Cell.of(cell | {"dataset": "hf:other/letters/small"}).id


def test_a_failed_download_leaves_nothing(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(datasets, "load_dataset", offline)
    with pytest.raises(InputError, match=r"downloading lab/letters .* failed \(no route\)"):
        data.prepare("hf:lab/letters", tmp_path)
    assert list((tmp_path / "datasets").iterdir()) == []
