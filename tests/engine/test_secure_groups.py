"""`secure_groups`: what the defense sees, what is recorded, and what is refused."""

import math

import numpy as np
import pytest
import torch

import fl
from fl.attacks.base import ClientUpdates
from fl.defenses.base import Server
from fl.defenses.fedavg import FedAvg
from fl.defenses.median import Median
from fl.engine.groups import defend_groups, draw_groups
from fl.settings.resolve import resolve
from fl.store.folder import CellFolder
from fl.store.identity import Cell

GROUPS = np.array([0, 1, 2, 0, 1, 2, 0])
ROWS = [1.0, 10, 100, 2, 20, 200, 6]


def on_groups(defense, rows, **server):
    rows, sizes = torch.tensor(rows)[:, None], torch.arange(1, 8)
    view = Server(1, torch.arange(7), sizes, None, torch.zeros(1), None, **server)
    return defend_groups(defense, ClientUpdates(rows, 2 * rows), view, GROUPS)


@pytest.fixture
def seen(monkeypatch):
    """The arguments of each call of FedAvg."""
    calls, mean = [], FedAvg.__call__
    monkeypatch.setattr(
        FedAvg, "__call__", lambda _, *given: calls.append(given) or mean(_, *given)
    )
    return calls


def test_a_rule_works_on_the_means_of_the_groups():
    out = on_groups(Median(), ROWS)  # The means are 3, 15 and 150.
    assert (out.update.item(), out.stats.item()) == (15, 30)


def test_the_mean_gives_each_client_its_usual_share():
    assert on_groups(FedAvg(), ROWS).shares.tolist() == pytest.approx([1 / 7] * 7)
    out = on_groups(FedAvg(), ROWS, by_size=True)
    assert out.shares.tolist() == pytest.approx(np.arange(1, 8) / 28)
    assert out.update.item() == pytest.approx(np.average(ROWS, weights=range(1, 8)))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_an_update_that_is_not_finite_spoils_its_group_and_no_other(bad):
    out = on_groups(FedAvg(), [*ROWS[:4], bad, *ROWS[5:]])
    assert out.finite.tolist() == (GROUPS != 1).tolist()
    assert out.update.item() == pytest.approx(309 / 5)


def test_no_group_is_short_and_each_round_has_new_ones():
    settings = resolve({"secure_groups": 4})
    for count in range(4, 30):
        sizes = np.bincount(draw_groups(settings, 1, count))
        assert len(sizes) == count // 4 and sizes.min() >= 4 and np.ptp(sizes) <= 1
    draws = [(1, False), (2, False), (1, True)]
    assert len({tuple(draw_groups(settings, t, 20, guess)) for t, guess in draws}) == 3


@pytest.mark.parametrize(
    "more",
    [{}, {"weighting": "size"}, {"model": "resnet8"}, {"model": "resnet8", "protocol": "authors"}],
    ids=str,
)
def test_fedavg_trains_the_same_model_in_groups(tiny, more, device):
    cell = tiny | more | {"rounds": 1, "device": device}
    plain, grouped = (fl.run(**cell, secure_groups=size).model for size in (None, 3))
    torch.testing.assert_close(grouped.state_dict(), plain.state_dict(), atol=1e-5, rtol=1e-4)


def test_the_defense_sees_nothing_of_a_single_client(tiny, seen):
    cell = tiny | {"rounds": 1, "model": "resnet8"}
    fl.run(**cell)
    fl.run(**cell, secure_groups=3)
    (single, everyone), (updates, server) = seen
    groups = torch.from_numpy(draw_groups(resolve(cell | {"secure_groups": 3}), 1, 8))
    for name in ("rows", "stats"):
        means = [getattr(single, name)[groups == group].mean(0) for group in (0, 1)]
        torch.testing.assert_close(getattr(updates, name), torch.stack(means))
    assert server.sizes.tolist() == [everyone.sizes[groups == group].sum() for group in (0, 1)]
    assert server.clients is None and updates.round_clients is None
    assert updates.sources.shape == (2, 2)


def test_an_attacks_copy_of_the_defense_works_on_groups_too(tiny, seen):
    attack = {"name": "optimized_ipm", "queries": 3}
    fl.run(**tiny, attackers="count", attack=attack, secure_groups=2)
    assert len(seen) > tiny["rounds"] and {len(updates) for updates, _ in seen} == {4}


def test_too_few_clients_send_nothing(tiny, seen):
    rounds = fl.run(**tiny | {"rounds": 12}, client_dropout=0.5, secure_groups=4).rounds
    assert set(rounds.dropped_out) <= {0, 1, 2, 3, 4, 8} and (rounds.dropped_out == 8).any()
    assert len(seen) == (rounds.dropped_out < 8).sum()
    assert all(server.members.min() >= 4 for _, server in seen)


def test_the_oracle_drops_whole_groups(tiny, tmp_path):
    cell = tiny | {"attack": "sign_flip", "attackers": "count", "secure_groups": 2}
    result = fl.run(**cell, defense="oracle", out=tmp_path)
    clients = CellFolder(tmp_path).read_clients()
    for t, (malicious, kept) in enumerate(zip(clients["malicious"], clients["kept"], strict=True)):
        groups = draw_groups(resolve(cell), t + 1, 8)
        assert kept.tolist() == (~np.isin(groups, groups[malicious])).tolist()
    assert result.metrics["tpr"] == 1 and result.metrics["fpr"] > 0


def test_attackers_who_spoil_every_group_do_not_make_the_cell_diverge(tiny):
    @fl.register
    class Spoiler(fl.Attack):
        name = "spoiler"

        def rewrite(self, trained, view):
            return trained.own.rows * math.nan, trained.own.stats

    result = fl.run(**tiny, attack="spoiler", attackers="count", secure_groups=8)
    assert result.status == "done" and result.rounds.non_finite.tolist() == [8, 8]
    assert fl.run(**tiny, lr=1e30, secure_groups=4).status == "diverged"


def test_the_default_f_is_counted_in_groups():
    cell = {"per_round": 100, "attackers": "count", "secure_groups": 4, "defense": "trimmed_mean"}
    # Of 25 groups, 30% is 7 and the most that the rule allows is 12.
    assert [resolve(cell | {"malicious": m}).defense.f for m in (0.02, 0.1, 0.3)] == [7, 10, 12]


def test_the_remark_on_f_counts_groups(tiny):
    cell = tiny | {"attack": "sign_flip", "attackers": "count", "malicious": 0.5}
    remarks = fl.run(**cell, defense="trimmed_mean", secure_groups=2).remarks
    assert "allows for 1 groups with an attacker (f=1), and 2 of 2 rounds" in " ".join(remarks)
    assert not fl.run(**cell | {"per_round": 2}, secure_groups=2).remarks


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"secure_groups": 51}, "no group could be filled"),
        ({"secure_groups": 0}, "secure_groups"),
        ({"dp": {"clip": 1, "noise": 1}}, "clip each client's update"),
        ({"defense": {"name": "fedavg", "weighted": True}}, "Set weighting: size"),
        ({"defense": {"name": "krum", "f": 5}}, "is 10.*smaller secure_groups"),
    ],
)
def test_what_cannot_work_on_sums_is_refused(given, message):
    with pytest.raises(fl.InputError, match=message):
        resolve({"secure_groups": 5} | given)


def test_groups_of_one_are_the_plain_cell():
    assert Cell.of({"secure_groups": 1}).id == Cell.of({}).id != Cell.of({"secure_groups": 2}).id


def test_a_cell_in_groups_resumes(tiny, tmp_path, stop, assert_ends_as_unbroken):
    cell = tiny | {"rounds": 3, "attack": "lie", "defense": "median", "secure_groups": 2}
    stop(cell | {"client_dropout": 0.2}, tmp_path / "cell", after=2)
    assert_ends_as_unbroken(cell | {"client_dropout": 0.2}, tmp_path / "cell")
