"""Ranges, the draws that follow from them, and the rule that picks the winner."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import fl
from fl.errors import InputError
from fl.settings import registry
from fl.settings.ranges import is_whole, ranges_of
from fl.store.identity import Cell
from fl.tuning.choice import Outcome, scored, winner
from fl.tuning.protocol import Protocol
from fl.tuning.searches import Point, searches_for
from fl.tuning.space import Space

PLUGIN = """
from typing import Annotated
import fl

@fl.register
class Picky(fl.Defense):
    name = "picky"
    count: Annotated[int, fl.Range(1, 4)] | None = None
    cut: Annotated[float, fl.Range({low}, 1)] = 0.1
    untuned: float = 1.0

    def check(self, context):
        if self.cut > 0.3:
            raise fl.InputError("cut is too high")

    def __call__(self, updates, server):
        return updates.mean()
"""


def search(given, **protocol):
    (found,), _ = searches_for([Point(given, Cell.of(given))], Protocol.of(protocol), Cell.of)
    return found


def test_draws_follow_their_ranges(tiny):
    given = tiny | {"defense": "centered_clipping", "lr": 0.5}
    space = Space(given, Cell.of(given).settings, ())
    draws = [space.draw(number) for number in range(1, 1001)]
    for name, law in {"lr": (0.05, 2), "defense.tau": (0.01, 10)}.items():
        assert stats.kstest([one[name] for one in draws], stats.loguniform(*law).cdf).pvalue > 0.01
    for name, values in {
        "defense.steps": {1, 2, 3, 4, 5},
        "worker_momentum": {0, 0.5, 0.9},
    }.items():
        counts = Counter(one[name] for one in draws)
        assert counts.keys() == values and stats.chisquare([*counts.values()]).pvalue > 0.01
    logs = np.log([[one["lr"], one["defense.tau"]] for one in draws])
    assert abs(np.corrcoef(logs.T)[0, 1]) < 0.1


@pytest.mark.parametrize("entry", registry.entries("defense"), ids=lambda entry: entry.name)
def test_every_built_in_range_is_allowed_from_end_to_end(entry):
    stage = entry.value.kind in ("filter", "map")
    given = {"clients": 30, "per_round": 30}

    def built(**parameters):
        spec = {"name": entry.name, **parameters}
        defense = Cell.of(given | {"defense": [spec, "fedavg"] if stage else spec}).settings.defense
        return defense.parts()[0] if stage else defense

    assert not {"f", "drop"} & ranges_of(entry.value).keys()
    for name, declared in ranges_of(entry.value).items():
        range = declared.around(getattr(built(), name))
        for position in (0, math.nextafter(1, 0) - 1e-9):
            value = range.at(position, is_whole(entry.value.model_fields[name].annotation))
            assert getattr(built(**{name: value}), name) == value


def test_draw_0_is_the_defaults_and_defenses_share_their_rates(tiny):
    found = [search(tiny | {"defense": name}, budget=5) for name in ("rlr", "clip+clip+median")]
    for one, name in zip(found, ("rlr", "clip+clip+median"), strict=True):
        given = tiny | {"defense": name}
        ids = [Cell.of(given | draw.changes).id for draw in one.draws]
        assert ids[0] == Cell.of(given).id and len(set(ids)) == 5
    first, second = ([draw.values["lr"] for draw in one.draws] for one in found)
    assert first == second
    longer = search(tiny | {"defense": "rlr"}, budget=7)
    assert longer.draws[:5] == found[0].draws

    draw = found[1].draws[1]
    stages = Cell.of(draw.given["none"][0]).settings.defense.stages
    drawn = [draw.values[f"defense.stage{position}.factor"] for position in (1, 2)]
    assert [stage.factor for stage in stages[:2]] == drawn and drawn[0] != drawn[1]


@pytest.mark.parametrize(
    "written",
    [
        {"defense": {"name": "lasa", "sparsity": 0.3}},
        {"defense": "LASA", "defense.sparsity": 0.3},
    ],
)
def test_what_the_user_sets_is_not_tuned(tiny, written):
    draw = search(tiny | written, fixed="lr").draws[1]
    assert list(draw.values) == ["worker_momentum", "defense.norm_radius", "defense.sign_radius"]
    assert Cell.of(draw.given["none"][0]).settings.defense.sparsity == 0.3


def test_all_draws_start_from_one_pretraining(tiny):
    draws = search(tiny | {"init_from": {"rounds": 3}}).draws
    assert len({draw.values["worker_momentum"] for draw in draws}) > 1
    assert len({Cell.of(draw.given["none"][0]).parent.id for draw in draws}) == 1


def test_a_plugins_refused_draws_are_replaced(tiny, tmp_path):
    given = tiny | {"defense": "picky", "plugins": [tmp_path / "picky.py"]}
    (tmp_path / "picky.py").write_text(PLUGIN.format(low=0))
    default, *draws = (draw.values for draw in search(given, budget=30).draws)
    assert default == {"lr": 0.1, "worker_momentum": 0, "defense.count": None, "defense.cut": 0.1}
    assert len(draws) == 29 and max(draw["defense.cut"] for draw in draws) <= 0.3
    assert {draw["defense.count"] for draw in draws} == {1, 2, 3, 4}

    (tmp_path / "picky.py").write_text(PLUGIN.format(low=0.5))
    with pytest.raises(InputError, match=r"picky refused 100 draws.*cut is too high"):
        search(given)


@pytest.mark.parametrize(
    ("given", "protocol", "message"),
    [
        ({}, {"against": "trigger"}, "backdoor trigger"),
        ({}, {"against": ["lei"]}, "lie"),
        ({"malicious": 0}, {"against": "lie"}, "nobody would attack"),
        ({"seed": 9001}, {"seeds": 2}, "9001 is kept for tuning"),
        ({}, {"budget": 0}, "'budget' cannot be 0"),
        ({}, {"fixed": "rounds"}, "'fixed' cannot be"),
        ({}, {"budgt": 3}, "budget"),
    ],
)
def test_bad_requests(tiny, given, protocol, message):
    with pytest.raises(InputError, match=message):
        search(tiny | given, **protocol)


def test_bad_ranges():
    for make in (lambda: fl.Range(2, 1), lambda: fl.Range(0, 1, log=True), lambda: fl.Choice(1)):
        with pytest.raises(InputError):
            make()


def best(*draws):
    """Each draw has two seeds for each of two attacks. `x` diverged, and None has no result."""
    cells = {"none": "ab", "lie": "cd"}
    special = {"x": Outcome(0, True, 0.1), None: None}
    outcomes = (
        [special.get(value, Outcome(value, False, 0.1)) for value in draw] for draw in draws
    )
    return winner([scored(cells, dict(zip("abcd", own, strict=True))) for own in outcomes])


def test_the_winner_has_the_best_worst_case():
    assert best((0.9, 0.9, 0.5, 0.5), (0.6, 0.6, 0.4, 0.8), (0.3, 0.3, 1, 1)) == 1
    assert best((0.6, 0.6, 0.5, 0.5), (0.9, 0.9, 0.5, 0.5), (0.9, 0.9, 0.5, 0.5)) == 1
    assert best((1, 1, 1, "x"), (0.3, 0.3, 0.3, 0.3)) == 1
    assert best((0.9, 0.9, 0.9, 0.9), (0.1, 0.1, 0.1, None)) is None


def test_where_every_draw_is_broken_the_winner_is_not_the_one_that_learns_least():
    slow, fast = (0.24, 0.24, 0.12, 0.12), (0.8, 0.8, "x", "x")
    assert best(slow, fast) == 1
    assert best(slow, fast, (0.4, 0.4, 0.25, 0.25)) == 2
