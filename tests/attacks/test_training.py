"""Attacks on the labels and on the loss."""

import numpy as np
import pytest
import torch
from pytest import approx

from fl.attacks.base import Step


def uniformity_loss(attack, points, **given):
    points = torch.tensor(points, dtype=torch.float32, requires_grad=True)
    loss = attack("uniformity", **given).objective(None).loss(Step(None, points[None], None, None))
    loss.backward()
    assert points.grad.isfinite().all()
    return loss.item(), points.grad


def test_label_flip_mirrors_the_classes(attack, data_view_of):
    data_view = data_view_of(classes=5)
    local = data_view.dataset.train.take(np.arange(5))
    [flipped] = attack("label_flip").poison(local, 0, data_view)
    assert flipped.y.tolist() == [4, 3, 2, 1, 0]
    assert np.array_equal(flipped.x, local.x)


def test_dynamic_label_flip_asks_the_global_model_not_the_scratch_module(attack, view_of, network):
    weights = torch.zeros(network.size)
    weights[-3:] = torch.tensor([1.0, -2, 0])
    flip, view = attack("dynamic_label_flip"), view_of(weights, network=network)
    assert flip.relabeller(view)(torch.randn(5, 4)).tolist() == [1] * 5
    assert flip.objective(view) is None


def test_the_authors_dynamic_label_flip_follows_its_own_logits(attack):
    flip = attack("dynamic_label_flip", {"protocol": "authors"})
    logits = torch.tensor([[0.5, 0.1, 0.4], [0.25, 0.35, 0.4]]).log()
    loss = flip.objective(None).loss(Step(logits[None], None, torch.tensor([[0, 2]]), None))
    assert loss.item() == approx(-np.log(0.1 * 0.25) / 2)
    assert flip.relabeller(None) is None


def test_uniformity_worked_example(attack):
    assert uniformity_loss(attack, [[1, 0], [0, 1], [-1, 0]])[0] == approx(-2.33999, abs=1e-4)
    scaled = uniformity_loss(attack, [[5, 0], [0, 2], [-9, 0]], unit_length=True)
    assert scaled[0] == approx(-2.33999, abs=1e-4)


def test_a_repeated_example_does_not_switch_uniformity_off(attack):
    loss, gradient = uniformity_loss(attack, [[0, 0], [0, 0], [30, 0]])
    assert loss == approx(-900)
    assert gradient[2].tolist() == approx([-60, 0], rel=1e-3)


@pytest.mark.parametrize("unit_length", [False, True])
@pytest.mark.parametrize("points", [[[1, 2]], [[0, 0], [0, 0]]])
def test_uniformity_with_no_pair_does_nothing(attack, points, unit_length):
    loss, gradient = uniformity_loss(attack, points, unit_length=unit_length)
    assert loss == 0 and not gradient.any()
