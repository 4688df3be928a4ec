import hashlib
import json

import numpy as np
import pytest

from fl.settings import registry
from fl.settings.resolve import resolve
from fl.store.fingerprint import differences
from fl.store.identity import Cell


def test_an_id_hashes_only_what_differs_from_the_baseline():
    """Stored results are found by this recipe, so it never changes."""
    start = b'{"attack": {"name": "lie"}, "defense": {"drop": 0.2, "name": "fedgram"}, '
    text = start + b'"precision": "fp32", "seed": 3}'
    cell = Cell.of({"attack": "lie", "defense": "fedgram", "defense.drop": 0.2, "seed": 3})
    assert cell.id == f"digits-lie-fedgram-s3-{hashlib.sha256(text).hexdigest()[:12]}"


@pytest.mark.parametrize(
    "change",
    [
        {"device": "cpu", "engine": "looped", "threads": 4, "data_dir": "/elsewhere"},
        {"beta": 1, "malicious": "10%", "lr": "1e-1"},
        {"defense": {"name": "FedGraM", "drop": 0.3}},
        {"protocol": "authors"},
    ],
)
def test_equal_cells_share_an_id(change):
    base = {"defense": "fedgram", "model": "mlp"}  # With BatchNorm the protocols differ.
    assert Cell.of(base | change).id == Cell.of(base).id


def test_every_deciding_setting_changes_the_id():
    changes = [{}, {"seed": 1}, {"lr": 0.2}, {"precision": "bf16"}, {"preset": "xmam"}]
    changes += [{"beta": "iid"}, {"init_from": {"rounds": 3}}, {"init_from": {"rounds": 4}}]
    assert len({Cell.of(change).id for change in changes}) == len(changes)


def test_frozen_settings_read_back_as_the_same_cell():
    given = {"preset": "xmam", "defense": "gram_filter+median", "init_from": {"rounds": 3}}
    cell = Cell.of(given)
    assert resolve(json.loads(json.dumps(cell.settings.describe()))) == cell.settings


def test_a_pretraining_is_shared_by_all_attacks_and_defenses():
    base = {"preset": "xmam", "dataset": "cifar10", "init_from": {"rounds": 2000}}
    a = Cell.of({**base, "attack": "trigger", "defense": "xmam"})
    b = Cell.of({**base, "malicious": 0.4, "rounds": 7})
    assert a.parent.id == b.parent.id
    assert (a.settings.lr, a.parent.settings.lr) == (0.00036, 0.02)


def test_a_stages_new_version_makes_only_its_cells_stale(monkeypatch):
    cells = [Cell.of({"defense": name}) for name in ("fedgram", "median")]
    before = [cell.fingerprint() for cell in cells]
    monkeypatch.setitem(vars(registry.lookup("defense", "gram_filter")), "version", "999")
    found = [differences(old, cell.fingerprint()) for old, cell in zip(before, cells, strict=True)]
    assert found == [["defense:gram_filter changed"], []]


def test_changed_data_is_stale_but_absent_data_is_not(tmp_path):
    path = tmp_path / "own.npz"

    def write(value):
        x, y = np.full((40, 4, 4, 1), value, np.uint8), np.arange(40) % 2
        np.savez(path, train_x=x, train_y=y, test_x=x, test_y=y)

    write(0)
    cell = Cell.of({"dataset": path})
    stored = cell.fingerprint()
    assert str(tmp_path) not in json.dumps([stored, cell.stored_settings()])
    write(1)
    assert differences(stored, cell.fingerprint()) == ["data own.npz changed"]
    path.unlink()
    assert differences(stored, cell.fingerprint()) == []
