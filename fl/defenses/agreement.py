from __future__ import annotations

from typing import Annotated

from pydantic import Field, PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.inspection import descent, on_pool
from fl.defenses.numerics import cosines_with
from fl.defenses.updates import Updates
from fl.settings.ranges import Range
from fl.settings.registry import register


@register
class Agreement(Defense):
    """Give more weight to the updates that mend the model's present errors.

    Let `g` be minus the gradient of the global model's loss on the server's examples. An update's
    score is its cosine `c` with `g`, and its weight is multiplied by `exp(sharpness · c)`. No
    client is rejected.

    When attackers make the model forget a class, the clients who hold it send long and unusual
    updates. Clipping and filters then weaken the very clients who would undo the harm. This stage
    strengthens them, since that class now dominates `g`.

    The server's examples are balanced over the classes. So a high `sharpness` favours rare classes,
    which costs plain accuracy on imbalanced data.

    Source: this project, after the trust scores of FLTrust (Cao et al., NDSS 2021).
    """

    name = "agreement"
    kind = "filter"
    needs = ("server_data",)

    examples: PositiveInt = 100
    """The number of labelled examples, taken from `server_pool`."""
    sharpness: Annotated[float, Field(ge=0, le=20), Range(0.5, 6, log=True)] = 2.0
    """The factor on the cosine."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        gradient = on_pool(descent, server, self.examples)
        if not gradient.isfinite().all():
            server.notes.append("the server's gradient is not finite, and was left out")
            return updates
        scores = cosines_with(updates.rows, gradient.to(updates.rows))
        return updates.scored(scores, higher_is_better=True).weighted(
            (self.sharpness * scores).exp()
        )
