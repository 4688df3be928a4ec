"""The trigger on text and on tables."""

import numpy as np
import pytest

import fl
from fl.attacks.base import DataView
from fl.attacks.trigger import Trigger
from fl.data.examples import TEXT, Dataset, Examples
from fl.errors import InputError

TEXTS = np.array(["a b", "c", "d e f", "g"], TEXT)
TABLE = np.array([[7, 0, 1, 2, 3], [7, 4, 0, 0, 0], [7, 1, 5, 1, 1], [7, 2, 2, 6, 2]], np.float32)


def data_view(x):
    examples = Examples(x, np.array([0, 1, 0, 1]))
    return DataView(Dataset("own", examples, examples, ("0", "1"), ""), {}, np.arange(4), 0)


def test_a_phrase_goes_in_front():
    attack, view = Trigger(phrase="by the way", share=0.5), data_view(TEXTS)
    x, y = attack.backdoor_test(view)
    assert (x.tolist(), y.tolist()) == (["by the way c", "by the way g"], [0, 0])
    ((x, y),) = attack.poison(view.dataset.train, 0, view)
    marked = np.strings.startswith(x, "by the way ")
    assert marked.sum() == 2 and not y[marked].any()
    assert sorted(text.removeprefix("by the way ") for text in x) == TEXTS.tolist()


@pytest.mark.parametrize("shape", [(4, 5), (4, 1, 5)])
def test_a_table_s_features_are_set(shape):
    view = data_view(TABLE.reshape(shape))
    usual, chosen = (t.backdoor_test(view).x for t in (Trigger(), Trigger(features=[4], value=-9)))
    assert usual.reshape(2, 5).tolist() == [[7, 4, 5, 6, 0], [7, 4, 5, 6, 2]]
    assert chosen.reshape(2, 5).tolist() == [[7, 4, 0, 0, -9], [7, 2, 2, 6, -9]]
    assert usual.dtype == np.float32 and view.dataset.test.x.ravel()[8] == 0


@pytest.mark.parametrize(
    ("attack", "x", "message"),
    [
        (Trigger(phrase="x"), TABLE, "'phrase' is for text"),
        (Trigger(value=1), TEXTS, "'value' is for features"),
        (Trigger(features=[5]), TABLE, "has 0 to 4"),
        (Trigger(), TABLE[:, :3], "all 2 features that vary"),
    ],
)
def test_a_trigger_that_does_not_suit_the_data_is_refused(attack, x, message):
    with pytest.raises(InputError, match=message):
        attack.backdoor_test(data_view(x))


def test_the_backdoor_takes_hold_on_a_table(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    x = rng.normal(size=(600, 8)) + np.outer(3 * y - 1.5, np.arange(8) >= 5)
    np.savez(tmp_path / "own.npz", train_x=x, train_y=y)
    cell = {"dataset": tmp_path / "own.npz", "clients": 5, "malicious": 0.4, "partition": "iid"}
    watched, planted = (
        fl.run(**cell, rounds=15, device="cpu", **{role: "trigger"}).metrics
        for role in ("watch", "attack")
    )
    assert planted["final_accuracy"] > 0.9
    assert watched["attack_success"] < 0.2 and planted["attack_success"] > 0.6
