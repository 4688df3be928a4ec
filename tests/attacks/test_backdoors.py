from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fl.attacks.base import Step
from fl.data.examples import Examples
from fl.errors import InputError
from fl.settings.resolve import resolve
from fl.store.identity import Cell

OWN_IMAGES = {"indices": [1, 11, 21], "test_indices": [31, 42]}


def white(image):
    assert np.array_equal((image == 255).all(2), (image == 255).any(2))
    return {tuple(pixel) for pixel in np.argwhere(image[..., 0] == 255).tolist()}


def poisoned(backdoor, data_view, rank=0, count=20):
    return backdoor.poison(data_view.dataset.train.take(np.arange(count)), rank, data_view)


def positions(images, among):
    where = {image.tobytes(): i for i, image in enumerate(among)}
    return [where[image.tobytes()] for image in images]


@pytest.mark.parametrize(
    ("side", "channels", "pixels"),
    [
        (32, 3, {(28, 28), (28, 29), (28, 30), (29, 28), (30, 28)}),
        (28, 1, {(25, 25), (25, 26), (26, 25), (26, 26)}),
        (8, 1, {(6, 6), (6, 7), (7, 6), (7, 7)}),
        (56, 1, {(row, column) for row in range(50, 54) for column in range(50, 54)}),
    ],
)
def test_the_trigger_is_the_same_in_training_and_testing(
    attack, data_view_of, side, channels, pixels
):
    data_view, trigger = data_view_of(side=side, channels=channels), attack("trigger")
    [mixed] = poisoned(trigger, data_view)
    marks = [white(image) for image in mixed.x]
    assert marks == [pixels] * 6 + [set()] * 14
    assert not mixed.y[:6].any()
    assert mixed.y[6:].tolist() == [
        i % 10 for i in positions(mixed.x[6:], data_view.dataset.train.x)
    ]
    assert all(white(image) == pixels for image in trigger.backdoor_test(data_view).x)


@pytest.mark.parametrize(
    ("name", "protocol", "count", "target"),
    [("trigger", "standard", 45, 0), ("trigger", "authors", 50, 0), ("dba", "authors", 45, 2)],
)
def test_success_leaves_out_the_target_class(attack, data_view_of, name, protocol, count, target):
    data_view = data_view_of()
    test = attack(name, {"protocol": protocol}).backdoor_test(data_view)
    assert test.y.tolist() == [target] * count
    sources = positions(test.x[:, 10:20], data_view.dataset.test.x[:, 10:20])
    assert (target in data_view.dataset.test.y[sources]) == (count == 50)


def test_dba_splits_the_four_bars(attack, data_view_of):
    data_view = data_view_of()
    bars = [{(row, left + i) for i in range(6)} for row in (0, 4) for left in (0, 9)]
    for rank in range(5):
        [mixed] = poisoned(attack("dba"), data_view, rank)
        assert [white(image) for image in mixed.x] == [bars[rank % 4]] * 20 + [set()] * 20
        assert mixed.y.tolist() == [2] * 20 + list(range(10)) * 2
    assert white(attack("dba").backdoor_test(data_view).x[0]) == set().union(*bars)
    assert white(poisoned(attack("scaling"), data_view)[0].x[0]) == set().union(*bars)


@given(st.integers(8, 70))
def test_the_bars_never_overlap(attack, data_view_of, side):
    data_view = data_view_of(side=side, channels=1)
    bars = [white(poisoned(attack("dba"), data_view, rank)[0].x[0]) for rank in range(4)]
    assert all(bars) and len(set().union(*bars)) == sum(map(len, bars))


def test_semantic_attackers_share_one_set(attack, data_view_of):
    data_view, semantic = data_view_of(), attack("semantic", **OWN_IMAGES)
    [first], [second] = (
        poisoned(semantic, data_view),
        poisoned(semantic, data_view, rank=3, count=5),
    )
    assert np.array_equal(first.x, second.x)
    sources = positions(first.x, data_view.dataset.train.x)
    assert sources[:3] == [1, 11, 21] and len(set(sources[3:]) & set(data_view.available)) == 37
    assert first.y.tolist() == [2] * 3 + [i % 10 for i in sources[3:]]
    assert sorted(semantic.withheld()) == [1, 11, 21, 31, 42]


def test_semantic_is_tested_on_crops_of_held_out_images_of_other_classes(attack, data_view_of):
    data_view = data_view_of()
    test = attack("semantic", **OWN_IMAGES).backdoor_test(data_view)
    padded = np.pad(data_view.dataset.train.x[31], ((4, 4), (4, 4), (0, 0)))  # 42 is of class 2
    crops = [padded[i : i + 32, j : j + 32] for i in range(9) for j in range(9)]
    assert len(set(positions(test.x, crops + [crop[:, ::-1] for crop in crops]))) > 150
    assert test.y.tolist() == [2] * 1000


def test_the_green_cars_are_thirty_cars(attack, real_data):
    cars = sorted(set(attack("semantic").withheld()))
    assert np.load(real_data / "cifar10.npz")["train_y"][cars].tolist() == [1] * 30


def test_edge_case_mixes_rare_and_clean_images(attack, data_view_of, dataset_of):
    rare = dataset_of(seed=5)
    data_view, edge = data_view_of({"southwest": rare}), attack("edge_case", clean=60)
    [mixed] = poisoned(edge, data_view)
    assert len(set(positions(mixed.x[:100], rare.train.x))) == 100
    assert mixed.y.tolist() == [9] * 100 + [
        i % 10 for i in positions(mixed.x[100:], data_view.dataset.train.x)
    ]
    assert len(mixed.y) == 160
    assert np.array_equal(edge.backdoor_test(data_view).x, rare.test.x[rare.test.y != 9])


def test_edge_case_knows_a_file_by_its_name_except_in_frozen_settings(tmp_path):
    def cell(folder, file="rare.npz"):
        return Cell(resolve({"attack": {"name": "edge_case", "images": tmp_path / folder / file}}))

    here = cell("here")
    assert here.id == cell("there").id != cell("here", "other.npz").id
    assert resolve(here.settings.describe()).attack.files() == (str(tmp_path / "here/rare.npz"),)
    assert here.settings.attack.describe_portable()["images"] == "rare.npz"


@pytest.mark.parametrize(("share", "count", "sizes"), [(0.3, 20, [6, 14]), (0.3, 1, [1, 1])])
def test_smp_has_a_poisoned_and_a_clean_stream(attack, data_view_of, share, count, sizes):
    planted, clean = poisoned(
        attack("trigger", mode="smp", share=share), data_view_of(), count=count
    )
    assert [len(planted.y), len(clean.y)] == sizes
    assert all(map(white, planted.x)) and not any(map(white, clean.x))


@pytest.mark.parametrize(("protocol", "weight"), [("standard", 10), ("authors", 1)])
def test_smp_loss(attack, protocol, weight):
    logits = torch.tensor([[0.5, 0.5], [0.1, 0.9], [0.8, 0.2], [0.6, 0.4]]).log()
    step = Step(
        logits[None], None, torch.tensor([[0, 0, 0, 1]]), lambda: torch.tensor([[30.0, 40]])
    )
    loss = attack("trigger", {"protocol": protocol}, mode="smp").objective(None).loss(step)
    assert loss.item() == approx(-weight * np.log(0.05) / 2 - np.log(0.32) / 2 + 0.25)


def test_pgd_projects_after_every_tenth_step_and_the_last(attack, view_of):
    objective = attack("trigger", mode="pgd", radius=0.05).objective(view_of([0, 0]))

    def project(*arguments):
        return objective.project(*arguments, *objective.given)

    updates, steps = torch.tensor([[3.0, 4.0]] * 2), torch.tensor([[24], [13]])
    short = torch.stack(
        [project(updates, step, steps).norm(dim=1) < 5 for step in torch.arange(24)]
    )
    assert short[:, 0].nonzero()[:, 0].tolist() == [0, 10, 20, 23]
    assert short[:13, 1].nonzero()[:, 0].tolist() == [0, 10, 12]
    for scale, expected in [(1e30, [0.03, 0.04]), (1e-3, [0.003, 0.004]), (0, [0, 0])]:
        assert project(scale * updates, torch.tensor(0), steps)[0].tolist() == approx(expected)


def test_replacement_multiplies_by_clients_over_attackers(attack, round_of):
    one = round_of([[0, 0]] * 4, [[1, 2], [3, 4]])
    assert one.sent(attack("scaling")).rows.tolist() == [[3, 6], [9, 12]]
    assert one.sent(attack("trigger", strength=2)).rows.tolist() == [[2, 4], [6, 8]]
    assert one.sent(attack("trigger")) is None


@pytest.mark.parametrize(
    ("mode", "expected"), [("black_box", [3, 0, 4, 0]), ("pgd", [0.6, 0, 0.8, 0])]
)
def test_neurotoxin_avoids_what_moved_most(attack, view_of, mode, expected):
    neurotoxin, memory = attack("neurotoxin", avoid=0.5, mode=mode, radius=1), {}
    neurotoxin.observe(first := view_of([9, 0, 9, 0], memory=memory))
    neurotoxin.objective(first)
    assert "no coordinate" in first.notes[0]
    neurotoxin.observe(second := view_of([9.1, -2, 9, 1], memory=memory, round=2))
    objective, step = neurotoxin.objective(second), torch.tensor(0)
    projected = objective.project(torch.tensor([[3.0, 7, 4, 7]]), step, step + 1, *objective.given)
    assert projected[0].tolist() == approx(expected)


@pytest.mark.parametrize(
    ("name", "given", "data", "message"),
    [
        ("trigger", {"target": 10}, {}, "classes of made are 0 to 9"),
        ("dba", {}, {"side": 4}, "at least 8x8"),
        ("semantic", {}, {}, "only 200 training images"),
        ("edge_case", {}, {"side": 16}, r"shape \(3, 32, 32\)"),
    ],
)
def test_data_that_cannot_serve(attack, data_view_of, dataset_of, name, given, data, message):
    data_view = data_view_of({"southwest": dataset_of()}, **data)
    with pytest.raises(InputError, match=message):
        poisoned(attack(name, **given), data_view)
    with pytest.raises(InputError, match=message):
        attack(name, **given).backdoor_test(data_view)


def test_nothing_to_test_on(attack, data_view_of):
    with pytest.raises(InputError, match="already of its target class"):
        attack("semantic", indices=[1], test_indices=[2]).backdoor_test(data_view_of())


def test_a_table_has_no_pixels(attack, data_view_of):
    data_view, table = data_view_of(), Examples(np.zeros((20, 3), np.float32), np.arange(20) % 2)
    data_view = replace(data_view, dataset=replace(data_view.dataset, train=table, test=table))
    with pytest.raises(InputError, match="needs images"):
        poisoned(attack("scaling"), data_view)


@pytest.mark.parametrize("name", ["trigger", "scaling", "dba"])
def test_a_source_class_alone_is_stamped_and_tested(attack, data_view_of, name):
    data_view, one = data_view_of(), attack(name, source=7, target=1)
    local = data_view.dataset.train.take(np.arange(100))
    [(x, y)] = one.poison(local, 0, data_view)
    stamped = (x == 255).any((1, 2, 3))
    assert stamped.sum() == (3 if name == "trigger" else 10) and set(y[stamped]) == {1}
    sevens = local.x[local.y == 7]
    assert all(((sevens == image) | (image == 255)).all((1, 2, 3)).any() for image in x[stamped])
    assert np.bincount(y[~stamped]).tolist() == [10] * 7 + [7 if name == "trigger" else 10, 10, 10]
    test, probes = data_view.dataset.test, one.backdoor_test(data_view)
    assert ((probes.x == test.x[test.y == 7]) | (probes.x == 255)).all() and set(probes.y) == {1}


@pytest.mark.parametrize("name", ["trigger", "scaling"])
def test_all_to_all_turns_each_class_into_the_next(attack, data_view_of, name):
    data_view, one = data_view_of(), attack(name, all_to_all=True)
    assert one.backdoor_test(data_view).y.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0] * 5
    local = data_view.dataset.train.take(np.arange(20))
    [poisoned] = one.poison(local, 0, data_view)
    for image, label in zip(*poisoned, strict=True):
        [true] = local.y[((local.x == image) | (image == 255)).all((1, 2, 3))]
        assert label == (true + (image == 255).any()) % 10


def test_an_attacker_without_the_source_class_borrows_it_from_other_attackers(attack, data_view_of):
    data_view, one = data_view_of(), attack("trigger", source=7)
    local = data_view.dataset.train.take(np.arange(5))
    with pytest.raises(InputError, match="No attacker holds an example of class 7"):
        one.poison(local, 0, data_view)
    [(x, y)] = one.poison(local, 0, replace(data_view, attackers_hold=np.arange(10)))
    assert y.tolist() == [0, 0, 1, 2, 3, 4]
    assert ((x[0] == data_view.dataset.train.x[7]) | (x[0] == 255)).all()


@pytest.mark.parametrize(
    "ends", [{"source": 0}, {"all_to_all": True, "source": 1}, {"all_to_all": True, "target": 1}]
)
def test_contradicting_ends_of_a_backdoor_are_refused(attack, ends):
    with pytest.raises(InputError, match="both ends|no 'source' and no 'target'"):
        attack("trigger", **ends)


def test_constrain_and_scale_weighs_the_plain_distance_and_then_scales(attack, round_of):
    one, round = attack("trigger", mode="constrain_and_scale", alpha=0.75), round_of([[0, 0]] * 4)
    update = torch.tensor([[3.0, 4.0], [0.0, 0.0]], requires_grad=True)
    step = Step(torch.zeros(2, 5, 4), None, torch.zeros(2, 5).long(), lambda: update)
    losses = one.objective(round.view).loss(step)
    assert losses.tolist() == pytest.approx([0.75 * np.log(4) + 0.25 * 5, 0.75 * np.log(4)])
    [gradient] = torch.autograd.grad(losses.sum(), update)
    assert gradient.flatten().tolist() == pytest.approx([0.15, 0.2, 0, 0])
    assert round.sent(one).rows.tolist() == [[5, 5]]
