"""Judging clients by where they keep pushing the model, round after round."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from fl.defenses.base import Defense, Server
from fl.defenses.clipping import bound_of
from fl.defenses.compass import Decay
from fl.defenses.inspection import on_pool
from fl.defenses.numerics import clip_factors, column_blocks, cosines, norms
from fl.defenses.updates import Updates
from fl.defenses.whitening import Whitening
from fl.lazy import torch
from fl.settings.ranges import Range
from fl.settings.registry import register

SKETCH = 1024
_FORGOTTEN = 1e-6
"""A client's record is dropped when the squares of its terms' weights sum to less than this."""
_CENTRE_STEPS = 4
_LEAST_CROWD = 1e-3


@register
class DriftFilter(Defense):
    """Lower the weight of clients that keep pushing the model far, or the same way as others.

    To do harm with short updates, attackers must push the same way for many rounds, and together.
    The noise of honest updates averages out over those rounds.

    1. The updates are whitened on the server's examples, as K-FAC does (Martens and Grosse, ICML
       2015). Directions in which honest training varies much then count less. Each linear layer and
       convolution is scaled to the median length 1, and so are all other parameters together.
    2. A client's drift is the sum of these vectors, in which older terms shrink by `decay` a round.
       It is divided by the root of the summed squares of the terms' weights, so that noise has the
       same size however often the client has taken part.
    3. Its score `r` is its drift's distance from the geometric median of the round's drifts. Let
       `R` be the distance that a third of the clients exceed. Its weight is multiplied by
       `min(1, tolerance · R / r)³`.
    4. Its crowd `c` is the mean of its two highest cosines with other drifts, about that median.
       Its weight is also multiplied by `min(1, median(c) / c)²`.

    Of each drift the server keeps 1,024 sums of coordinates with secret signs, whatever the size of
    the model. Cosines from those are off by about 0.03. Put `clip` first, or one long update stays
    in a drift for many rounds. No client is rejected outright.

    Source: this project.
    """

    name = "drift_filter"
    kind = "filter"
    needs = ("server_data", "identities")

    examples: PositiveInt = 100
    """The number of labelled examples, taken from `server_pool`."""
    decay: Annotated[Decay, Range(0.5, 0.97)] = 0.9
    """The factor by which a drift decays in each round."""
    tolerance: Annotated[float, Field(ge=1, le=1000), Range(1, 2, log=True)] = 1.2
    """The multiple of `R` at which a weight starts to fall."""

    def __call__(self, updates: Updates, server: Server) -> Updates:
        memory, rows = server.memory, updates.rows
        if "signs" not in memory:
            signs = server.rng.integers(2, size=rows.shape[1], dtype="int8") * 2 - 1
            memory["signs"] = torch.from_numpy(signs).to(rows.device)
        new, _ = measured(rows, on_pool(Whitening.of, server, self.examples), memory["signs"])
        drifts = remembered(memory, updates.clients, new, self.decay)

        centre = centre_of(drifts)
        distances = norms(drifts, centre)
        trust = clip_factors(distances, self.tolerance * bound_of(distances, "two_thirds")) ** 3
        if len(drifts) > 2:
            nearest = cosines(drifts, centre).fill_diagonal_(-1).topk(2).values
            crowds = nearest.mean(1).clamp(min=_LEAST_CROWD)
            trust *= clip_factors(crowds, crowds.quantile(0.5)) ** 2
        return updates.scored(distances).weighted(trust)


def measured(
    rows: torch.Tensor, whitening: Whitening, signs: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the sketches of the whitened and scaled rows, and the (d,) scales.

    Long rows are whitened twice, a few at a time, so that no copy of them all is needed.
    """
    parts = [(part.start, part.stop) for part in column_blocks(rows.T)]
    whitened = lru_cache(1)(lambda part: whitening.applied(rows[slice(*part)]))
    lengths = torch.cat([whitening.lengths(whitened(part)) for part in parts])
    scales = whitening.scales(lengths, rows[0])
    factors = scales * signs.to(rows.device)
    return torch.cat([folded(whitened(part) * factors) for part in parts]), scales


def folded(rows: torch.Tensor) -> torch.Tensor:
    """Sum every 1,024th column. With random signs on them, that about keeps inner products."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % SKETCH))
    return padded.unflatten(1, (-1, SKETCH)).sum(1).nan_to_num().double()


def remembered(
    memory: dict[str, Any], clients: torch.Tensor, new: torch.Tensor, decay: float
) -> torch.Tensor:
    """Add a round's rows to the clients' decaying sums, and return these clients' drifts."""
    ids = clients.tolist()
    old = {client: place for place, client in enumerate(memory.get("clients", ()))}
    everyone = {client: place for place, client in enumerate(dict.fromkeys([*old, *ids]))}
    sums = new.new_zeros(len(everyone), new.shape[1])
    squares = [decay**2 * square for square in memory.get("squares", ())]
    squares += [0.0] * (len(everyone) - len(old))
    if old:
        torch.mul(memory["sums"].to(new), decay, out=sums[: len(old)])
    places = [everyone[client] for client in ids]
    for place in places:
        squares[place] += 1
    sums[places] += new
    kept = [place for place, square in enumerate(squares) if square >= _FORGOTTEN]
    memory["clients"], memory["squares"] = (
        [values[place] for place in kept] for values in (list(everyone), squares)
    )
    memory["sums"] = sums[kept].float()
    return sums[places] / new.new_tensor([squares[place] ** 0.5 for place in places])[:, None]


def centre_of(rows: torch.Tensor) -> torch.Tensor:
    """Approach the geometric median by Weiszfeld steps from the origin."""
    centre = torch.zeros_like(rows[0])
    for _ in range(_CENTRE_STEPS):
        pulls = norms(rows, centre).clamp(min=1e-9).reciprocal()
        centre = pulls @ rows / pulls.sum()
    return centre
