"""The clients' and the server's examples on the device, and who takes part in a round."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from fl.attacks.base import Attack
from fl.attacks.learned import LearnedBackdoor
from fl.data.examples import Dataset, Examples
from fl.data.partition import balanced
from fl.engine.data.client_data import ClientData
from fl.engine.data.device import DeviceDataset, device_loader
from fl.models.network import Network
from fl.models.pretrained.text import NO_TOKEN
from fl.settings.schema import Settings
from fl.streams import stream

_Batch = tuple[torch.Tensor, torch.Tensor]
_OFTEN_CUT = 0.1
"""A cell gets a remark if at least this share of its training texts is truncated."""


class Federation(ClientData):
    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        device: torch.device,
        shared: Path | None,
        network: Network | None = None,
    ) -> None:
        """Load the data. For a pretrained `network`, it is held as tokens or cached features."""
        text, pretrained = (network.text, network.pretrained) if network else (None, None)
        super().__init__(settings, dataset, shared)
        load = device_loader(settings, dataset, device, text)
        columns = zip(dataset.train, *self.added, strict=True)
        self.train = load(Examples(*map(np.concatenate, columns)))
        self._labels = dataset.train.y
        self.auxiliary = self.train.batch(self.auxiliary_index)
        self.pool_batch = self.train.batch(self.pool)
        self.test = load(dataset.test)
        held_out = self.partition.validation
        self.validation = load(dataset.train.take(held_out)) if len(held_out) else None
        self.backdoor = None if self.backdoor_examples is None else load(self.backdoor_examples)
        self.remarks = _on_cut_texts(self.train, len(dataset.train.y)) if text else []
        if pretrained and pretrained.head_only:
            self._keep_features(pretrained.features, len(dataset.train.y))

    def _keep_features(self, encode: Callable[[torch.Tensor], torch.Tensor], clean: int) -> None:
        """Cache the frozen encoder's features of all inputs that are the same in every round."""
        s = self.settings
        if not s.augment:
            self.train.keep_features(encode, clean)
        restamped = isinstance(s.watch or s.attack, LearnedBackdoor)
        for test in filter(
            None, (self.test, self.validation, None if restamped else self.backdoor)
        ):
            test.keep_features(encode)

    @cached_property
    def attackers_pool(self) -> tuple[np.ndarray, _Batch, _Batch]:
        """The attackers' stand-in for the server's data, drawn from their own examples.

        It returns the positions of their pool, one example of each class in it, and the whole pool.
        """
        theirs = np.unique(np.concatenate([self.own[client] for client in self.attackers]))
        order = stream(self.settings.seed, "attackers' pool").permutation(theirs)
        pool = balanced(order, self._labels, len(self.pool))
        first = np.unique(self._labels[pool], return_index=True)[1]
        return pool, self.train.batch(pool[first]), self.train.batch(pool)

    def due(self, round: int) -> bool:
        """Whether this round is one of those that the attack's schedule selects."""
        s = self.settings
        within = s.attack_start <= round <= (s.attack_stop or round)
        return within and (round - s.attack_start) % s.attack_every == 0

    def attacked(self, round: int) -> bool:
        assert isinstance(self.settings.attack, Attack)
        return self.settings.attack.hostile and self.due(round)

    def sample(self, round: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw the round's clients in random order. Also return a mask of those that attack."""
        s = self.settings
        rng = stream(s.seed, "sampling", round)
        if s.attackers == "share":
            clients = rng.choice(s.clients, s.per_round, replace=False)
        else:
            attackers = rng.choice(self.attackers, s.round_attackers, replace=False)
            benign = rng.choice(self.benign, s.per_round - len(attackers), replace=False)
            clients = rng.permutation(np.concatenate([attackers, benign]))
        return clients, self.is_attacker[clients] & self.attacked(round)


def _on_cut_texts(train: DeviceDataset, clean: int) -> list[str]:
    full = float((train.x[:clean, -1] != NO_TOKEN).double().mean())
    if full < _OFTEN_CUT:
        return []
    return [
        f"{full:.0%} of the training texts reach max_tokens={train.x.shape[1]}, beyond which the "
        "model sees nothing of them."
    ]
