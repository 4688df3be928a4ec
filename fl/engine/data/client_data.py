"""Which examples each client holds, including poisoned ones.

This module needs no torch, so a dry run can use it to check a cell's data.
"""

from pathlib import Path

import numpy as np

from fl import data
from fl.attacks.base import Attack, DataView
from fl.data.examples import Dataset, Examples
from fl.data.partition import client_order
from fl.data.shared import split_for
from fl.errors import InputError
from fl.settings.limits import check_draws
from fl.settings.schema import Settings


class ClientData:
    def __init__(self, settings: Settings, dataset: Dataset, shared: Path | None = None) -> None:
        s = self.settings = settings
        attack, backdoor = s.attack, s.watch or s.attack
        assert isinstance(attack, Attack) and isinstance(backdoor, Attack)
        if s.augment and dataset.kind != "images":
            raise InputError("augment crops and flips images, but this data is a table.")
        self.partition, self.auxiliary_index = split_for(dataset, s, shared)
        self.own = self.partition.clients
        """Each client's examples, as positions in the training set."""
        self.sizes = np.array([len(held) for held in self.own])
        check_draws(s, int(self.sizes.max()))
        self.pool = self.partition.pool
        self.attackers, self.benign = np.split(client_order(s), [s.population_attackers])
        self.is_attacker = np.isin(range(s.clients), self.attackers)

        extra = {name: data.load(name, s) for name in {*attack.files(), *backdoor.files()}}
        theirs = np.concatenate([self.pool[:0], *(self.own[client] for client in self.attackers)])
        data_view = DataView(dataset, extra, np.unique(np.concatenate(self.own)), s.seed, theirs)
        self.poisoned: dict[int, list[np.ndarray]] = {}
        """For each attacker, the positions of the data sets that it trains on when it attacks."""
        self.added: list[Examples] = []
        """The poisoned examples. Their positions continue after those of the training set."""
        self.poisoned_clients: list[int] = []
        """The attackers whose poisoned data really differs from their own data."""
        self._poison(attack, data_view)
        self.data_view = data_view
        self.backdoor_examples = backdoor.backdoor_test(data_view)
        if self.backdoor_examples is None and s.watch:
            raise InputError(f"watch needs a backdoor, and {backdoor.name} is not one.")
        if self.backdoor_examples is None and "classes" in s.record:
            raise InputError("`record: classes` needs a backdoor: set one as `attack` or `watch`.")

    def streams(self, client: int, attacks: bool) -> list[np.ndarray]:
        """Return the positions of each data set that the client trains on in a round."""
        return self.poisoned[client] if attacks and client in self.poisoned else [self.own[client]]

    def _poison(self, attack: Attack, data_view: DataView) -> None:
        train = data_view.dataset.train
        end = len(train.y)
        for rank, client in enumerate(self.attackers.tolist()):
            for x, y in attack.poison(train.take(self.own[client]), rank, data_view) or ():
                if (
                    not len(y)
                    or x.shape != (len(y), *train.x.shape[1:])
                    or x.dtype != train.x.dtype
                ):
                    raise InputError(
                        f"The attack '{attack.name}' must poison into at least one {train.x.dtype} "
                        f"example of shape {train.x.shape[1:]}, but gave {x.dtype} {x.shape}."
                    )
                self.poisoned.setdefault(client, []).append(np.arange(end, end + len(y)))
                self.added.append(Examples(x, y))
                end += len(y)
                if not all(map(np.array_equal, (x, y), train.take(self.own[client]))):
                    self.poisoned_clients.append(client)
