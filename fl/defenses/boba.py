from __future__ import annotations

from typing import Annotated, NamedTuple

from pydantic import NonPositiveFloat, PositiveInt

from fl.defenses.assumed_attackers import Tolerant
from fl.defenses.base import Server
from fl.defenses.numerics import combination, inner_products
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register

_ROUNDING = 1e-12
"""A variance below this share of the squared lengths is only the rounding of float32 updates."""


@register
class BOBA(Tolerant):
    """For skewed labels: keep the updates that look like a mixture of the classes' own updates.

    An honest gradient is a weighted mean of one gradient for each class. So honest gradients lie
    near a simplex with K corners, however different the clients' classes are.

    1. The server trains one update on its examples of each class, as a client would.
    2. PCA fits an affine subspace of K − 1 dimensions to those. It is fitted again to the `n − f`
       updates nearest to it, until that set stops changing.
    3. Each update is projected on the subspace, and written as a combination of the projected class
       updates with weights that sum to 1. Its score is the smallest weight, so higher is better.
    4. The updates with a score of at least `p_min` are kept, or the best `n − f` if those are
       fewer. The aggregate is the mean of their projections.

    BatchNorm statistics become the median of the kept clients'. Needs `n > 2f`, and `n − f` should
    be well above K. It runs only in a simulation.

    Source: Bao, Wu and He, *BOBA: Byzantine-Robust Federated Learning with Label Skewness*, AISTATS
    2024, as in its code (baowenxuan/BOBA), which gives the defaults but that of `f`.

    The authors' clients send one gradient of all their data. Small batches move honest updates off
    the subspace, and `ipm` can then break the rule. With several local steps, BatchNorm or
    `worker_momentum`, an honest update is no longer a mixture of the server's class updates.

    Family: model probes.
    """

    name = "boba"
    kind = "reduce"
    needs = ("server_data",)

    per_class: PositiveInt = 10
    """The server's examples of each class, taken from `server_pool`."""
    p_min: Annotated[NonPositiveFloat, Range(-2, 0)] = -0.5
    """The lowest weight that a class may have in an accepted update."""
    iterations: PositiveInt = 20
    """The most times that the subspace is fitted to the clients' updates."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        n, corners = len(updates), self._class_updates(server)
        trusted, classes = n - self.usable_f(n, server), len(corners)
        if not corners.isfinite().all():
            server.notes.append("boba's own updates are not finite")
            return updates.keep(updates.weights < 0)
        if trusted <= classes:
            server.remarks.append(
                f"boba fitted its subspace to no more updates than the {classes} classes. Any such "
                "set fits exactly, so use more clients in a round."
            )
        # All that follows needs only the inner products, which are few enough for the CPU.
        products = inner_products(torch.cat([updates.rows, corners])).cpu()
        fit = _fit(products, torch.arange(n, n + classes), classes - 1)
        for _ in range(self.iterations):
            nearest = fit.distances[:n].argsort(stable=True)[:trusted].sort().values
            if torch.equal(nearest, fit.members):
                break
            fit = _fit(products, nearest, classes - 1)

        points = torch.nn.functional.pad(fit.coordinates, (0, 1), value=1.0)
        scores = (points[:n] @ torch.linalg.pinv(points[n:])).amin(1)
        count = max(trusted, int((scores >= self.p_min).sum()))
        best = scores.argsort(descending=True, stable=True)[:count].sort().values
        device = updates.rows.device
        kept = updates.scored(scores.to(device), higher_is_better=True).keep(best.to(device))
        shares = server.shares(kept)
        factors = scores.new_zeros(n)
        factors[fit.members] = 1 / trusted + fit.axes @ (shares.cpu() @ fit.coordinates[best])
        return kept.reduced_to(combination(updates.rows, factors.to(device)), shares)

    def _class_updates(self, server: Server) -> torch.Tensor:
        train_on, (_, y) = server.need("train_on"), server.need("pool")
        labels = y[: server.pool_size(self.per_class * server.need("network").classes)].cpu()
        by_class = ((labels == label).nonzero()[:, 0].tolist() for label in labels.unique())
        return train_on(tuple(map(tuple, by_class)))[0]


class _Subspace(NamedTuple):
    """An affine subspace through the mean of some vectors, and where all vectors lie from it."""

    members: torch.Tensor
    """The positions of the vectors to which it was fitted."""
    axes: torch.Tensor
    """Each column gives one unit axis as a combination of the members."""
    coordinates: torch.Tensor
    """Each vector's projection, along those axes."""
    distances: torch.Tensor
    """Each vector's squared distance from its projection."""


def _fit(products: torch.Tensor, members: torch.Tensor, dimensions: int) -> _Subspace:
    """Run PCA on the members, given the inner products of all vectors."""
    with_mean = products[:, members].mean(1)
    mean_square = with_mean[members].mean()
    centred = products[:, members] - with_mean[:, None] - with_mean[members] + mean_square
    variances, vectors = torch.linalg.eigh(centred[members])
    used = variances > _ROUNDING * products.diagonal()[members].sum()
    used[: max(0, len(members) - dimensions)] = False  # The variances are in rising order.
    axes = vectors[:, used] / variances[used].sqrt()
    axes = axes - axes.mean(0)
    coordinates = centred @ axes
    from_mean = products.diagonal() - 2 * with_mean + mean_square
    return _Subspace(members, axes, coordinates, from_mean - coordinates.square().sum(1))
