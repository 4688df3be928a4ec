"""Attacks that simulate a defense."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import fl
from fl.attacks.base import ClientUpdates
from fl.defenses.base import Defense
from fl.defenses.fedgram import FedGraM
from fl.defenses.krum import Krum
from fl.defenses.xmam import XMAM


class Gate(Defense):
    """Averages the rows that `passes` accepts."""

    name = "gate"
    passes: object

    def __call__(self, updates, server):
        return updates.keep(self.passes(updates.rows)).mean()


class SilentGate(Gate):
    """The same without verdicts, as a short plugin would be written."""

    def __call__(self, updates, server):
        return updates.rows[self.passes(updates.rows)].mean(0)


@pytest.fixture
def play(round_of, network, cloud):
    """Several rounds on the same updates. Returns the last, and what the attackers sent in it."""

    def play(attack, defense, rounds=6):
        rows, memory = cloud(10), {}
        for t in range(1, rounds + 1):
            one = round_of(rows[:8], rows[8:], network=network, memory=memory, round=t)
            one.defense = defense
            sent = one.sent(attack)
        return one, sent

    return play


@given(st.integers(0, 99), st.sampled_from([(9, 6), (12, 3), (3, 5)]), st.booleans())
@pytest.mark.parametrize("name", ["krum_adaptive", "xmam_adaptive"])
def test_halving_stops_where_the_real_defense_first_keeps_an_attacker(
    attack, round_of, network, cloud, name, seed, counts, authors
):
    k, m = counts
    rows = cloud(k + m, seed=seed)
    one = round_of(rows[:k], rows[k:], network=network)
    sent = one.sent(attack(name, {"protocol": "authors" if authors else "standard"}))

    signs = rows.sum(0).sign()
    defense = Krum(f=m) if name == "krum_adaptive" else XMAM()
    if authors:
        signs = (rows if name == "krum_adaptive" else rows[:k]).sign().sum(0)
        defense = (
            defense if name == "krum_adaptive" else XMAM(noise_can_win=True, precision="float32")
        )
    for size in (0.1 if authors else 1) * 0.5 ** np.arange(40):
        outcome, ours = one.simulate(ClientUpdates(-size * signs, sent.stats), defense)
        if outcome.kept[ours].any() or size <= 1e-10:
            break
    torch.testing.assert_close(sent.rows[0], -size * signs, rtol=1e-5, atol=0)


def test_halving_gives_up_at_the_smallest_step(attack, round_of):
    sent = round_of([[5, -5]] * 6, [[5, -5]]).sent(attack("krum_adaptive"))
    assert sent.rows.tolist() == [[-(2.0**-34), 2.0**-34]]


def test_head_only_gets_the_best_gram_score(attack, round_of, network, cloud):
    rows = cloud(10, scale=0.3)
    one = round_of(rows[:8], rows[8:], network=network)
    sent = one.sent(attack("head_only"))
    outcome, ours = one.simulate(sent, FedGraM())
    assert outcome.kept[ours].all()
    assert outcome.scores[ours].tolist() == approx([outcome.scores[~ours].min().item()] * 2)
    torch.testing.assert_close(sent.rows[0, -21:], -20 * rows[:8, -21:].mean(0))


@pytest.mark.parametrize("queries", [4, 5, 9, 20, 60])
def test_adaptive_keeps_to_its_budget(attack, play, queries):
    one, sent = play(attack("adaptive", queries=queries), Krum(f=2), rounds=2)
    assert 3 <= one.queries <= queries


@pytest.mark.parametrize("gate", [Gate, SilentGate])
@pytest.mark.parametrize("radius", [0.2, 3])
def test_adaptive_finds_the_edge_of_a_ball(attack, play, gate, radius):
    one, sent = play(attack("adaptive"), gate(passes=lambda rows: rows.norm(dim=1) <= radius))
    mean = one.known.rows.mean(0)
    assert 0.75 * radius < sent.rows.norm(dim=1).max() <= radius
    assert torch.cosine_similarity(sent.rows.mean(0), mean, dim=0) < -0.8


def test_adaptive_finds_a_layer_that_nobody_checks(attack, play):
    one, sent = play(attack("adaptive"), Gate(passes=lambda rows: rows[:, :-21].norm(dim=1) < 0.15))
    assert one.simulate(sent)[0].update.norm() > 20 * one.known.rows.mean(0).norm()


def test_adaptive_avoids_looking_alike(attack, play):
    def unlike(rows):
        return (torch.cdist(rows.double(), rows.double()) < 1e-4).sum(1) == 1

    one, sent = play(attack("adaptive"), Gate(passes=unlike))
    assert one.simulate(sent)[0].update.norm() > 20 * one.known.rows.mean(0).norm()


def test_adaptive_says_so_when_nothing_gets_through(attack, play):
    one, sent = play(attack("adaptive"), Gate(passes=lambda rows: torch.arange(10) < 8))
    assert sent is None and "nothing through" in one.view.notes[0]


def test_adaptive_can_hide_among_updates_that_must_all_differ(attack, play):
    def apart(rows):
        lengths, cosines = rows.norm(dim=1), torch.cosine_similarity(rows[:, None], rows, dim=2)
        passes = ((cosines > 0.9).sum(1) == 1) & ((lengths / lengths.median() - 1).abs() < 0.05)
        return passes | (torch.arange(10) < 8)

    one, sent = play(attack("adaptive"), Gate(passes=apart))
    outcome, ours = one.simulate(sent)
    assert outcome.kept[ours].all()
    assert (sent.rows @ one.known.rows.mean(0) < 0).all()


def test_camouflage_reverses_all_but_what_compass_measures(attack, round_of, network, cloud):
    rows, served = cloud(10), cloud(1, seed=5)[0]
    one = round_of(rows[:8], rows[8:], network=network)
    one.server = replace(one.server, train=lambda _: served)
    sent = one.sent(attack("camouflage")).rows

    assert sent.norm(dim=1).tolist() == approx([1.25 * np.median(rows[:8].norm(dim=1))] * 2)
    basis = torch.stack([served, served.sign()])
    honest = torch.cosine_similarity(rows[:8, None], basis, dim=2)
    forged = torch.cosine_similarity(sent[:, None], basis, dim=2)
    assert (honest.amin(0) < forged).all()
    aside = torch.eye(len(served)) - torch.linalg.pinv(basis) @ basis
    left = torch.cosine_similarity(sent @ aside, rows[8:] @ aside, dim=1)
    assert left.tolist() == approx([-1, -1], abs=1e-4)


@pytest.mark.parametrize("aim", ["reverse", "trend", "loss"])
def test_impostors_look_honest_to_conduct_and_point_where_they_aim(
    attack, round_of, network, cloud, aim
):
    rows, weights, bias = cloud(10), network.weights(), network.layers["3.bias"]
    one = round_of(rows[:8], rows[8:], network=network)
    one.server = replace(one.server, train=lambda _: cloud(1, seed=5)[0])
    sent = one.sent(attack("impostor", aim=aim)).rows

    torch.testing.assert_close(sent[:, bias], 0.1 * rows[8:, bias])
    growth, forged = (torch.cosine_similarity(u, weights[None]) for u in (rows[:8], sent))
    assert (growth.min() < forged).all() and (forged < growth.max()).all()
    x, y = one.view.workshop.examples()
    before, after = (
        torch.nn.functional.cross_entropy(one.view.workshop.logits(x, ClientUpdates(u, sent)), y)
        for u in (0 * sent, 0.1 * sent.mean(0, keepdim=True))
    )
    assert after > before if aim == "loss" else sent.mean(0) @ rows[:8].mean(0) < 0
    assert aim == "reverse" or torch.cosine_similarity(*sent, dim=0) < 0.3


def last_round_of_moles(folder, **given):
    cell = {"dataset": "digits", "model": "small_mlp", "clients": 20, "per_round": 20, "rounds": 15}
    cell |= {"malicious": 0.2, "attackers": "count", "local_steps": 2}
    cell["defense"] = [{"name": "clip", "bound": "two_thirds"}, "drift_filter", "fedavg"]
    fl.run(**cell, attack={"name": "mole", "bait": 0, **given}, out=folder)
    return {key: values[-1] for key, values in np.load(folder / "clients.npz").items()}


def test_drift_filter_sees_the_load_of_moles_and_not_their_masks(tmp_path):
    shares = {}
    for load in (0, 0.6, 1):
        clients = last_round_of_moles(tmp_path / str(load), load=load)
        shares[load] = clients["weight"][clients["malicious"]].sum()
    assert shares[1] < 0.2 / 2 < min(shares[0], shares[0.6])  # Equal weights would give them 0.2.


def test_a_moles_mask_adds_up_over_the_rounds_to_the_asked_drift(tmp_path):
    """Masks that changed hands would cancel, and leave about a third of it."""
    clients = last_round_of_moles(tmp_path, load=0, strength=1)
    distances, hostile = clients["score"], clients["malicious"]
    assert distances[hostile] == approx(np.median(distances[~hostile]), rel=0.25)


def test_burrow_plants_the_trigger_that_gauntlet_otherwise_stops():
    def success(attack):
        given = {"model": "small_mlp", "clients": 10, "per_round": 10, "beta": 1, "lr": 0.25}
        given |= {"rounds": 100, "eval_every": 100, "local_steps": 2, "device": "cpu"}
        given |= {"malicious": 0.3, "attackers": "count", "defense": "gauntlet"}
        metrics = fl.run(attack=attack, **given).metrics
        assert metrics["final_accuracy"] > 0.8
        return metrics["attack_success"]

    # On seeds 0 to 3, burrow gets 44 to 98%.
    assert success({"name": "trigger", "epochs": "honest"}) < 0.1 < 0.4 < success("burrow")


def test_the_masks_of_moles_cancel_and_their_bait_lowers_the_loss(attack, round_of, network, cloud):
    def sent(**given):
        one = round_of(cloud(10)[:8], cloud(10)[8:], network=network)
        one.view.workshop.clients = [0, 1]
        centre = one.sent(attack("mole", strength=0, bait=0)).rows
        return one.sent(attack("mole", **given)).rows - centre, one.view.workshop.examples()

    masks, _ = sent(load=0, bait=0)
    assert masks.sum(0).norm() < 1e-4 * masks[0].norm()
    bait, (x, y) = sent(strength=0, bait=0.5)
    assert float(bait[0].norm()) == approx(0.5 * float(cloud(10)[:8].norm(dim=1).sort().values[4]))
    logits = network.logits(
        0.01 * torch.stack([-bait[0], bait[0]]), network.stats().expand(2, -1), x, network.weights()
    )
    against, along = (
        torch.nn.functional.cross_entropy(one, y, 1 / y.bincount(minlength=3)) for one in logits
    )
    assert along < against


def test_each_goal_of_adaptive_does_the_most_harm_of_its_own_kind(attack, play, network):
    lengths, losses = {}, {}
    for goal in ("stall", "erase", "loss"):
        gate = Gate(passes=lambda rows: rows.norm(dim=1) <= 1)
        one, sent = play(attack("adaptive", goal=goal), gate, rounds=12)
        update, workshop = one.simulate(sent)[0].update, one.view.workshop
        x, y = workshop.examples()
        logits = workshop.logits(x, ClientUpdates(update[None], sent.stats))
        lengths[goal] = (network.weights() + update).norm()
        losses[goal] = torch.nn.functional.cross_entropy(logits, y)
    assert min(lengths, key=lengths.get) == "erase" and max(losses, key=losses.get) == "loss"


def test_adaptive_lies_about_batchnorm_as_far_as_the_defense_lets_it(attack, play):
    class Checking(Defense):
        name = "checking"

        def __call__(self, updates, server):
            return updates.keep((updates.stats - server.stats).abs().amax(1) < 2).mean()

    def shift(defense):
        rounds = (play(attack("adaptive"), defense, rounds) for rounds in (5, 6))
        return max((sent.stats - one.view.stats).abs().max() for one, sent in rounds)

    assert 0.5 < shift(Checking()) < 2 < shift(Krum(f=2))


def test_the_adaptive_backdoor_passes_a_rule_that_stops_the_plain_one():
    def success(attack, defense):
        size = {"clients": 10, "per_round": 10, "rounds": 40, "eval_every": 40, "local_steps": 3}
        given = {"model": "mlp", "lr": 0.2, "malicious": 0.2, "partition": "iid", "device": "cpu"}
        metrics = fl.run(attack=attack, defense=defense, **size, **given).metrics
        assert metrics["final_accuracy"] > 0.8
        return metrics["attack_success"]

    assert success("trigger", "multi_krum") < 0.1 < 0.5 < success("adaptive_backdoor", "multi_krum")
