"""The records that the steps of a round pass on, and the sampling of its clients."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.attacks.workshop import Effort
from fl.engine.data.batches import Schedule, schedule
from fl.engine.data.federation import Federation
from fl.settings.schema import Settings
from fl.streams import stream


@dataclass(frozen=True)
class Round:
    """Who takes part in a round, and which batches they train on."""

    number: int
    sampled: np.ndarray
    """The ids of the clients that the server asked, in random order."""
    present: np.ndarray
    """A mask of the sampled clients that answer. The others have dropped out."""
    malicious: np.ndarray
    """A mask of the answering clients that attack in this round."""
    schedules: list[Schedule]
    """The batches of each answering client."""
    notes: list[str] = field(default_factory=list)
    """Any step may add a line here, for the `notes` column of rounds.csv."""

    @property
    def clients(self) -> np.ndarray:
        """The ids of the clients that answer."""
        return self.sampled[self.present]


@dataclass
class RoundUpdates:
    """What the round's clients send to the server, with a row for each that answers."""

    sent: ClientUpdates
    hostile: Tensor
    """A mask of the updates that differ from honest ones. An attacker may send an honest one."""
    start_buffers: Tensor
    """The BatchNorm statistics and counters with which each client began to train."""

    def release(self) -> ClientUpdates:
        """Remove `sent` from this record and return it.

        The updates are the largest tensor of a round. A step that replaces them calls this, so
        that their memory is freed although its caller still refers to the record.
        """
        sent = self.sent
        del self.sent
        return sent


def with_effort(s: Settings, effort: Effort) -> Settings:
    """Return settings under which a client's schedule is as long as an attacker wants."""
    if s.local_steps and effort.epochs is None:
        return s.model_copy(update={"local_steps": effort.times * s.local_steps})
    epochs = (s.local_epochs or 0) if effort.epochs is None else effort.epochs
    return s.model_copy(update={"local_steps": None, "local_epochs": effort.times * epochs})


class RoundSampler:
    """Draws each round's clients, dropouts and batches. They depend only on the seed."""

    def __init__(self, settings: Settings, federation: Federation, device: torch.device) -> None:
        self._settings, self._federation, self._gpu = settings, federation, device.type == "cuda"
        self._prefetched: dict[int, Round] = {}

    def draw(self, number: int) -> Round:
        return self._prefetched.pop(number, None) or self._draw(number)

    def prefetch(self, number: int) -> None:
        """Draw a later round on the host while the GPU is still busy with this one."""
        if self._gpu:
            self._prefetched[number] = self._draw(number)

    def unattacked(self, number: int) -> Round:
        """Draw the same round with every client honest."""
        return self._draw(number, attacked=False)

    def _draw(self, number: int, attacked: bool = True) -> Round:
        s, federation = self._settings, self._federation
        sampled, malicious = federation.sample(number)
        malicious &= attacked
        present = np.ones(len(sampled), bool)
        if s.client_dropout:
            present = stream(s.seed, "dropouts", number).random(len(sampled)) >= s.client_dropout
        if present.sum() < (s.secure_groups or 0):
            present[:] = False  # Too few clients are left to hide each other, so none sends.
        schedules = [
            schedule(
                federation.streams(client, attacks), stream(s.seed, "batches", number, client), s
            )
            for client, attacks in zip(sampled[present].tolist(), malicious[present], strict=True)
        ]
        return Round(number, sampled, present, malicious[present], schedules)
