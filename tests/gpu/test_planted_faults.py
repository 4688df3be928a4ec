"""Faults that only a GPU would show. Each must be caught, or the other tests mean nothing."""

import pytest
import torch

from fl.attacks import gaussian
from fl.attacks.lie import Lie
from fl.models.training.stacked import _Slots
from tests.gpu.cells import assert_agrees_with_the_cpu

pytestmark = pytest.mark.cuda

START, CRAFT = _Slots.start, Lie.craft


def descend_at(rate):
    return lambda slots, directions: slots.weights.sub_(directions[0] * rate(slots))


def uploaded_rate(slots):
    return slots._lr * torch.tensor([1.0], device="cuda")


def start_in_new_memory(slots, *given):
    slots._lr = slots._lr.clone()
    START(slots, *given)


def craft_with_host_tensor(*given):
    row = CRAFT(*given)
    return row + torch.zeros(len(row))


FAULTS = {
    "rate built in": (_Slots, "descend", descend_at(lambda s: s.task.lr), "differs by"),
    "value read": (_Slots, "descend", descend_at(lambda s: s._lr.item()), "synchronizing"),
    "upload": (_Slots, "descend", descend_at(uploaded_rate), "synchronizing"),
    "slot rebound": (_Slots, "start", start_in_new_memory, "has been freed"),
    "host tensor": (Lie, "craft", craft_with_host_tensor, "same device"),
    "numpy": (Lie, "craft", lambda *given: torch.from_numpy(CRAFT(*given).numpy()), "numpy"),
    "host generator": (gaussian, "torch_generator", lambda *_: torch.Generator(), "generator"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_is_caught(card, small, fault, monkeypatch):
    owner, name, planted, words = FAULTS[fault]
    monkeypatch.setattr(owner, name, planted)
    cell = small | {"attack": "gaussian" if owner is gaussian else "lie", "defense": "fedavg"}
    with pytest.raises(Exception, match=words):
        assert_agrees_with_the_cpu(cell)
