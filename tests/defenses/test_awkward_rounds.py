import math

import pytest
import torch

import fl


def test_tied_scores_keep_the_earlier_clients(bench):
    rows = bench.direction.expand(10, -1)
    for spec, count in (("fedgram", 7), ("krum", 1), ("multi_krum", 7), ("roni", 7), ("dnc", 7)):
        assert bench.run(spec, rows).kept.tolist() == [True] * count + [False] * (10 - count)


def test_bulyan_breaks_a_tie_at_the_median_by_client_order():
    # The selection is the first five, the median 0, and one of the values -2 and 2 must go.
    for first in (2, -2):
        rows = [[first], [-first], [0], [0], [3 * first / 2], [100], [1000]]
        out = fl.aggregate("bulyan", [[0.0, *row] for row in rows], f=1)
        assert out.kept.tolist() == [True] * 5 + [False] * 2
        assert out.update[1] == pytest.approx(first / 3)


def test_all_zero_embeddings_are_the_worst_score(bench):
    rows = bench.rows(10)
    rows[4] = -bench.network.weights()
    out = bench.run({"name": "fedgram", "drop": 0.1}, rows)
    assert out.scores[4] == math.inf
    assert out.kept.tolist() == [client != 4 for client in range(10)]


def test_fedgram_uses_each_clients_statistics(bench):
    stats = bench.network.stats().repeat(10, 1)
    stats[2, 8:] = -1  # Negative variances.
    assert not bench.run("fedgram", bench.rows(10), stats).kept[2]


def test_xmam_keeps_everyone_when_all_is_noise(bench):
    rows, server = torch.zeros(5, bench.size), bench.server(5)
    rows[:, -1] = torch.tensor([0, 1, 3, 7, 15]) * 1e-3
    assert bench.run("xmam", rows, server=server).kept.all()
    assert server.notes == ["xmam found no cluster and kept every finite SLOU"]


def test_xmam_rejects_a_slou_that_overflows(bench):
    rows = bench.rows(3)
    rows[1] = 3e38
    out = bench.run({"name": "xmam", "probe": "random"}, rows)
    assert out.kept.tolist() == [True, False, True]
    assert out.scores[1] == math.inf


@pytest.mark.parametrize("own", [-1.0, 0.0, math.nan])
def test_fltrust_with_nobody_to_trust(bench, own):
    server = bench.server(4, train=lambda _: bench.direction * own)
    out = bench.run("fltrust", bench.direction.expand(4, -1), torch.rand(4, 16), server)
    assert out.judged
    assert not out.kept.any()
    assert not out.update.any()
    assert torch.equal(out.stats, server.stats)
    assert server.notes == ["no update survived"]


def test_oracle_with_no_benign_client(bench):
    out = bench.run("oracle", bench.rows(3), server=bench.server(3, malicious=torch.ones(3) > 0))
    assert not out.update.any()
    assert not out.kept.any()


def test_dropped_rows_lower_f_with_a_note():
    out = fl.aggregate("krum", [[0], [1], [2], [math.nan], [math.inf]], f=1)
    assert out.notes == ["krum lowered f from 1 to 0 for 3 updates"]
    assert out.scores[:3].tolist() == [1, 1, 1]
    assert math.isnan(out.scores[3])
    out = fl.aggregate("rlr", [[1], [3], [math.nan]], theta=3)
    assert out.update.tolist() == [2]
    assert out.notes == ["rlr lowered theta from 3 to 2"]


def test_server_facts_follow_their_clients_past_dropped_rows(bench):
    rows = bench.rows(4)
    rows[0] = math.nan
    server = bench.server(4, sizes=torch.tensor([9, 1, 1, 2]), malicious=torch.arange(4) == 1)
    weighted = bench.run({"name": "fedavg", "weighted": True}, rows, server=server)
    assert weighted.shares.tolist() == [0, 0.25, 0.25, 0.5]
    assert not weighted.judged
    assert bench.run("clip+oracle", rows, server=server).shares.tolist() == [0, 0, 0.5, 0.5]
