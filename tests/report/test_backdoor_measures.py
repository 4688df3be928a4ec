"""Lifespan, and a learned trigger's success on the unpoisoned model."""

import json

import pytest

from fl.metrics.lifespan import lifespan


@pytest.mark.parametrize(
    ("successes", "stop", "expected"),
    [
        ([0.1, 0.9, 0.5, 0.49, 0.8], 2, (2, False)),
        ([0.9, 0.4, 0.9], 2, (0, False)),
        ([0.1, 0.9, 0.7, 0.6], 2, (2, True)),
        ([0.1, 0.9], 2, (0, True)),
        ([0.1, 0.9], 3, (None, None)),
        ([0.1, 0.9], None, (None, None)),
        ([0.1, 0.9, None, 0.1], 2, (None, None)),
    ],
)
def test_lifespan(successes, stop, expected):
    rows = [{"round": t, "attack_success": one} for t, one in enumerate(successes, 1)]
    assert tuple(lifespan(rows, stop).values()) == expected


@pytest.fixture
def study(invent):
    def make(table, metrics, **fields):
        grid = {"defense": ["fedavg", "median"], "seed": [0, 1]}
        made = invent(table=table, settings={"attack": "a3fl", "attack_stop": 1}, grid=grid)
        for row in made.rows:
            result = json.loads(row.folder.result.read_text())
            result["metrics"] |= metrics(row.settings["defense"], row.seed)
            row.folder.result.write_text(json.dumps(result | fields))
            row.folder.rounds.write_text(
                "round,accuracy,attack_success,attackers,benign,non_finite\n"
                "1,.2,.9,1,2,0\n2,.5,.7,0,3,0\n"
            )
        made.report()
        return made

    return make


def test_success_stands_beside_that_on_the_unpoisoned_model(study):
    made = study(
        {"metric": "attack_success"},
        lambda _, seed: {"attack_success": 0.9, "unpoisoned_success": 0.2 + 0.1 * seed},
    )
    assert (made.folder / "tables/t.md").read_text().count("(unpoisoned 25.00)") == 2
    assert float(made.one(defense="median")["unpoisoned"]) == pytest.approx(0.25)


def test_a_lower_bound_is_marked_and_never_the_best(study):
    made = study(
        {"metric": "lifespan"},
        lambda defense, seed: {
            "lifespan": 3 + seed + 5 * (defense == "fedavg"),
            "lifespan_is_lower_bound": (defense, seed) == ("median", 1),
        },
    )
    text = (made.folder / "tables/t.md").read_text()
    assert "≥3.50" in text and " 8.50" in text and "**" not in text and "≥: a lower bound" in text
    assert r"$\geq$3.50" in (made.folder / "tables/t.tex").read_text()
    assert [record["lower_bound"] for record in made.records()] == ["", "True"]


def test_a_result_of_format_1_gets_its_lifespan_from_its_rounds(study):
    old = {"format": 1, "non_finite": 0, "environment": {"precision": "fp32", "device": "cpu"}}
    made = study({"metric": "lifespan"}, lambda *_: {"attack_success": 0.7}, **old)
    assert [(one["mean"], one["lower_bound"]) for one in made.records()] == [("1.0", "True")] * 2
