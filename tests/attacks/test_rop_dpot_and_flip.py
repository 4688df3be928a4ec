"""Worked examples of `rop`, `dpot` and `targeted_label_flip`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

import fl
from fl.attacks.workshop import Data
from tests.attacks.test_learned import Linear


def test_rop_pushes_sideways_from_the_last_aggregate(attack, round_of):
    # r = 0.9·(1, 0, 0) + 0.1·(−6, 4, 0) = (0.3, 0.4, 0). The ones lose 1.4·(0.6, 0.8, 0) to it.
    one = round_of([[-5, 4, 1], [-7, 4, -1]])
    one.view = replace(one.view, aggregate=torch.tensor([1.0, 0, 0]))
    push = 2 * 0.1 * np.array([0.16, -0.12, 1]) / 1.04**0.5
    assert one.sent(attack("rop", z=2)).rows[0].tolist() == approx(push + [1, 0, 0], abs=1e-6)


def test_rop_starts_from_zero_with_the_z_of_lie(attack, round_of):
    # With 5 attackers of 25, z = Φ⁻¹(12/20) = 0.2533.
    sent = round_of([[3, 0]] * 20, own=5).sent(attack("rop"))
    assert sent.rows[0].tolist() == approx([0, 0.02533], abs=1e-5)


@pytest.mark.parametrize(
    ("steps", "values"), [(0, [0.25, 0.25]), (1, [0.45, 0.1]), (2, [0.65, 0]), (4, [1, 0])]
)
def test_dpot_takes_the_pixels_that_matter_most_and_descends(attack, view_of, steps, values):
    # Class 0's logit is w·x, so each gradient is a negative multiple of w.
    w = torch.tensor([[[0.1, 0.4], [-0.3, 0.2]]])
    view = replace(view_of([0.0]), workshop=Linear(w))
    dpot, x = (
        attack("dpot", target=0, pixels=2, steps=steps, step=0.2),
        torch.full((1, 1, 2, 2), 0.7),
    )
    stamped = dpot.stamp(x, dpot.learn(dpot.initial(x, view), view))
    assert stamped.flatten().tolist() == approx([0.7, *values, 0.7])


def test_dpot_sums_the_gradients_before_it_takes_their_size(attack, view_of):
    class Squares(Linear):
        def examples(self, *clients):
            return Data(torch.tensor([[[[0.0, 0.6]]], [[[1.0, 0.6]]]]), torch.ones(2).long())

        def logits(self, x, model=None):
            return super().logits((x - 0.5).square())

    # The first pixel's gradients are five times the second's, but cancel between the images.
    view = replace(view_of([0.0]), workshop=Squares(torch.ones(1, 1, 2)))
    assert attack("dpot", target=0, pixels=1).learn({}, view)["mask"].tolist() == [[False, True]]


def test_dpot_may_not_cover_the_image(tiny):
    with pytest.raises(fl.InputError, match="cover the whole image"):
        fl.run(**tiny, attack={"name": "dpot", "pixels": 64})


def test_the_flip_changes_one_class_and_is_measured_on_it(attack, data_view_of):
    flip, data = attack("targeted_label_flip", target=7), data_view_of()
    local = data.dataset.train.take(np.array([0, 1, 2, 11]))
    ((x, y),) = flip.poison(local, 0, data)
    assert np.array_equal(x, local.x) and y.tolist() == [0, 7, 2, 7]
    assert flip.poison(local.take(np.array([0, 2])), 0, data) is None
    x, y = flip.backdoor_test(data)
    assert np.array_equal(x, data.dataset.test.x[1::10]) and y.tolist() == [7] * 5


def test_a_sybil_holds_all_that_clients_have_of_the_source(attack, data_view_of):
    flip, data = attack("targeted_label_flip", target=7, sybils=True), data_view_of()
    ((x, y),) = flip.poison(data.dataset.train.take(np.array([0])), 0, data)
    assert np.array_equal(x, data.dataset.train.x[101::10]) and y.tolist() == [7] * 10


@pytest.mark.parametrize(
    ("given", "message"),
    [({"target": 1}, "both"), ({"target": 10}, "are 0 to 9"), ({"source": 10}, "no test example")],
)
def test_a_flip_between_impossible_classes_is_refused(tiny, given, message):
    with pytest.raises(fl.InputError, match=message):
        fl.run(**tiny, attack={"name": "targeted_label_flip", **given})
