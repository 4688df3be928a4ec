from __future__ import annotations

from typing import ClassVar, Literal

from fl.attacks.base import UpdatesView, View
from fl.attacks.crafted import Crafted, unit
from fl.attacks.lie import paper_z
from fl.lazy import torch
from fl.settings.registry import register
from fl.settings.values import Share, in_float32


@register
class Rop(Crafted):
    """Relocated orthogonal perturbation: stay beside the last aggregate, and push sideways.

    It is aimed at `centered_clipping`, which clips around the last aggregate `a` and so leaves an
    update near `a` whole. Let `r = history·a + (1 − history)·μ`. The unit vector `p` is the vector
    of ones with its part along `r` removed. All attackers send `a + strength·z·lr·p`, where `lr` is
    the clients' learning rate. In round 1, `a` is zero.

    Source: Özfatura, Özfatura, Küpçü and Gündüz, "Byzantines Can Also Learn from History: Fall of
    Centered Clipping in Federated Learning", IEEE TIFS 2024, as in its code
    (CRYPTO-KU/FL-Byzantine-Library) with that code's defaults.

    - The code sends `a − z·p` in gradients. An update is `−lr` times a gradient, which gives our
      sign and scale. With several local steps, raise `strength` to their number.
    - Under `update_vector: state_dict`, the buffers' columns are those of `μ`.
    """

    name: ClassVar[str] = "rop"
    unverified: ClassVar[str | None] = (
        "On a small MLP it cost centered clipping only about one point of accuracy, where its "
        "paper breaks that rule."
    )
    reads_own: ClassVar[bool] = False

    z: float | Literal["paper"] = "paper"
    """The length of the push, in units of a gradient. `paper` takes the formula of `lie`."""
    history: Share = 0.9
    """The weight of the last aggregate in `r`."""

    def craft(self, trained: UpdatesView, view: View) -> torch.Tensor:
        z = paper_z(view.n, len(trained.own.rows)) if self.z == "paper" else self.z
        row, part = trained.known.rows.mean(0), view.parameters
        last = torch.zeros_like(row[part]) if view.aggregate is None else view.aggregate[part]
        sideways = ones_orthogonal_to(row[part].lerp(last, self.history))
        row[part] = last.add(sideways, alpha=in_float32(self.strength * z * view.workshop.lr))
        return row


def ones_orthogonal_to(reference: torch.Tensor) -> torch.Tensor:
    """Remove from the vector of ones its part along the reference, and scale it to length 1."""
    along = unit(reference)
    return unit(1 - along.sum() * along)
