import io
import zipfile

import numpy as np
import pytest
from sklearn.datasets import load_digits

from fl import data
from fl.data import loading
from fl.errors import InputError
from fl.settings.resolve import resolve
from fl.store.identity import Cell

X = np.random.default_rng(0).integers(256, size=(40, 4, 4, 3), dtype=np.uint8)
Y = np.arange(40) % 2


@pytest.fixture
def save(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "own.npz", **{"train_x": X, "train_y": Y, **arrays})
        return str(tmp_path / "own.npz")

    return save


def test_digits_has_one_stratified_split(load):
    digits = load("digits")
    assert (digits.shape, digits.train.x.dtype, digits.train.x.max()) == ((1, 8, 8), np.uint8, 255)
    totals = np.bincount(load_digits().target)
    assert np.array_equal(np.bincount(digits.test.y), np.rint(totals / 5))
    assert np.array_equal(np.bincount(digits.train.y), totals - np.rint(totals / 5))
    assert load("digits", seed=3, test_share=0.5).digest == digits.digest
    # Every stored result on digits turns stale if this changes.
    assert digits.digest.startswith("fb5329dfae0c0949")


def test_real_cifar10(load, real_data):
    cifar = load("CIFAR-10", data_dir=real_data)
    assert (len(cifar.train.y), len(cifar.test.y), cifar.shape) == (50000, 10000, (3, 32, 32))
    assert cifar.train.y[:5].tolist() == [6, 9, 9, 4, 1]
    assert data.channel_statistics(cifar)[1] == pytest.approx([0.2023, 0.1994, 0.2010])


def test_channel_statistics_come_from_the_training_set(load, save):
    x = X.copy()
    x[..., 2] = 7
    mean, deviation = data.channel_statistics(load(save(train_x=x, test_x=X * 0, test_y=Y)))
    assert mean == pytest.approx((x / 255).mean((0, 1, 2)))
    assert deviation == pytest.approx([*(x / 255).std((0, 1, 2))[:2], 1])


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([10, 2], ("2", "10")),
        ([1.0, -1.0], ("-1", "1")),
        (["dog", "cat"], ("cat", "dog")),
        ([b"dog", b"cat"], ("cat", "dog")),
    ],
)
def test_labels_may_be_text_or_have_gaps(load, save, values, labels):
    y = np.array(values)[Y]
    dataset = load(save(train_y=y, test_x=X[:1], test_y=y[:1, None]))
    assert dataset.labels == labels
    assert np.array_equal(dataset.train.y, 1 - Y)
    assert dataset.test.y.tolist() == [1]


def test_a_held_out_split_is_disjoint_and_the_same_for_all_seeds(load, save):
    path = save()
    dataset = load(path, test_share="25%")
    assert np.bincount(dataset.test.y).tolist() == [5, 5]
    assert sorted(map(bytes, [*dataset.train.x, *dataset.test.x])) == sorted(map(bytes, X))
    assert load(path, test_share=0.25, seed=9).digest == dataset.digest != load(path).digest


def test_a_client_array_gives_a_natural_partition(load, save):
    path = save(train_client=np.arange(40) % 25)
    settings = Cell.of({"dataset": path}).settings
    assert (settings.partition, settings.clients, settings.per_round) == ("natural", 25, 25)
    assert set(load(path, test_share=0.5).owners) == set(range(25))
    assert Cell.of({"dataset": path, "partition": "dirichlet", "beta": 2}).settings.clients == 500
    assert Cell.of({"dataset": path, "beta": "iid"}).settings.partition == "iid"
    with pytest.raises(InputError, match="names its own clients"):
        Cell.of({"dataset": path, "beta": 0.5})
    with pytest.raises(InputError, match="not a table"):
        Cell.of({"dataset": path, "client_column": "site"})


def test_features_imply_an_mlp(save):
    path = save(train_x=X.reshape(40, -1))
    assert Cell.of({"dataset": path}).settings.model == "mlp"
    assert Cell.of({"dataset": path, "model": "lenet"}).settings.model == "lenet"


def test_the_digest_reads_a_file_again_only_when_it_changes(save, monkeypatch):
    settings, path = resolve({}), save()
    first = data.digest(path, settings)
    with monkeypatch.context() as patch:
        patch.delattr(loading, "read_npz")
        assert data.digest(path, settings) == first
    assert data.digest(save(train_x=X[:30], train_y=Y[:30]), settings) not in (first, None)
    assert data.digest("absent.npz", settings) is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train_y": Y.astype(object)}, "train_y holds pickled"),
        ({"train_y": Y[:-1]}, "there are 40 examples"),
        ({"train_y": Y / 2}, r"train_y\[1\] is 0.5"),
        ({"train_x": X / 50 - 2}, "from -2 to 3.1. Save them as uint8"),
        ({"train_x": np.zeros((40, 3, 8, 8), np.uint8)}, "NHWC"),
        ({"train_x": np.where(Y[:, None], np.nan, 1)}, r"train_x\[1\] has a missing"),
        ({"train_x": X[:0]}, "has shape"),
        ({"test_x": X}, "test_y is missing"),
        ({"test_X": X}, "Unknown array 'test_X'. The names are train_x, train_y, test_x"),
        ({"test_x": X[:, :2], "test_y": Y}, "inputs of"),
        ({"test_x": X, "test_y": Y + 1}, "'2' has test examples but none to train on"),
        ({"train_y": np.arange(40)}, "no example to test on"),
        ({"train_x": np.ones((1001, 1)), "train_y": np.arange(1001)}, "the limit is 1000"),
    ],
)
def test_bad_arrays(load, save, arrays, message):
    with pytest.raises(InputError, match=rf"own\.npz: .*{message}"):
        load(save(**arrays))


def test_a_huge_array_is_refused_by_its_header(load, tmp_path):
    header = io.BytesIO()
    shape = {"descr": "|u1", "fortran_order": False, "shape": (10**8, 32, 32, 3)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("train_x.npy", header.getvalue())
    with pytest.raises(InputError, match="286.1 GiB of memory; the limit is 4 GiB"):
        load(tmp_path / "huge.npz")


@pytest.mark.parametrize(
    ("file", "message"), [("a.npz", "damaged"), ("a.pkl", "is not an .npz"), ("b.npz", "not exist")]
)
def test_bad_files(load, tmp_path, file, message):
    for name in ("a.npz", "a.pkl"):
        (tmp_path / name).write_text("something else")
    with pytest.raises(InputError, match=message):
        load(tmp_path / file)


def test_sensor_windows_are_features(load, save):
    windows = np.random.default_rng(0).normal(size=(40, 128, 9))
    path = save(train_x=windows, test_x=windows[:4] + 1, test_y=Y[:4])
    dataset = load(path)
    assert (dataset.kind, dataset.shape, load("digits").kind) == ("features", (128, 9), "images")
    assert np.array_equal(dataset.train.x, windows.astype(np.float32))
    assert Cell.of({"dataset": path}).settings.model == "mlp"


@pytest.mark.parametrize(
    "x", [X / 255, (X / 255).astype(np.float16), X.astype(np.float32), X.astype(np.int64)]
)
def test_images_in_other_types_are_the_same_images(load, save, x):
    dataset = load(save(train_x=x))
    assert (dataset.kind, dataset.remarks) == ("images", ())
    assert dataset.digest == load(save()).digest


def test_both_splits_of_float_images_have_one_scale(load, save):
    dataset = load(save(train_x=X / 127.5 - 1, test_x=np.ones((2, 4, 4, 3)) / 3, test_y=Y[:2]))
    assert np.array_equal(dataset.train.x, X)
    assert (dataset.test.x == 170).all()
    assert "from -1 (black) to 1 (white)" in dataset.remarks[0]


NORMAL = np.random.default_rng(1).normal(size=(500, 6))


@pytest.mark.parametrize(
    ("arrays", "remark"),
    [
        ({"train_x": np.random.default_rng(0).random((40, 8, 8))}, "add a channel axis"),
        ({"train_x": np.random.default_rng(0).random((40, 8, 8, 1))}, "rounded to 256 levels"),
        ({"train_x": X // 16}, "no value above 15 of 255"),
        ({"test_x": np.concatenate([X[:3], ~X[:7]]), "test_y": Y[:10]}, "3 of the 10 test"),
        ({"train_x": NORMAL, "train_y": np.arange(500) < 1}, "1 of the 2 classes ('True')"),
        ({"train_x": NORMAL, "train_y": np.arange(500) < 10}, "'False' has a test accuracy of 98"),
        ({"train_x": NORMAL, "train_y": np.arange(500) // 4}, "Half of the 125 classes"),
    ],
)
def test_doubtful_arrays_get_a_remark(load, save, arrays, remark):
    assert remark in load(save(**arrays)).remarks[0]


def test_sound_data_has_no_remark(load, save):
    assert load(save()).remarks == load("digits").remarks == ()
    # Six answers of yes or no must repeat among 500 people.
    assert load(save(train_x=NORMAL > 0, train_y=np.arange(500) % 3)).remarks == ()


def test_a_refusal_of_arrays_names_every_cause(load, save):
    with pytest.raises(InputError) as caught:
        load(save(train_x=np.full((40, 2), np.inf), train_y=Y / 2, test_x=X, y_test=Y))
    for cause in ("4 faults", "'y_test'", "test_y is missing", "train_x[0]", "train_y[1]"):
        assert cause in str(caught.value)


@pytest.mark.parametrize("dataset", ["digits", "own.npz"])
def test_only_a_table_has_columns_to_ignore(dataset):
    with pytest.raises(InputError, match="ignore_columns is set, but"):
        Cell.of({"dataset": dataset, "ignore_columns": "id"})


def test_real_writers(load, real_data):
    dataset = load("mnist_writers", data_dir=real_data)
    with np.load(real_data / "mnist-writers.npz") as oracle:
        writers, owners = np.unique(oracle["train_client"], return_inverse=True)
    assert np.array_equal(dataset.owners, owners)
    assert len(writers) == Cell.of({"dataset": "mnist_writers"}).settings.clients
    assert (dataset.shape, len(dataset.test.y), dataset.remarks) == ((1, 28, 28), 10000, ())
