"""The settings of the server's step that have parameters of their own."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from fl.settings.values import Strict

Decay = Annotated[float, Field(ge=0, lt=1)]

PARAMETERS = {
    "sgd": (),
    "momentum": ("beta1",),
    "adam": ("beta1", "beta2", "tau"),
    "yogi": ("beta1", "beta2", "tau"),
}


class ServerOptimizer(Strict):
    """How the aggregate moves the global model. docs/training.md has the formulas."""

    name: Literal["sgd", "momentum", "adam", "yogi"] = "sgd"
    """The rule."""
    beta1: Decay = 0.9
    """What is left of the mean after a round."""
    beta2: Decay = 0.99
    """What is left of the mean square."""
    tau: PositiveFloat = 1e-3
    """Added to the root of the mean square, which also starts at it."""

    @model_validator(mode="after")
    def _no_idle_parameter(self) -> Self:
        if idle := self.model_dump(exclude_defaults=True).keys() - {
            "name",
            *PARAMETERS[self.name],
        }:
            raise ValueError(f"server_optimizer {self.name} has no use for {min(idle)}.")
        return self


class Privacy(Strict):
    """Client-level differential privacy, with a trusted server."""

    clip: PositiveFloat
    """The norm to which each update is clipped before the defense."""
    noise: Annotated[float, Field(ge=0, le=1e6)]
    """The noise multiplier: the aggregate gets the deviation `noise · clip / per_round`."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    """The δ at which `epsilon` is given."""
