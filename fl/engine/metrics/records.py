"""The measurements that the `record` setting asks for. None of them affects training.

Arrays with a row for each client follow the round's order, and hold NaN for a client whose
update is not finite.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fl.defenses.base import Server
from fl.defenses.fedgram import gram_scores
from fl.defenses.xmam import slous
from fl.errors import InputError
from fl.models.network import Network

LAMBDAS = 10.0 ** -np.arange(11)
"""The powers of ten over which XMAM's adaptive attacks search."""
_IMAGES_PER_CLASS = 10
_BLOCK = 2**23
"""The number of values that are converted to float64 at once."""
_BATCH = 256

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    """Everything about one round that a record may use."""

    server: Server
    """The defense's view, which holds the global model from before the step."""
    rows: torch.Tensor
    """(n, d) the updates as received."""
    stats: torch.Tensor
    """(n, s) their BatchNorm statistics."""
    malicious: torch.Tensor
    """(n,) which clients really attack."""
    weights: torch.Tensor
    """(d,) the global parameters after the step."""
    new_stats: torch.Tensor
    """(s,) the global BatchNorm statistics after the step."""
    backdoor: tuple[torch.Tensor, torch.Tensor] | None
    """The backdoor test set, as the model takes it."""

    @property
    def network(self) -> Network:
        return self.server.need("network")


def measure(names: Sequence[str], snapshot: Snapshot) -> Arrays:
    """The arrays of the named records. Their shapes are the same in every round."""
    arrays: Arrays = {}
    for name in names:
        arrays |= _RECORDERS[name](snapshot)
    return arrays


def _client_accuracy(snapshot: Snapshot) -> Arrays:
    server = snapshot.server
    pool = server.need("pool")
    x, y = (part[: _IMAGES_PER_CLASS * len(pool[1].unique())] for part in pool)
    logits = snapshot.network.logits(snapshot.rows, snapshot.stats, x, base=server.weights)
    accuracy = (logits.argmax(2) == y).double().mean(1)
    return {"client_accuracy": _masked(accuracy, _finite(snapshot))}


def _gram_scores(snapshot: Snapshot) -> Arrays:
    weights, (x, _) = snapshot.server.need("weights"), snapshot.server.need("auxiliary")
    scores = gram_scores(snapshot.network, weights, snapshot.rows, snapshot.stats, x)
    return {"gram_scores": _masked(scores, _finite(snapshot))}


def _slous(snapshot: Snapshot) -> Arrays:
    outputs = _masked(_examine(snapshot.rows, snapshot), _finite(snapshot))
    return {"slous": outputs, "slou_pca": _pca_of_points(outputs)}


def _examine(rows: torch.Tensor, snapshot: Snapshot) -> torch.Tensor:
    return slous(snapshot.network, rows, snapshot.server.stats)


def _update_pca(snapshot: Snapshot) -> Arrays:
    return {"update_pca": _pca(_products(snapshot.rows), _finite(snapshot))}


def _lambda_path(snapshot: Snapshot) -> Arrays:
    """Compute both PCAs as if each attacker had rescaled its update to a largest entry of λ."""
    finite = _finite(snapshot)
    products = _products(snapshot.rows)
    outputs = _masked(_examine(snapshot.rows, snapshot), finite)
    attackers = np.flatnonzero(snapshot.malicious.cpu().numpy() & finite)
    peaks = {i: snapshot.rows[i].abs().max().item() or 1.0 for i in attackers}
    update_path, slou_path = [], []
    for size in LAMBDAS:
        scale = np.ones(len(finite))
        for i, peak in peaks.items():
            scale[i] = size / peak
            row = snapshot.rows[i] / peak * size
            outputs[i] = _examine(row[None], snapshot)[0].cpu().numpy()
        update_path.append(_pca(products * np.outer(scale, scale), finite))
        slou_path.append(_pca_of_points(outputs))
    return {
        "lambdas": LAMBDAS,
        "lambda_update_pca": np.stack(update_path),
        "lambda_slou_pca": np.stack(slou_path),
    }


def _classes(snapshot: Snapshot) -> Arrays:
    if snapshot.backdoor is None:
        raise InputError("`record: classes` needs a backdoor: set one as `attack` or `watch`.")
    model = snapshot.weights[None], snapshot.new_stats[None]
    logits = torch.cat(
        [snapshot.network.logits(*model, x)[0] for x in snapshot.backdoor[0].split(_BATCH)]
    )
    counts = logits.argmax(1).bincount(minlength=logits.shape[1])
    return {"classes": counts.cpu().numpy() / len(logits)}


def _finite(snapshot: Snapshot) -> np.ndarray:
    low, high = snapshot.rows.aminmax(dim=1)  # NaN carries over, and no (n, d) mask is made
    return (low.isfinite() & high.isfinite() & snapshot.stats.isfinite().all(1)).cpu().numpy()


def _masked(values: torch.Tensor, finite: np.ndarray) -> np.ndarray:
    array = values.double().cpu().numpy().copy()
    array[~finite] = np.nan
    return array


def _products(rows: torch.Tensor) -> np.ndarray:
    """(n, n) inner products in float64. A non-finite row spoils only its own row and column."""
    total = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    for block in rows.split(max(1, _BLOCK // len(rows)), dim=1):
        wide = block.double()
        total += wide @ wide.T
    return total.cpu().numpy()


def _pca_of_points(points: np.ndarray) -> np.ndarray:
    usable = np.isfinite(points).all(1)
    near = points - points[usable.argmax()]  # SLOUs differ only in their last digits
    return _pca(near @ near.T, usable)


def _pca(products: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return (n, 2) coordinates on the first two principal axes, from inner products.

    Each axis gets the sign that makes its largest coordinate positive.
    """
    coordinates = np.full((len(usable), 2), np.nan)
    if count := int(usable.sum()):
        centring = np.eye(count) - 1 / count
        values, vectors = np.linalg.eigh(centring @ products[np.ix_(usable, usable)] @ centring)
        top = (vectors * np.sqrt(values.clip(min=0)))[:, ::-1][:, :2]
        top = top * np.sign(top[np.abs(top).argmax(0), range(top.shape[1])])
        coordinates[usable] = np.pad(top, ((0, 0), (0, 2 - top.shape[1])))
    return coordinates


_RECORDERS: dict[str, Callable[[Snapshot], Arrays]] = {
    "client_accuracy": _client_accuracy,
    "gram_scores": _gram_scores,
    "slous": _slous,
    "update_pca": _update_pca,
    "lambda_path": _lambda_path,
    "classes": _classes,
}
