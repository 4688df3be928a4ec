"""A finished cell's metrics by class, by client and for the defense's detection."""

import math
from statistics import fmean

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from fl.engine.metrics.evaluation import NO_ANSWER
from fl.engine.state import State

_RARE_SHARE = 0.2


def class_accuracy(labels: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
    """Return the accuracy on each class, or NaN for a class that has no test example."""
    return recall_score(labels, answers, labels=range(classes), average=None, zero_division=np.nan)


def macro_f1(labels: np.ndarray, answers: np.ndarray) -> float:
    seen = np.setdiff1d(np.union1d(labels, answers), [NO_ANSWER])
    return float(f1_score(labels, answers, labels=seen, average="macro", zero_division=0))


def detection_auc(state: State) -> float | None:
    """Return how well the defense's scores separate attackers, as the mean of each round's AUC.

    Rounds are not pooled, because the scale of the scores changes during training.
    """
    scores, signs = state.clients["score"], state.score_signs
    signs = signs[:1] * (len(scores) - len(signs)) + signs  # Older checkpoints hold no signs.
    areas = []
    for score, sign, hostile in zip(scores, signs, state.clients["hostile"], strict=False):
        scored = ~np.isnan(score)
        if hostile[scored].any() and not hostile[scored].all():
            # Ranks, because scikit-learn refuses an infinite score.
            areas.append(roc_auc_score(hostile[scored], rankdata(sign * score[scored])))
    return fmean(areas) if areas else None


def client_spread(counts: np.ndarray, by_class: np.ndarray) -> float | None:
    """Return the standard deviation of the accuracy over clients.

    A client's accuracy is the mean of the class accuracies, weighted by its own class `counts`.
    """
    tested = ~np.isnan(by_class)
    counts = counts[:, tested]
    counts = counts[counts.any(1)]
    return float(np.std(counts @ by_class[tested] / counts.sum(1))) if len(counts) > 1 else None


def rare_fpr(state: State, honest: np.ndarray, counts: np.ndarray) -> float | None:
    """Return the rejection rate of the fifth of the honest clients with the rarest class mixes."""
    if not state.judged or not len(honest):
        return None
    mixes = counts / counts.sum(1, keepdims=True)
    distances = np.abs(mixes - counts.sum(0) / counts.sum()).sum(1).round(12)
    limit = np.sort(distances)[-math.ceil(_RARE_SHARE * len(honest))]
    theirs = np.isin(state.clients["client"], honest[distances >= limit])
    theirs &= np.stack(state.clients["finite"])
    if "sent" in state.clients:
        theirs &= np.stack(state.clients["sent"])
    return float((~np.stack(state.clients["kept"]))[theirs].mean()) if theirs.any() else None
