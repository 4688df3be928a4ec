"""ε is a bound for the mechanism that runs, and the noise tells nothing."""

import math

import pytest
import torch
from torch import nn

import fl
from fl.metrics.privacy import epsilon
from fl.store.identity import Cell

DP = {"clip": 1, "noise": 2}


def spent(**given):
    return epsilon(
        Cell.of({"clients": 100, "per_round": 20, "rounds": 10, "dp": DP} | given).stored_settings()
    )


def test_sampling_is_accounted_without_replacement():
    """A pair of data sets attains 4.98, where accounting for Poisson sampling claims 1.84."""
    assert spent() == pytest.approx(8.20, abs=0.005)
    assert spent(attack="sign_flip", malicious=0.2) == spent(clients=80) > spent()
    assert spent(worker_momentum=0.9) == spent(per_round=100) > 2 * spent()


def test_an_attack_that_reads_no_honest_update_leaves_epsilon(tiny):
    for given in ({"attack": "trigger"}, {"attack": "mimic", "knowledge": "own"}):
        assert fl.run(**tiny, **given, dp=DP).metrics["epsilon"] > 0


def vector(result):
    return nn.utils.parameters_to_vector(result.model.parameters()).detach()


@pytest.fixture
def still(tiny):
    """Only the noise moves the model."""
    return tiny | {"rounds": 1, "lr": 1e-9}


def test_the_noise_is_the_same_whoever_answers_and_whatever_they_send(still):
    @fl.register
    class Void(fl.Attack):
        name = "void"

        def rewrite(self, trained, view):
            return trained.own.rows * math.nan, trained.own.stats

    usual = vector(fl.run(**still, dp=DP))
    for given in ({"attack": "void"}, {"client_dropout": 0.5}, {"client_dropout": 0.9999}):
        torch.testing.assert_close(vector(fl.run(**still, **given, dp=DP)), usual)


def test_the_sum_is_divided_by_the_clients_that_were_asked(tiny):
    cell = tiny | {"rounds": 1, "client_dropout": 0.5}
    start, plain = vector(fl.run(**cell | {"lr": 1e-12})), fl.run(**cell)
    private = vector(fl.run(**cell, dp={"clip": 1e9, "noise": 0}))
    share = plain.rounds.benign[0] / 8
    assert share < 1
    torch.testing.assert_close(private - start, share * (vector(plain) - start))


def test_a_cell_that_goes_on_from_another_draws_new_noise(still, tmp_path):
    start, first = vector(fl.run(**still)), vector(fl.run(**still, dp=DP, out=tmp_path))
    for init_from in (tmp_path, {"rounds": 1, "lr": 1e-9}):
        second = vector(fl.run(**still, dp=DP, init_from=init_from))
        assert abs(torch.cosine_similarity(first - start, second - first, 0)) < 0.05


def test_counters_stay_out_and_variances_stay_valid(tiny):
    cell = tiny | {"model": "resnet8", "update_vector": "state_dict", "rounds": 1, "lr": 1e-3}
    # Nine counters that rise by 2 would make an update 6 long. Its statistics are shorter.
    loose, tight = (fl.run(**cell, dp={"clip": clip, "noise": 0}) for clip in (1e9, 5))
    assert loose.weights_sha256 == tight.weights_sha256
    state = fl.run(**cell, dp={"clip": 1, "noise": 20}).model.state_dict()
    assert all((value > 0).all() for name, value in state.items() if name.endswith("_var"))
    assert not any(value for name, value in state.items() if name.endswith("_tracked"))
