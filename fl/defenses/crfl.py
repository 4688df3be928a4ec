"""CRFL: bound and perturb the global model, not the updates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from fl.defenses.base import Defense, Server
from fl.defenses.chain import Composite
from fl.defenses.fedavg import FedAvg
from fl.defenses.noise import Noise, noisy
from fl.defenses.numerics import clip_factors, norms
from fl.defenses.updates import Updates
from fl.errors import InputError
from fl.lazy import torch
from fl.settings.method import Context
from fl.settings.ranges import Range
from fl.settings.registry import register

if TYPE_CHECKING:
    from fl.models.network import Network

_MAX_VOTER_BYTES = 8e9


class _Ball(Defense):
    """The parameters that CRFL shares with its clipping."""

    radius: Annotated[PositiveFloat, Range(0.25, 4, log=True, relative=True)] = 28.0
    """The bound on the model's norm in round 1. 107 for ResNet-18."""
    growth: NonNegativeFloat = 1.5
    """What the bound gains in each round. 22.5 for ResNet-18."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"radius": 107.0, "growth": 22.5} if context.model == "resnet18" else {}


@register
class ClipModel(_Ball):
    """Change each update so that the model it leads to lies within a growing ball.

    `u ← clip(w + u, radius + growth · t) − w`, with t counted from 0. The bound holds for the
    global model if `server_lr` is 1.

    Source: Xie et al., *CRFL: Certifiably Robust Federated Learning against Backdoor Attacks*, ICML
    2021, with the FedGraM code's bounds.
    """

    name = "clip_model"
    kind = "map"
    traits = ("bounds_model",)

    @property
    def counts_rounds(self) -> bool:
        return self.growth != 0

    def __call__(self, updates: Updates, server: Server) -> Updates:
        weights = server.need("weights")
        bound = self.radius + self.growth * (server.round - 1)
        factors = clip_factors(norms(updates.rows, -weights), bound).to(weights)
        return updates.with_rows((updates.rows * factors[:, None]).addr_(factors - 1, weights))


@register
class CRFL(Composite, _Ball):
    """Average, then clip the global model and add noise to it.

    `w ← clip(w + mean(u_i), radius + growth · t) + N(0, sigma² I)`, with t counted from 0. It is
    `fedavg+clip_model+noise`. With `votes`, the last evaluation takes the majority vote of that
    many noisy copies of the final model. No certificate is computed.

    Source: Xie et al., *CRFL: Certifiably Robust Federated Learning against Backdoor Attacks*, ICML
    2021, with the FedGraM code's constants for ResNet-8 and ResNet-18. Other models get those of
    ResNet-8.

    That code measures the whole state dict, whose BatchNorm counters grow about as fast as the
    bound; so does `protocol: authors`. On parameters alone the bound soon stops binding, and CRFL
    is close to FedAvg. The code leaves out the vote, so it is off by default.

    Family: clipping and noise.
    """

    name = "crfl"
    traits = ("bounds_model",)

    sigma: Annotated[NonNegativeFloat, Range(1e-5, 1e-2, log=True)] = 5e-5
    """The standard deviation of the noise in each round. 1e-4 for ResNet-18."""
    votes: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Noisy copies of the final model that vote on each test input: at most 10,000, and 8 GB."""
    vote_sigma: PositiveFloat = 0.01
    """The standard deviation of the noise on those copies."""

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return super().defaults(context) | ({"sigma": 1e-4} if context.model == "resnet18" else {})

    def parts(self) -> tuple[Defense, ...]:
        return FedAvg(), ClipModel(radius=self.radius, growth=self.growth), Noise(sigma=self.sigma)

    def check_network(self, network: Network) -> None:
        if (size := 4 * self.votes * network.size) > _MAX_VOTER_BYTES:
            raise InputError(
                f"crfl's {self.votes} voting copies of this model take {size / 1e9:.0f} GB; the "
                f"limit is {_MAX_VOTER_BYTES / 1e9:.0f} GB. Lower votes."
            )

    def voters(self, weights: torch.Tensor, rng: np.random.Generator) -> torch.Tensor | None:
        return noisy(weights.expand(self.votes, -1), self.vote_sigma, rng) if self.votes else None
