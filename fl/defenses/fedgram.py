"""FedGraM, which detects damaged models by how alike they embed different classes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fl.defenses.assumed_attackers import default_drop
from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.inspection import cached_by_row
from fl.defenses.trimmed_mean import ThenTrimmed
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.registry import register
from fl.settings.values import Share, floor_share

if TYPE_CHECKING:
    from fl.models.network import Network

DropShare = Annotated[Share, Field(lt=1)]
_ZERO_LENGTH = 1e-12


def gram_norms(embeddings: torch.Tensor) -> torch.Tensor:
    """(k,) float64 scores of (k, K, E) embeddings; infinite if one is zero or not finite."""
    embeddings = embeddings.double()
    lengths = torch.linalg.vector_norm(embeddings, dim=2, keepdim=True)
    unit = embeddings / torch.where(lengths >= _ZERO_LENGTH, lengths, 0.0)
    return torch.linalg.matrix_norm(unit @ unit.mT).nan_to_num(torch.inf, torch.inf)


def gram_scores(
    network: Network,
    weights: torch.Tensor,
    rows: torch.Tensor,
    stats: torch.Tensor,
    x: torch.Tensor,
) -> torch.Tensor:
    """(k,) the scores of the models `weights + rows`, with their own statistics, on the batch x."""
    if len(x) < 2:
        raise InputError(f"FedGraM needs examples of at least 2 classes, but has {len(x)}.")
    return gram_norms(network.evaluate(rows, stats, x, base=weights)[1])


class _Dropping(Defense):
    """The parameter that FedGraM shares with its filter."""

    drop: DropShare = 0.3
    """The share of the updates to drop: the paper's C. By default it is raised to cover the
    attackers of 99% of the cell's rounds, except under `protocol: authors`."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return default_drop(context)


@register
class GramFilter(_Dropping):
    """FedGraM's filter: drop the models that separate the classes worst.

    Each model `w + u_i`, in eval mode and with its client's BatchNorm statistics, embeds the
    server's one example of each class. The embeddings, scaled to unit length, are the rows of P.
    The score is the Frobenius norm `‖P Pᵀ‖`, between √K (orthogonal) and K (collinear). The
    `floor(drop · n)` highest scores are dropped, whether or not anyone attacks.

    Of tied scores, the earlier client stays. An embedding that is not finite, or is shorter than
    1e-12, gives the score +∞.

    Source: *FedGraM: Defending Against Untargeted Attacks in Federated Learning via Embedding Gram
    Matrix*.

    The released code has no guard, so an all-zero embedding looks ideal to it. It also hard-codes
    the number dropped, and takes the examples from the test set; ours are held out of training.
    """

    name = "gram_filter"
    kind = "filter"
    traits = ("drops_share",)
    needs = ("server_data", "f")

    def survivors(self, n: int) -> int:
        return n - floor_share(self.drop, n)

    def check_network(self, network: Network) -> None:
        network.require_embedding()

    def __call__(self, updates: Updates, server: Server) -> Updates:
        network, weights = server.need("network"), server.need("weights")
        if network.layout.head and network.head_size == network.size and not network.stat_layers:
            server.remarks.append(
                "Only the model's last layer trains, and the Gram score does not see it, so all "
                "clients tie and FedGraM drops them blindly."
            )
        x, _ = server.need("auxiliary")
        scores = cached_by_row(
            self.name, partial(gram_scores, network, weights, x=x), updates, server
        )
        return updates.keep_lowest(scores, self.survivors(len(updates)))


@register
class FedGraM(Composite, _Dropping):
    """Drop the models with the highest Gram scores, and average the rest.

    It is `gram_filter+fedavg`; `gram_filter` has the formula and the departures from the code. The
    score does not depend on the last layer, so an attack on that layer alone passes.

    Source: *FedGraM: Defending Against Untargeted Attacks in Federated Learning via Embedding Gram
    Matrix*, where it is also called FedGraM-Avg.

    Family: model probes.
    """

    name = "fedgram"
    aliases = ("fedgram_avg",)
    traits = ("drops_share",)

    def parts(self) -> tuple[Defense, ...]:
        return GramFilter(drop=self.drop), FedAvg()


@register
class FedGraMTrim(_Dropping, ThenTrimmed):
    """Drop the models with the highest Gram scores, and take the trimmed mean of the rest.

    It is `gram_filter+trimmed_mean`. BatchNorm statistics become the median of those kept.

    With no attack it falls behind FedAvg on skewed data, as `trimmed_mean` does.

    Source: *FedGraM: Defending Against Untargeted Attacks in Federated Learning via Embedding Gram
    Matrix*.

    The paper does not say how deep it trims. In its setting the default is 10 of the 35 survivors
    on each side.

    Family: model probes.
    """

    name = "fedgram_trim"
    traits = ("drops_share", "coordinate_wise")

    def first(self) -> Defense:
        return GramFilter(drop=self.drop)
