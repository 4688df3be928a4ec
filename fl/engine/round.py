"""One round's clients, and what becomes of them as the round goes on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl.attacks.base import ClientUpdates
from fl.defenses.base import Server
from fl.engine.data.batches import Schedule, schedule
from fl.engine.data.federation import Federation
from fl.settings.schema import Settings
from fl.streams import stream


@dataclass
class Round:
    number: int
    sampled: np.ndarray
    """The clients that were asked, in random order."""
    present: np.ndarray
    """Which of those answer. Everything below has an entry for each that does."""
    malicious: np.ndarray
    """Who is an attacker, if this round is attacked."""
    schedules: list[Schedule]
    notes: list[str] = field(default_factory=list)
    server: Server | None = None
    """What the defense sees, once the attack or the defense has asked for it."""
    recalled: dict[str, Any] = field(default_factory=dict)
    """What an attack's queries of the defense have in common."""
    buffers: Tensor = field(init=False)
    """The statistics and counters that each starts from."""
    sent: ClientUpdates = field(init=False)
    """Only the round holds the updates, so replacing them frees their memory."""
    hostile: Tensor = field(init=False)
    """Whose update differs from an honest one. An attacker may lie low."""

    @property
    def clients(self) -> np.ndarray:
        return self.sampled[self.present]


class Draws:
    """Each round as it begins. It follows from the seed alone, so it can be drawn ahead."""

    def __init__(self, settings: Settings, federation: Federation, device: torch.device) -> None:
        self._settings, self._federation, self._gpu = settings, federation, device.type == "cuda"
        self._ahead: dict[int, Round] = {}

    def take(self, number: int) -> Round:
        return self._ahead.pop(number, None) or self._draw(number)

    def prepare(self, number: int) -> None:
        """While a GPU trains, the host is free to draw a later round."""
        if self._gpu:
            self._ahead[number] = self._draw(number)

    def unattacked(self, number: int) -> Round:
        """The same round with every client honest."""
        return self._draw(number, attacked=False)

    def _draw(self, number: int, attacked: bool = True) -> Round:
        s, federation = self._settings, self._federation
        sampled, malicious = federation.sample(number)
        malicious &= attacked
        present = stream(s.seed, "dropouts", number).random(len(sampled)) >= s.client_dropout
        schedules = [
            schedule(
                federation.streams(client, attacks), stream(s.seed, "batches", number, client), s
            )
            for client, attacks in zip(sampled[present].tolist(), malicious[present], strict=True)
        ]
        return Round(number, sampled, present, malicious[present], schedules)
