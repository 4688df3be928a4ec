import json
from pathlib import Path

import numpy as np
import pytest

from fl.errors import InputError
from fl.settings.resolve import resolve
from fl.settings.values import floor_share, round_share


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"round": 3}, "Unknown setting 'round'. Did you mean 'rounds'"),
        ({"defense": "fedgran"}, "Did you mean 'fedgram'"),
        ({"dataset": "cifar"}, "Did you mean 'cifar10'"),
        ({"defense": "fedgram", "defense.dorp": 0.1}, "Did you mean 'drop'"),
        ({"lr.start": 1}, "Unknown setting 'lr.start'"),
        ({"clients": 10, "per_round": 11}, r"per_round \(11\) is above clients \(10\)"),
        ({"malicious": 10}, "'malicious' cannot be 10: it lies between 0 and 1"),
        ({"malicious": "-5%"}, "'malicious' cannot be"),
        ({"malicious": "ten%"}, "write a share as"),
        ({"rounds": True}, "'rounds' cannot be True: a number belongs here"),
        ({"malicious": False}, "'malicious' cannot be False"),
        ({"attack": {"name": "lie", "z": True}}, "'z' cannot be True"),
        ({"rounds": 2.5}, "'rounds' cannot be 2.5"),
        ({"seed": [0, 1]}, r"'seed' cannot be \[0, 1\]"),
        ({"lr": "0,1"}, "'lr' cannot be '0,1'"),
        ({"lr": float("nan")}, "finite"),
        ({"lr": None}, "'lr' has no value"),
        ({"attack": None}, "attack has no value"),
        ({"attack": ["lie", "fang"]}, "attack cannot be"),
        ({"dataset": ["digits"]}, "'dataset' cannot be"),
        ({"plugins": 3}, "paths of Python files"),
        ({"local_steps": 1, "local_epochs": 1}, "exactly one"),
    ],
)
def test_bad_settings(given, message):
    with pytest.raises(InputError, match=message):
        resolve(given)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"preset": "xmam", "dataset": "cifar10", "init_from": {"rounds": 5}, "attack": "trigger"},
        {"defense": "gram_filter+clip+median", "beta": "IID", "record": "classes"},
        {"dataset": Path("pets"), "label_column": 2020, "local_epochs": 2},
    ],
)
def test_frozen_settings_read_back_unchanged(given):
    settings = resolve(given)
    assert resolve(json.loads(json.dumps(settings.describe()))) == settings


def test_words_ignore_case_and_punctuation():
    clean = {"preset": "xmam", "protocol": "authors", "attack": "trigger", "defense": "ndc"}
    messy = {**clean, "preset": "XMAM", "protocol": " Authors"}
    for written, word in (("SMP", "smp"), ("black-box", "black_box")):
        assert resolve({**messy, "attack.mode": written, "defense.bound": "Lower Median"}) == (
            resolve({**clean, "attack.mode": word, "defense.bound": "lower_median"})
        )


def test_numbers_from_numpy_and_paths_from_home():
    settings = resolve({"seed": np.int64(3), "beta": np.float64(0.5), "data_dir": "~/sets"})
    assert (settings.seed, settings.beta, settings.data_dir) == (3, 0.5, Path.home() / "sets")


def test_shares_of_a_count_are_exact():
    for percent in range(101):
        for total in (10, 50, 100, 500):
            assert floor_share(percent / 100, total) == percent * total // 100
            assert round_share(percent / 100, total) == (percent * total + 50) // 100


@pytest.mark.parametrize("clients", [20, "20", 20.0])
def test_few_clients_lower_per_round_however_their_number_is_written(clients):
    assert resolve({"clients": clients}).per_round == 20
