"""A cell that is too large is refused with its size, before it trains."""

import resource

import pytest

import fl
from fl.errors import InputError


def test_epochs_count_with_all_their_batches(tiny):
    # Each of 4 clients holds more than 256 examples, so an epoch has at least 33 batches of 8.
    cell = {**tiny, "clients": 4, "per_round": 4, "partition": "iid", "local_steps": None}
    with pytest.raises(InputError, match=r"would draw \d{3},000,000 examples"):
        fl.run(**cell, local_epochs=500_000)


def test_updates_that_exceed_the_memory_are_refused(tiny, monkeypatch):
    # 500 updates of 11.2 million float32 values take 22.3 GB.
    cell = {**tiny, "model": "resnet18", "clients": 500, "per_round": 500, "partition": "iid"}
    monkeypatch.setattr(resource, "getrlimit", lambda _: (10**9, resource.RLIM_INFINITY))
    with pytest.raises(InputError, match="take 22.3 GB for resnet18.* may use 1 GB") as refusal:
        fl.run(**cell)
    assert isinstance(refusal.value, MemoryError)
