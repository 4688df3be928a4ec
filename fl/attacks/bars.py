"""FedGraM's two backdoors, which share a trigger of four bars."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import NonNegativeInt

from fl.attacks.backdoor import MODE, Mode
from fl.attacks.base import DataView
from fl.attacks.triggered import PixelBox, Triggered, stamp
from fl.data.examples import Examples
from fl.settings.registry import register

BARS = (PixelBox(0, 0, 1, 6), PixelBox(0, 9, 1, 6), PixelBox(4, 0, 1, 6), PixelBox(4, 9, 1, 6))


@register
class Scaling(Triggered):
    """Plant a trigger and scale the update so that the attackers replace the global model.

    Each attacker trains on its data plus a stamped copy labelled `target`, and multiplies its
    update by `n/(m·server_lr)`. The trigger is four white bars of 1x6 pixels at rows 0 and 4 and
    columns 0 and 9 of 32x32; it scales with the image. Attack success is the share of stamped test
    images, of other classes, that the model calls `target`.

    Source: Bagdasaryan, Veit, Hua, Estrin and Shmatikov, "How To Backdoor Federated Learning",
    AISTATS 2020.

    - FedGraM gives no parameters and no code. The trigger and target are those of DBA, and the
      factor is our choice.
    - Only the update is scaled. It holds the BatchNorm statistics only under `update_vector:
      state_dict`.
    """

    name: ClassVar[str] = "scaling"

    target: NonNegativeInt = 2
    """The class that stamped images should get."""
    mode: Annotated[Mode, MODE] = "replacement"

    def bars(self, rank: int) -> tuple[PixelBox, ...]:
        return BARS

    def mixture(self, local: Examples, rank: int, data_view: DataView) -> tuple[Examples, Examples]:
        x, wanted = self.carriers(local, data_view)
        return Examples(stamp(x, self.bars(rank)), wanted), local

    def probes(self, data_view: DataView) -> Examples:
        x, wanted = self.tested(data_view)
        return Examples(stamp(x, BARS), wanted)


@register
class Dba(Scaling):
    """The distributed backdoor: each attacker plants a quarter of the trigger.

    As `scaling`, but attacker `j` of the population stamps only bar `j mod 4`. Test images get
    all four, even if there are fewer than four attackers.

    Source: Xie, Huang, Chen and Li, "DBA: Distributed Backdoor Attacks against Federated
    Learning", ICLR 2020.

    - The original poisons 5 images in each batch of 64 and scales by 100. FedGraM gives no
      parameters, so we follow `scaling`.
    """

    name: ClassVar[str] = "dba"

    def bars(self, rank: int) -> tuple[PixelBox, ...]:
        return (BARS[rank % len(BARS)],)
