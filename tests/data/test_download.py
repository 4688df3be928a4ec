"""Small files in the official formats, served from a folder through file:// addresses."""

import gzip
import hashlib
import io
import pickle
import socket
import struct
import tarfile
from urllib.response import addinfourl

import numpy as np
import pytest
import scipy.io
from torchvision import datasets

from fl import data
from fl.data import official, southwest
from fl.errors import InputError
from fl.settings.resolve import resolve
from fl.store.identity import Cell

NAMES = [*official.SOURCES, "southwest"]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("A test reached for the network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    # torchvision's progress bar reads this, which only an HTTP response has.
    monkeypatch.setattr(addinfourl, "length", None, raising=False)


def md5(content):
    return hashlib.md5(content).hexdigest()


def serve_idx(name, arrays, site, patch):
    resources = []
    for split, prefix in (("train", "train"), ("test", "t10k")):
        x, y = arrays[f"{split}_x"], arrays[f"{split}_y"].astype(np.uint8)
        files = {
            f"{prefix}-images-idx3-ubyte.gz": struct.pack(">4I", 2051, *x.shape[:3]) + x.tobytes(),
            f"{prefix}-labels-idx1-ubyte.gz": struct.pack(">2I", 2049, len(y)) + y.tobytes(),
        }
        for file, content in files.items():
            (site / file).write_bytes(gzip.compress(content))
            resources.append((file, md5((site / file).read_bytes())))
    reader = datasets.MNIST if name == "mnist" else datasets.FashionMNIST
    patch.setattr(reader, "mirrors", [f"{site.as_uri()}/"])
    patch.setattr(reader, "resources", resources)


def serve_qmnist(name, arrays, site, patch):
    """Of a label's eight columns, the first is the digit and the third the writer."""
    arrays["train_client"] = 2100 + np.arange(20) % 4
    resources = {}
    for split in ("train", "test"):
        x = arrays[f"{split}_x"]
        labels = np.full((len(x), 8), 7, ">i4")
        labels[:, 0], labels[:, 2] = arrays[f"{split}_y"], arrays["train_client"][: len(x)]
        files = {
            "images-idx3-ubyte": struct.pack(">4I", 0x803, *x.shape[:3]) + x.tobytes(),
            "labels-idx2-int": struct.pack(">3I", 0xC02, *labels.shape) + labels.tobytes(),
        }
        for kind, content in files.items():
            file = site / f"qmnist-{split}-{kind}.gz"
            file.write_bytes(gzip.compress(content))
            resources.setdefault(split, []).append((file.as_uri(), md5(file.read_bytes())))
    patch.setattr(datasets.QMNIST, "resources", resources)


def serve_cifar(name, arrays, site, patch):
    reader = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
    members = {reader.meta["filename"]: pickle.dumps({reader.meta["key"]: list("abcdefghij")})}
    patch.setattr(reader, "meta", {**reader.meta, "md5": md5(members[reader.meta["filename"]])})
    for split in ("train", "test"):
        file = getattr(reader, f"{split}_list")[0][0]
        planes = arrays[f"{split}_x"].transpose(0, 3, 1, 2).reshape(-1, 3072)
        key = "labels" if name == "cifar10" else "fine_labels"
        members[file] = pickle.dumps({"data": planes, key: arrays[f"{split}_y"].tolist()})
        patch.setattr(reader, f"{split}_list", [[file, md5(members[file])]])
    with tarfile.open(site / reader.filename, "w:gz") as archive:
        for file, content in members.items():
            member = tarfile.TarInfo(f"{reader.base_folder}/{file}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    patch.setattr(reader, "url", (site / reader.filename).as_uri())
    patch.setattr(reader, "tgz_md5", md5((site / reader.filename).read_bytes()))


def serve_svhn(name, arrays, site, patch):
    splits = {}
    for split in ("train", "test"):
        file, y = site / f"{split}_32x32.mat", arrays[f"{split}_y"]
        x = arrays[f"{split}_x"].transpose(1, 2, 3, 0)
        scipy.io.savemat(file, {"X": x, "y": np.where(y == 0, 10, y)[:, None]})
        splits[split] = [file.as_uri(), file.name, md5(file.read_bytes())]
    patch.setattr(datasets.SVHN, "split_list", splits)


def serve_southwest(name, arrays, site, patch):
    for split in ("train", "test"):
        content = pickle.dumps(arrays[f"{split}_x"])
        (site / f"southwest_images_new_{split}.pkl").write_bytes(content)
        patch.setitem(southwest.SHA256, split, hashlib.sha256(content).hexdigest())
        arrays[f"{split}_y"] *= 0
    patch.setattr(southwest, "URL", site.as_uri())


@pytest.fixture
def served(name, tmp_path, monkeypatch):
    """The arrays behind a local stand-in for the data set's download site."""
    rng = np.random.default_rng(0)
    shape = (28, 28, 1) if "mnist" in name else (32, 32, 3)
    arrays = {}
    for split, count in (("train", 20), ("test", 10)):
        arrays[f"{split}_x"] = rng.integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"{split}_y"] = rng.permutation(count) % 10
    serve = {"mnist": serve_idx, "fashion_mnist": serve_idx, "svhn": serve_svhn}
    serve |= {"cifar10": serve_cifar, "cifar100": serve_cifar, "southwest": serve_southwest}
    serve["mnist_writers"] = serve_qmnist
    (tmp_path / "site").mkdir()
    serve[name](name, arrays, tmp_path / "site", monkeypatch)
    return arrays


@pytest.mark.parametrize("name", NAMES)
def test_download_gives_the_served_examples_once(name, served, tmp_path, load):
    data.prepare(name, tmp_path)
    dataset = load(name)
    assert all(map(np.array_equal, [*dataset.train, *dataset.test], served.values()))
    (tmp_path / "site").rename(tmp_path / "gone")
    data.prepare(name, tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"gone", f"{name}.npz"}


@pytest.mark.parametrize("name", NAMES)
def test_the_makers_files_and_an_npz_have_one_digest(name, served, tmp_path, load):
    theirs = tmp_path / ("site" if name == "southwest" else "theirs")
    if name != "southwest":
        official.download(name, theirs)
    data.prepare(name, theirs)
    np.savez_compressed(tmp_path / f"{name}.npz", **served)
    assert not (theirs / f"{name}.npz").exists()
    assert load(name, data_dir=theirs).digest == load(name).digest


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("fault", ["altered", "absent"])
def test_a_failed_download_names_the_npz_and_leaves_nothing(name, fault, served, tmp_path):
    for file in (tmp_path / "site").iterdir():
        if fault == "absent":
            file.unlink()
        else:
            file.write_bytes(file.read_bytes() + b"\0")
    with pytest.raises(InputError, match=rf"{name}\.npz is missing, and downloading") as caught:
        data.prepare(name, tmp_path / "data")
    assert "\n" not in str(caught.value)
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_reading_never_downloads(name, served, tmp_path, load):
    assert data.digest(name, resolve({"data_dir": tmp_path})) is None
    with pytest.raises(InputError, match=rf"there is no .*{name}\.npz"):
        load(name)


def test_a_pickle_with_another_checksum_is_never_opened(tmp_path, load, monkeypatch):
    for split in ("train", "test"):
        (tmp_path / f"southwest_images_new_{split}.pkl").write_bytes(pickle.dumps([1]))
    monkeypatch.delattr(southwest, "pickle")
    with pytest.raises(InputError, match="wrong SHA-256"):
        load("southwest")


@pytest.mark.parametrize("name", ["cifar10"])
def test_damaged_official_files_say_so(name, served, tmp_path, load):
    official.download(name, tmp_path)
    (tmp_path / "cifar-10-batches-py" / "data_batch_1").write_bytes(b"cut short")
    with pytest.raises(InputError, match="incomplete or damaged"):
        load(name)


@pytest.mark.parametrize("name", ["mnist_writers"])
def test_writers_are_the_clients_before_and_after_the_download(name, served, tmp_path, load):
    given = {"dataset": name, "data_dir": tmp_path}
    before = Cell.of(given)
    assert (before.settings.partition, before.settings.clients) == ("natural", 539)
    data.prepare(name, tmp_path)
    assert Cell.of(given).id == before.id
    assert np.array_equal(load(name).owners, np.arange(20) % 4)
    assert Cell.of({**given, "partition": "shards", "clients": 9}).settings.clients == 9
    assert Cell.of({**given, "beta": "iid"}).settings.partition == "iid"
    with pytest.raises(InputError, match="names its own clients"):
        Cell.of({**given, "beta": 0.5})


def test_a_file_of_writers_beside_mnist_needs_no_download(tmp_path, load):
    x, y = np.arange(6 * 4, dtype=np.uint8).reshape(6, 2, 2, 1), np.arange(6) % 2
    np.savez(tmp_path / "mnist.npz", train_x=x, train_y=y, test_x=x, test_y=y)
    np.savez(tmp_path / "mnist-writers.npz", train_client=[30, 4, 30, 4, 100, 4])
    data.prepare("mnist_writers", tmp_path)
    dataset = load("mnist_writers")
    assert np.array_equal(dataset.train.x, x)
    assert dataset.owners.tolist() == [1, 0, 1, 0, 2, 0]
