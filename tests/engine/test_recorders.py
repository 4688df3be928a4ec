from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fl
from fl.defenses.base import Server, ServerData
from fl.engine.metrics import records
from fl.engine.metrics.records import Snapshot, measure
from fl.errors import InputError
from fl.models.network import Network
from fl.settings.schema import Record

ALL = get_args(Record)
CLIENTS, CLASSES = 6, 3


def model(weights=None):
    module = torch.nn.Sequential(
        torch.nn.Linear(4, 5), torch.nn.Tanh(), torch.nn.Linear(5, CLASSES)
    )
    if weights is not None:
        vector_to_parameters(weights, module.parameters())
    return module.requires_grad_(weights is None)


@pytest.fixture
def snapshot():
    torch.manual_seed(0)
    weights = parameters_to_vector(model().parameters()).detach()
    x, y = torch.randn(45, 4), torch.arange(45) % CLASSES
    server = Server(
        round=1,
        clients=torch.arange(CLIENTS),
        sizes=torch.ones(CLIENTS),
        weights=weights,
        stats=torch.zeros(0),
        rng=np.random.default_rng(0),
        network=Network(model(), input_shape=(4,)),
        data=ServerData(auxiliary=(x[:CLASSES], y[:CLASSES]), pool=(x, y)),
    )
    rows = torch.randn(CLIENTS, len(weights))
    rows[:2] = -0.25 * rows[2].sign()
    malicious = torch.arange(CLIENTS) < 2
    stats = torch.zeros(CLIENTS, 0)
    return Snapshot(server, rows, stats, malicious, weights + rows[3], stats[0], (x, y))


def slous_of(rows):
    return np.stack([model(row)(torch.ones(4)).double().softmax(0) for row in rows])


def assert_is_pca_of(found, points):
    expected = PCA(2).fit_transform(np.asarray(points, float))
    expected *= np.sign((expected * found).sum(0))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_each_record_matches_a_plain_computation(snapshot, monkeypatch):
    monkeypatch.setattr(records, "_BLOCK", 50)
    found = measure(ALL, snapshot)
    x, y = snapshot.server.pool
    for client, row in enumerate(snapshot.rows):
        own = model(snapshot.server.weights + row)
        right = own(x[:30]).argmax(1) == y[:30]
        assert found["client_accuracy"][client] == pytest.approx(right.sum().item() / 30)
        unit = torch.nn.functional.normalize(own[:2](x[:CLASSES]))
        assert found["gram_scores"][client] == pytest.approx((unit @ unit.T).norm().item(), 1e-5)
    np.testing.assert_allclose(found["slous"], slous_of(snapshot.rows), atol=1e-6)
    assert_is_pca_of(found["update_pca"], snapshot.rows)
    assert_is_pca_of(found["slou_pca"], slous_of(snapshot.rows))
    predicted = model(snapshot.weights)(x).argmax(1)
    assert found["classes"].tolist() == [(predicted == k).sum().item() / 45 for k in range(CLASSES)]


def test_the_lambda_path_rescales_only_the_attackers(snapshot):
    before = snapshot.rows.clone()
    found = measure(["lambda_path"], snapshot)
    assert torch.equal(snapshot.rows, before)
    for decade in (0, 1, 10):
        rows = before.clone()
        rows[:2] = -(10.0**-decade) * before[2].sign()
        assert_is_pca_of(found["lambda_update_pca"][decade], rows)
        assert_is_pca_of(found["lambda_slou_pca"][decade], slous_of(rows))


@pytest.mark.parametrize("spoilt", [[0], [0, 4], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5]], ids=str)
def test_a_non_finite_update_spoils_only_its_own_entries(snapshot, spoilt):
    shapes = {name: array.shape for name, array in measure(ALL, snapshot).items()}
    snapshot.rows[spoilt, 3] = torch.inf
    snapshot.rows[0, 3] = torch.nan
    found = measure(ALL, snapshot)
    assert {name: array.shape for name, array in found.items()} == shapes
    for name in found.keys() - {"classes", "lambdas"}:
        by_client = found[name].swapaxes(0, 1) if name.startswith("lambda") else found[name]
        assert np.isnan(by_client[spoilt]).all(), name
        assert np.isfinite(np.delete(by_client, spoilt, 0)).all(), name


def test_classes_need_a_backdoor(snapshot):
    with pytest.raises(InputError, match="needs a backdoor"):
        measure(["classes"], replace(snapshot, backdoor=None))


def test_recording_leaves_training_alone(tiny):
    settings = tiny | {"model": "resnet8", "attack": "trigger", "defense": "fedgram"}
    assert fl.run(**settings, record=ALL).rounds.equals(fl.run(**settings).rounds)
