"""The baseline: a round of LIE against FedGraM as a careful person would first write it.

It uses float32, PyTorch's default settings, and a model copy and torch.optim.SGD for each client.
The data is already on the device as floats, and nothing waits for the device between steps.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fl.engine.simulation import Simulation
from fl.models.building import build_network
from fl.models.network import Network


@contextmanager
def pytorch_defaults() -> Iterator[None]:
    """Undo the engine's restrictions, which would slow a competitor's convolutions on a GPU."""
    cudnn = torch.backends.cudnn
    before = cudnn.allow_tf32, cudnn.deterministic
    cudnn.allow_tf32, cudnn.deterministic = True, False
    try:
        yield
    finally:
        cudnn.allow_tf32, cudnn.deterministic = before


class Textbook:
    def __init__(self, like: Simulation) -> None:
        """Use the same clients, data and settings as `like`."""
        self.settings, self.federation, self.device = like.settings, like.federation, like.device
        train, test = self.federation.train, self.federation.test
        self.x, self.y = _plain(train.inputs(slice(None))), train.y
        self._test = _plain(test.inputs(slice(None))), test.y
        self._auxiliary = _plain(self.federation.auxiliary[0])
        classes = int(train.y.max()) + 1
        network = build_network(self.settings.model, self.x.shape[1:], classes, 0, self.device)
        self.model, self._layout = network.module, network.layout
        for parameter in self.model.parameters():  # As PyTorch lays them out, not as we do.
            parameter.data = _plain(parameter.data)
        self._own = [torch.tensor(held, device=self.device) for held in self.federation.own]
        self._round = 0

    def draw(self, client: int) -> Tensor:
        """(steps, B) examples of a client."""
        shape = self.settings.local_steps or 1, self.settings.batch_size
        own = self._own[client]
        return own[torch.randint(len(own), shape, device=self.device)]

    @pytorch_defaults()
    def advance(self) -> None:
        self._round += 1
        clients, malicious = self.federation.sample(self._round)
        models = [self._train(client) for client in clients]
        with torch.no_grad():
            weights = torch.stack([parameters_to_vector(m.parameters()) for m in models])
            benign = weights[torch.tensor(~malicious)]
            crafted = benign.mean(0) - 0.7 * benign.std(0)
            for position in malicious.nonzero()[0]:
                weights[position] = crafted
                vector_to_parameters(crafted, models[position].parameters())
            scores = torch.stack([self._score(model) for model in models])
            kept = scores.argsort()[: len(models) - int(0.3 * len(models))].tolist()
            states = [models[position].state_dict() for position in kept]
            self.model.load_state_dict(
                {key: torch.stack([s[key] for s in states]).float().mean(0) for key in states[0]}
            )
            if self._round % self.settings.eval_every == 0:
                self.model.eval()
                batches = zip(*(part.split(1000) for part in self._test), strict=True)
                float(sum((self.model(x).argmax(1) == y).sum() for x, y in batches))

    def _train(self, client: int) -> nn.Module:
        model = copy.deepcopy(self.model).train()
        optimizer = torch.optim.SGD(model.parameters(), lr=self.settings.lr)
        for index in self.draw(client):
            optimizer.zero_grad()
            F.cross_entropy(model(self.x[index]), self.y[index]).backward()
            optimizer.step()
        return model

    def _score(self, model: nn.Module) -> Tensor:
        with Network(model.eval(), layout=self._layout).embeddings() as seen:
            model(self._auxiliary)
        unit = F.normalize(seen[0], dim=1)
        return torch.linalg.matrix_norm(unit @ unit.T)


def _plain(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)
