"""Each metric against a count by hand, from the trained model and the stored verdicts."""

from statistics import fmean, pstdev

import numpy as np
import pytest

import fl
from fl import data
from fl.data.partition import make_partition
from fl.engine.metrics import scoring
from fl.engine.metrics.evaluation import Evaluator
from fl.engine.state import State
from fl.store.folder import CellFolder
from fl.store.identity import Cell

SKEWED = {"model": "mlp", "clients": 15, "beta": 0.3, "rounds": 4, "malicious": 0.2}


def pairwise_auc(scores, hostile):
    return fmean((a > b) + (a == b) / 2 for a in scores[hostile] for b in scores[~hostile])


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    settings = SKEWED | {"attack": "lie", "defense": "multi_krum", "client_dropout": 0.1}
    result = fl.run(**settings, out=tmp_path_factory.mktemp("cell"))
    verdicts = CellFolder(result.path).read_clients()
    s = Cell.of(settings).settings
    dataset = data.load(s.dataset, s)
    attackers = set(verdicts["client"][verdicts["malicious"]].tolist())
    held = enumerate(make_partition(dataset, s).clients)
    honest = {client: dataset.train.y[own] for client, own in held if client not in attackers}
    assert len(honest) == 12
    return result, verdicts, honest


def test_metrics_by_class(cell):
    result = cell[0]
    x, y = result.test_set
    said = result.model(x).argmax(1)
    hits = [int(((said == k) & (y == k)).sum()) for k in range(10)]
    recalls = [hits[k] / int((y == k).sum()) for k in range(10)]
    f1 = [2 * hits[k] / int((y == k).sum() + (said == k).sum()) for k in range(10)]
    assert result.class_accuracy == pytest.approx({str(k): recalls[k] for k in range(10)})
    assert result.metrics["balanced_accuracy"] == pytest.approx(fmean(recalls))
    assert result.metrics["worst_class_accuracy"] == pytest.approx(min(recalls))
    assert result.metrics["macro_f1"] == pytest.approx(fmean(f1))


def test_fairness(cell):
    result, verdicts, honest = cell
    own = [fmean(result.class_accuracy[str(k)] for k in labels) for labels in honest.values()]
    assert result.metrics["client_spread"] == pytest.approx(pstdev(own))
    pooled = np.concatenate(list(honest.values()))

    def distance(client):
        return sum(abs((honest[client] == k).mean() - (pooled == k).mean()) for k in range(10))

    rare = sorted(honest, key=distance)[-3:]
    rows = zip(*(verdicts[key].flat for key in ("client", "sent", "kept")), strict=True)
    rejected = [not kept for client, sent, kept in rows if sent and client in rare]
    assert result.metrics["rare_fpr"] == pytest.approx(fmean(rejected))


def test_auc_is_the_mean_chance_that_an_attacker_outscores_an_honest_client(cell):
    result, verdicts, _ = cell
    rounds = zip(verdicts["score"], verdicts["hostile"], verdicts["sent"], strict=True)
    areas = [pairwise_auc(score[sent], hostile[sent]) for score, hostile, sent in rounds]
    assert result.metrics["detection_auc"] == pytest.approx(fmean(areas))


@pytest.mark.parametrize("defense", ["krum", "rfa", "fltrust", "clip+fltrust"])
def test_a_blatant_attacker_is_suspect_whichever_way_the_score_points(defense):
    result = fl.run(**SKEWED | {"beta": "iid", "rounds": 2}, attack="sign_flip", defense=defense)
    assert result.metrics["detection_auc"] > 0.8


@pytest.mark.parametrize(("pick", "sign"), [("highest", -1), ("lowest", 1)])
def test_foundationfl_suspects_the_scores_that_it_does_not_copy(tmp_path, pick, sign):
    defense = {"name": "foundationfl", "pick": pick}
    result = fl.run(**SKEWED | {"rounds": 1}, attack="lie", defense=defense, out=tmp_path)
    verdicts = CellFolder(tmp_path).read_clients()
    expected = pairwise_auc(sign * verdicts["score"][0], verdicts["hostile"][0])
    assert expected != 0.5 and result.metrics["detection_auc"] == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{"defense": "krum"}, {"attack": "lie", "defense": "median"}])
def test_no_auc_without_attackers_or_scores(settings):
    metrics = fl.run(**SKEWED | {"rounds": 1} | settings).metrics
    assert metrics["detection_auc"] is None
    assert (metrics["rare_fpr"] is None) == (settings["defense"] == "median")


def test_infinite_scores_rank_highest_and_unscored_updates_are_left_out():
    clients = {
        "score": [np.array([np.inf, 1, 2, 0, np.nan])] * 2,
        "hostile": [np.array([True, True, False, False, True])] * 2,
    }
    state = State(None, None, None, clients=clients, score_signs=[-1])
    assert scoring.detection_auc(state) == 1 / 4


def test_no_answer_is_wrong_and_an_untested_class_does_not_count():
    labels, answers = np.array([0, 0, 1, 1]), np.array([0, -1, 1, 1])
    by_class = scoring.class_accuracy(labels, answers, 3)
    np.testing.assert_equal(by_class, [0.5, 1, np.nan])
    assert scoring.macro_f1(labels, answers) == pytest.approx((2 / 3 + 1) / 2)
    assert scoring.client_spread(np.array([[4, 0, 9], [0, 2, 0], [0, 0, 5]]), by_class) == 0.25


def test_the_classes_add_up_to_the_final_accuracy_of_a_vote():
    result = fl.run(**SKEWED | {"defense": "crfl"})
    labels = result.test_set[1].tolist()
    overall = fmean(result.class_accuracy[str(label)] for label in labels)
    assert overall == pytest.approx(result.metrics["final_accuracy"])


def test_the_final_model_answers_the_test_set_once(monkeypatch):
    calls, answers = [], Evaluator.answers
    monkeypatch.setattr(Evaluator, "answers", lambda *given: calls.append(1) or answers(*given))
    fl.run(**SKEWED, eval_every=2)
    assert len(calls) == 2
