from __future__ import annotations

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from fl.attacks.base import Attack, ClientUpdates, UpdatesView, View
from fl.attacks.crafted import decaying_sum, note_fallback
from fl.defenses.compass import Compass, direction_of
from fl.defenses.numerics import norms
from fl.lazy import torch
from fl.settings.method import Method
from fl.settings.registry import register
from fl.settings.values import Share


@register
class Camouflage(Attack):
    """Against `compass` and `fltrust`: a reversed update, its alignment forged to look honest.

    The attackers compute both reference directions of `compass`. Below `knowledge: all` their own
    examples stand in for the server's, so the first direction is only an estimate. Each attacker
    scales its own `−uᵢ` to length 1. It then replaces the components along those directions, and
    along their sign vectors, by a `quantile` of the known updates' components. It sends the result
    at `strength` times the median known norm, with its own BatchNorm statistics. With no known
    update, they send honest ones.

    Source: ours.
    """

    name: ClassVar[str] = "camouflage"
    version: ClassVar[int] = 2

    examples: PositiveInt | None = None
    """The number of examples that the server trains on. By default one of each class. Set 100
    against `fltrust`.
    """
    quantile: Share = 0.6
    """The quantile of the honest cosines that the attackers imitate."""
    strength: NonNegativeFloat = 1.25
    """The multiple of the median norm."""

    def parts(self) -> tuple[Method, ...]:
        return (Compass(),)

    def observe(self, view: View) -> None:
        if view.memory and view.aggregate is not None:
            _extend(view, "trend", view.aggregate)
        view.memory["watching"] = True

    def rewrite(self, trained: UpdatesView, view: View) -> ClientUpdates | None:
        known = trained.known.rows
        if not len(known):
            note_fallback(self, view)
            return None
        assert trained.server_update is not None
        _extend(view, "own", direction_of(trained.server_update(self.examples)))
        references = torch.stack(
            [view.memory[key] for key in ("own", "trend") if key in view.memory]
        )
        basis = torch.nn.functional.normalize(self._watched(references, view))
        lengths = norms(known)
        wanted = (known @ basis.T / lengths[:, None]).nan_to_num().quantile(self.quantile, dim=0)
        overlaps = (basis @ basis.T).double().nan_to_num()
        dual = torch.linalg.pinv(overlaps, rtol=1e-4, hermitian=True).to(basis) @ basis
        rows = torch.nn.functional.normalize(self._harmful(trained, view))
        rows = torch.nn.functional.normalize(rows + (wanted.to(rows) - rows @ basis.T) @ dual)
        return ClientUpdates(rows * (self.strength * lengths.quantile(0.5)), trained.own.stats)

    def _watched(self, references: torch.Tensor, view: View) -> torch.Tensor:
        """The directions along which the attackers look honest."""
        return torch.cat([references, references.sign()])

    def _harmful(self, trained: UpdatesView, view: View) -> torch.Tensor:
        return -trained.own.rows


def _extend(view: View, key: str, step: torch.Tensor) -> None:
    decaying_sum(view, key, step, Compass().decay)
