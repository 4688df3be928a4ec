"""The same local training in other libraries, followed by a plain mean.

They run no attack, no FedGraM and no evaluation, so the comparison favours them.
"""

import copy
import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

from fl.bench.textbook import Textbook, pytorch_defaults

Advance = Callable[[], None]


def _byzfl(work: Textbook) -> Advance:
    import byzfl

    s = work.settings
    # ByzFL builds models by name from a module of its own.
    byzfl.fed_framework.models.Gauntlet = lambda: copy.deepcopy(work.model).train()

    def loader(client: int) -> DataLoader:
        batches: Any = [(work.x[index], work.y[index]) for index in work.draw(client)]
        return DataLoader(batches, batch_size=None)

    common = {
        "model_name": "Gauntlet",
        "device": str(work.device),
        "optimizer_name": "SGD",
        "learning_rate": s.lr,
        "weight_decay": 0.0,
        "milestones": [],
        "learning_rate_decay": 1.0,
    }
    local = {
        "loss_name": "CrossEntropyLoss",
        "LabelFlipping": False,
        "nb_labels": 10,
        "momentum": 0.0,
        "store_per_client_metrics": False,
    }
    clients = [
        byzfl.Client({**common, **local, "training_dataloader": loader(client)})
        for client in range(s.per_round)
    ]
    mean = {"aggregator_info": {"name": "Average", "parameters": {}}, "pre_agg_list": []}
    server = byzfl.Server({**common, **mean, "test_loader": loader(0)})

    def advance() -> None:
        for client in clients:
            client.set_model_state(server.get_dict_parameters())
            client.compute_model_update(s.local_steps)
        server.update_model_with_weights([client.get_flat_parameters() for client in clients])

    return advance


class _WithLoss(nn.Module):
    """A model as pfl-research takes it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.model(x), y)

    def metrics(self, x: Tensor, y: Tensor) -> dict[str, Any]:
        return {}


def _pfl(work: Textbook) -> Advance:
    os.environ["PFL_PYTORCH_DEVICE"] = str(work.device)
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    class WithoutEvaluation(FederatedAveraging):
        def get_next_central_contexts(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
            contexts, *rest = super().get_next_central_contexts(*args, **kwargs)
            return contexts and tuple(replace(c, do_evaluation=False) for c in contexts), *rest

    def examples(client: int) -> Any:
        index = work.draw(client).flatten()
        return Dataset((work.x[index], work.y[index]))

    s, module = work.settings, _WithLoss(copy.deepcopy(work.model).train())
    model = PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0))
    users = FederatedDataset(examples, itertools.cycle(range(s.clients)).__next__)
    backend = SimulatedBackend(users, users)
    one_round = NNAlgorithmParams(1, 1, s.per_round, None)
    local = NNTrainHyperParams(s.batch_size, 1, s.lr)
    return lambda: WithoutEvaluation().run(
        one_round, backend, model, local, send_metrics_to_platform=False
    )


PEERS = {"byzfl": _byzfl, "pfl": _pfl}


def installed_peers(work: Textbook) -> dict[str, Advance]:
    return {
        name: pytorch_defaults()(build(work)) for name, build in PEERS.items() if find_spec(name)
    }
