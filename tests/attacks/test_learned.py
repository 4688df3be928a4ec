"""Worked examples of the attacks that use the workshop, on stand-ins whose answers are known."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx

from fl.attacks.base import ClientUpdates, Step
from fl.attacks.workshop import Data
from fl.errors import InputError

NO_STATS = torch.zeros(1, 0)


class Linear:
    """A workshop of two classes. Class 1's logit is 0, and class 0's is `(w + update)·x`."""

    clients, everyone, lr, classes, stats = [4], [4, 9], 0.1, 2, NO_STATS[0]

    def __init__(self, w, update=None, fooled=1.0):
        self.w, self.fooled, self.trainings = w, fooled, []
        self.update = torch.zeros(w.numel()) if update is None else update.flatten()

    def examples(self, *clients):
        return Data(torch.full((2, *self.w.shape), 0.25), torch.ones(2).long())

    def poisoned(self, client):
        return [self.examples(client)]

    def batches(self, data, epochs=1):
        return iter([data] * epochs)

    def logits(self, x, model=None):
        z = x.flatten(1) @ (self.w.flatten() + (0 if model is None else model.rows[0]))
        return torch.stack([z, 0 * z], 1)

    def accuracy(self, data, model=None):
        return self.fooled

    def train(self, *streams, **options):
        self.trainings.append((streams, options))
        return ClientUpdates(self.update[None], NO_STATS)


class OneKernel:
    trainable, shapes, stat_columns = {"w": slice(0, 1024)}, {"w": (1, 1, 32, 32)}, None


@pytest.fixture
def view_with(view_of):
    return lambda workshop, **given: replace(
        view_of(torch.zeros(1024), **given), workshop=workshop, network=OneKernel
    )


def one_pixel(row, column, value):
    w = torch.zeros(1, 32, 32)
    w[0, row, column] = value
    return w


def test_a3fl_steps_along_the_sign_and_only_inside_its_patch(attack, view_with):
    w = one_pixel(2, 2, 3.0) + one_pixel(6, 6, -0.001) + one_pixel(7, 7, 5.0)
    a3fl, view = attack("a3fl", target=0, passes=4, unlearn_epochs=0), view_with(Linear(w))
    x = view.workshop.examples().x
    image = a3fl.stamp(x, a3fl.learn(a3fl.initial(x, view), view))[0, 0]
    expected = torch.full((32, 32), 0.25)
    expected[2:7, 2:7] = 0.5
    expected[2, 2], expected[6, 6] = 0.51, 0.49
    torch.testing.assert_close(image, expected)


def test_a3fl_weighs_the_unlearned_copy_by_the_cosine_of_the_gradients(attack, view_with):
    """On equal images with opposite labels that cosine is −1, so the copy's pull is reversed."""
    workshop = Linear(one_pixel(2, 2, 1.0), update=one_pixel(3, 3, 1.0))
    a3fl, view = attack("a3fl", target=0, passes=3), view_with(workshop)
    trigger = a3fl.learn(torch.full((1, 32, 32), 0.5), view)
    assert (trigger[0, 2, 2], trigger[0, 3, 3]) == approx((0.5075, 0.495))
    assert len(workshop.trainings) == 2
    [(x, y)], options = workshop.trainings[1]
    assert y.tolist() == [1, 1] and x[0, 0, 2, 2] == approx(0.505)
    assert options == {"epochs": 5, "optimizer": (0.01, 0.9, 5e-4)}


@pytest.mark.parametrize(("reach", "moved"), [(10, 0.2 / (1 + math.exp(-2))), (0.05, 0.05)])
def test_cerberus_takes_a_gradient_step_within_its_reach(attack, view_with, reach, moved):
    view = view_with(Linear(one_pixel(0, 0, -2.0) + one_pixel(4, 9, 1e-6)))
    trigger = attack("cerberus", target=0, reach=reach).learn(torch.ones(1, 32, 32), view)
    torch.testing.assert_close(trigger, 1 - one_pixel(0, 0, moved))


def test_cerberus_pays_for_distance_and_for_likeness_tensor_by_tensor(attack, view_of):
    class Two:
        trainable, stat_columns = {"a": slice(0, 2), "b": slice(2, 4)}, None

    view = replace(view_of([1, 0, 1, 0]), network=Two)
    update, row = (
        torch.tensor([0.0, 0, -1, 2]),
        lambda *v: ClientUpdates(torch.tensor([v]).float(), None),
    )
    step = Step(torch.zeros(3, 2), None, torch.zeros(3).long(), lambda: update)
    others = [row(0, 0, 0, 0), row(2, 4, -1, 7)]  # Cosines of 1 and 0, then of 0.6 and 1.
    loss = attack("cerberus", near=0.1, apart=10).loss(view, row(3, 4, -1, 2), others, step)
    assert loss.item() == approx(math.log(2) + 0.1 * 5 + 10 * (0.5 + 0.8))


def test_iba_lies_low_until_ready_then_shrinks_its_trigger(attack, view_with):
    iba = attack("iba", target=0, width=2, epochs=3, generator_lr=0.05, decay=0.5, floor=0.01)
    workshop, memory = Linear(torch.full((1, 8, 8), 0.1), fooled=0.84), {}
    x = workshop.examples().x
    first = iba.stamp(x, iba.initial(x, view_with(workshop)))
    memory["trigger"], seen = iba.initial(x, view_with(workshop)), []
    for round in range(1, 7):
        view = view_with(workshop, round=round, memory=memory)
        before = memory["trigger"]["state"]["last.1.bias"].clone()
        trigger = memory["trigger"] = iba.learn(memory["trigger"], view)
        learned = bool(trigger["state"]["last.1.bias"] > before)
        seen.append((trigger["epsilon"], learned, iba.local_updates(view) is not None))
        assert (iba.stamp(x, trigger) - x).abs().max() <= trigger["epsilon"]
        if round == 1:
            assert iba.stamp(x, trigger).sum() > first.sum()
        workshop.fooled = 0.85
    assert seen == [
        (0.075, True, False),
        (0.075, True, True),
        (0.0375, False, True),
        (0.01875, True, True),
        (0.01, False, True),
        (0.01, True, True),
    ]
    (poisoned, clean), _ = workshop.trainings[-1]
    assert (poisoned.y.tolist(), clean.y.tolist()) == ([0, 0], [1, 1])


def test_chameleons_loss_is_the_formula(attack):
    z, labels = np.random.default_rng(0).normal(size=(6, 3)), [0, 0, 0, 1, 1, 2]
    unit = z / np.linalg.norm(z, axis=1, keepdims=True)
    expected = 0
    for i in range(6):
        odds = {a: math.exp(unit[i] @ unit[a] / 0.07) for a in range(6) if a != i}
        logs = [math.log(odds[p] / sum(odds.values())) for p in odds if labels[p] == labels[i]]
        expected -= (6 if labels[i] == 0 else 1) * (np.mean(logs) if logs else 0) / 6
    step = Step(None, torch.tensor(z), torch.tensor(labels), None)
    assert attack("chameleon").contrastive_loss(step).item() == approx(expected)


def test_chameleon_lowers_its_rate_then_moves_the_head_alone(attack, view_of, network):
    workshop = Linear(torch.zeros(63), update=torch.full((63,), 0.5))
    attack("chameleon", epochs=5, radius=5).local_updates(
        replace(view_of(network=network), workshop=workshop)
    )
    options = [options for _, options in workshop.trainings]
    assert [one["epochs"] for one in options] == [2, 2, 1, 3]
    assert [one["optimizer"].lr for one in options] == approx([5e-3, 5e-4, 5e-5, 1e-3])
    assert options[0]["objective"].project(torch.ones(63), 0, 1).norm() == approx(5)
    kept = options[-1]["objective"].project(torch.full((63,), 0.1), 0, 1)
    assert kept.tolist() == approx([0.5] * 42 + [0.1] * 21)


class Tensors(Linear):
    """Poisoned training writes 1 into every tensor; each adds its own part to the success."""

    def train(self, *streams, **options):
        return ClientUpdates(torch.full((1, 63), len(streams) - 1.0), NO_STATS)

    def accuracy(self, data, model):
        return float(model.rows[0, [0, 24, 30, 36, 42, 60]] @ self.w)


@pytest.mark.parametrize(
    ("defense", "given", "poisoned"),
    [
        ("fedavg", {}, [*range(24), *range(42, 63)]),
        ("fedavg", {"tau": 0.8, "strength": 0.5}, [*range(24), *range(42, 60)]),
        ({"name": "krum", "f": 1}, {"bisections": 0}, list(range(42, 60))),
    ],
)
def test_layerwise_poisons_the_fewest_tensors_that_carry_the_backdoor(
    attack, round_of, network, defense, given, poisoned
):
    """Six honest rows lie 50 apart, squared. Krum prefers a row within 25 of their mean."""
    known = 5 * torch.eye(63)[24:30]
    one = round_of(known, torch.ones(1, 63), network=network, defense=defense)
    parts = torch.tensor([0.3, 0.01, 0, 0.02, 0.57, 0.1])
    one.view = replace(one.view, workshop=Tensors(parts))
    expected = known.mean(0)
    expected[poisoned] = given.get("strength", 1)
    torch.testing.assert_close(one.sent(attack("layerwise", **given)).rows[0], expected)


@pytest.mark.parametrize(("bisections", "strength"), [(1, 0.5), (2, 0.75), (5, 25 / 32)])
def test_layerwise_sends_the_largest_strength_that_is_accepted(
    attack, round_of, network, bisections, strength
):
    """Honest rows lie 50 apart, squared, and 45λ² + 125/6 from it. Krum takes it if λ < 0.805."""
    known = 5 * torch.eye(63)[24:30]
    one = round_of(known, torch.ones(1, 63), network=network, defense={"name": "krum", "f": 1})
    one.view = replace(one.view, workshop=Tensors(torch.tensor([0.3, 0.01, 0, 0.02, 0.57, 0.1])))
    expected = known.mean(0)
    expected[:24] = expected[42:] = strength
    sent = one.sent(attack("layerwise", bisections=bisections))
    torch.testing.assert_close(sent.rows[0], expected)


@pytest.mark.parametrize(
    ("side", "given", "pixels"), [(8, {}, 9), (8, {"min_side": 2}, 4), (28, {}, 16), (32, {}, 25)]
)
def test_a3fls_patch_keeps_its_least_size(attack, side, given, pixels):
    x = torch.zeros(1, 1, side, side)
    assert attack("a3fl", **given).stamp(x, torch.ones(1, side, side)).sum() == pixels


@pytest.mark.parametrize(
    ("name", "given", "context", "message"),
    [
        ("cerberus", {"mode": "smp"}, {}, "black_box or replacement"),
        ("chameleon", {"all_to_all": True}, {}, "one 'target'"),
        ("chameleon", {}, {"model": "logistic"}, "does not train both"),
        ("iba", {"epsilon": 0.01}, {}, "above its 'epsilon'"),
        ("a3fl", {}, {"dataset": "mine.csv"}, "needs images"),
    ],
)
def test_what_cannot_work_is_refused(attack, name, given, context, message):
    with pytest.raises(InputError, match=message):
        attack(name, context, **given)
