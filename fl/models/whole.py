"""A model whose whole state dict is one vector, as under `update_vector: state_dict`."""

import torch
from torch import Tensor

from fl.models.network import Network, slices


class WholeNetwork(Network):
    """A vector holds the parameters, then the statistics, then the counters."""

    def __init__(self, plain: Network) -> None:
        layout = plain.layout
        super().__init__(
            plain.module, None, plain.input_shape, plain._rebuild, layout, plain.classes
        )
        self.screening = plain.screening
        counters = dict.fromkeys(layout.counters, torch.Size())
        self.shapes = layout.parameters | layout.statistics | counters
        self.layers = slices(self.shapes)
        self._parameters = slice(plain.size)
        self.stat_columns = slice(plain.size, plain.size + len(plain.stats()))
        self.size = self.stat_columns.stop + len(counters)

    def weights(self) -> Tensor:
        return torch.cat([super().weights(), self.stats(), self.counters()])

    def fresh(self, seed: int) -> Tensor:
        return WholeNetwork(self._other(seed)).weights().to(self.parameters[0].device)

    def load(self, weights: Tensor, stats: Tensor) -> None:
        parameters, statistics = self._models(weights[None], stats[None])
        super().load(parameters[0], statistics[0])

    def _models(self, vectors: Tensor, stats: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors' own statistics count, unless the caller gives others, as XMAM does."""
        own = vectors[:, self.stat_columns]
        return vectors[:, self._parameters].contiguous(), stats if stats.shape[1] else own
