from __future__ import annotations

from dataclasses import replace

from pydantic import PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.updates import Updates
from fl.lazy import torch
from fl.settings.registry import register


@register
class ServerOnly(Defense):
    """A control that ignores every client, and trains only on the server's own examples.

    In each round the server trains from w on its examples as a client would. That update is the
    aggregate, and its BatchNorm statistics become the global ones. No attack can change the result.
    A defense with as much server data gains from its clients only as far as it beats this control.

    Tuning reaches it through the clients' `lr`, at which the server trains too. The number of
    examples is not tuned, since its rivals get a fixed number.

    Every client counts as rejected. As under any defense, the model stays as it is in a round in
    which no finite update arrives. It runs only in a simulation.

    Source: this project.

    Family: controls.
    """

    name = "server_only"
    kind = "reduce"
    needs = ("server_data",)

    examples: PositiveInt = 100
    """The number of examples, taken from `server_pool`. The default is that of `fltrust`."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        rows, stats = server.need("train_on")((tuple(range(server.pool_size(self.examples))),))
        nobody = torch.zeros_like(updates.weights)
        return replace(updates.reduced_to(rows[0], nobody), stats=stats, judged=True)
