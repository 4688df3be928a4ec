"""What an attack's queries share is measured once."""

import torch

import fl
from fl.defenses import fedgram
from fl.defenses.inspection import cached_by_row


class Rows:
    def __init__(self, rows, stats):
        self.rows, self.stats = rows, stats


class Server:
    def __init__(self, cache):
        self.query_cache = cache


def test_only_rows_that_changed_are_measured_again():
    sizes = []

    def measure(rows, stats):
        sizes.append(len(rows))
        return rows.sum(1) - stats.sum(1)

    rows, stats, server = torch.arange(12.0).view(4, 3), torch.ones(4, 2), Server({})
    cached_by_row("sum", measure, Rows(rows, stats), server).zero_()
    assert cached_by_row("sum", measure, Rows(rows, stats), server).tolist() == [1, 10, 19, 28]
    rows[1], stats[3] = 0, 5
    assert cached_by_row("sum", measure, Rows(rows, stats), server).tolist() == [1, -2, 19, 20]
    assert cached_by_row("sum", measure, Rows(rows[2:], stats[2:]), server).tolist() == [19, 20]
    assert sizes == [4, 2, 2]


def test_adaptive_finds_the_same_against_fedgram_as_with_every_row_measured(tiny, monkeypatch):
    cell = {**tiny, "attack": "adaptive", "defense": "fedgram", "malicious": 0.3}
    recalled = fl.run(**cell)
    monkeypatch.setattr(
        fedgram, "cached_by_row", lambda key, measure, u, _: measure(u.rows, u.stats)
    )
    torch.testing.assert_close(recalled.model.state_dict(), fl.run(**cell).model.state_dict())
