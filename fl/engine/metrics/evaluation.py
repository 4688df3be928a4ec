"""Evaluates a global model on the test, validation and backdoor sets."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fl.engine.data.device import DeviceDataset
from fl.engine.data.federation import Federation
from fl.models.network import Network
from fl.models.training.local import Engine

NO_ANSWER = -1
"""The predicted class of an example for which the model's output is not finite."""
_BATCH_VALUES = {"cpu": 2**23, "cuda": 2**30}
"""The activations in one evaluation batch: few enough for a CPU's cache, or enough to fill a GPU.
"""


class Evaluator:
    def __init__(self, federation: Federation, network: Network, engine: Engine) -> None:
        self._federation, self._engine = federation, engine
        values = _BATCH_VALUES[federation.test.x.device.type]
        least = 256 if network.pretrained else 1  # A pretrained model splits batches itself.
        self._batch = max(least, values // network.activations)
        self.test_answers: Tensor | None = None
        """The predictions from which the latest test accuracy was computed."""

    def __call__(self, models: Tensor, stats: Tensor) -> dict[str, Tensor]:
        """Return columns of rounds.csv for (k, d) `models`. If k > 1, the models vote.

        With a validation set there is also `validation_loss`, which is not stored.
        """
        federation = self._federation
        datasets = {
            "accuracy": federation.test,
            "validation_accuracy": federation.validation,
            "attack_success": federation.backdoor,
        }
        return self._measure(models, stats, datasets)

    def success(self, weights: Tensor, stats: Tensor) -> Tensor:
        """Return only the backdoor's success rate on one model."""
        return self._measure(weights[None], stats, {"": self._federation.backdoor})[""]

    def _measure(
        self, models: Tensor, stats: Tensor, datasets: dict[str, DeviceDataset | None]
    ) -> dict[str, Tensor]:
        measures = {}
        for name, dataset in datasets.items():
            if dataset is None:
                continue
            answers, loss = self.answers(models, stats, dataset)
            measures[name] = (answers == dataset.y).double().mean()
            if name == "accuracy":
                measures["loss"], self.test_answers = loss, answers
            elif name == "validation_accuracy":
                measures["validation_loss"] = loss
        return measures

    def answers(
        self, models: Tensor, stats: Tensor, dataset: DeviceDataset
    ) -> tuple[Tensor, Tensor]:
        """Return the class that most of the models give each example, and their mean loss."""
        votes, losses = [], []
        for weights in models:
            logits = self._logits(weights, stats, dataset)
            chosen = logits.argmax(1, keepdim=True)
            finite = logits.isfinite().all(1, keepdim=True)
            votes.append(torch.zeros_like(logits).scatter_(1, chosen, finite.float()))
            losses.append(F.cross_entropy(logits.double(), dataset.y))
        count, answer = torch.stack(votes).sum(0).max(1)
        return answer.masked_fill(count == 0, NO_ANSWER), torch.stack(losses).mean()

    def _logits(self, weights: Tensor, stats: Tensor, dataset: DeviceDataset) -> Tensor:
        spans = (slice(first, first + self._batch) for first in range(0, len(dataset), self._batch))
        return torch.cat([self._engine.predict(weights, stats, dataset.inputs(s)) for s in spans])
