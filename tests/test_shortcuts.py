"""Each shortcut of a small round gives what the library's usual call gives."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from fl.defenses.numerics import scaled
from fl.defenses.updates import Updates
from fl.frozen import changed
from fl.streams import stream, torch_seed


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1, 2**32, 2**70])
def test_a_stream_is_numpys_own(seed):
    ours, theirs = stream(seed, "a", 3, 4), np.random.default_rng([zlib.crc32(b"a"), 3, 4, seed])
    for _ in range(50):  # A draw of 32 bits leaves half of a word for the next one.
        assert ours.integers(9) == theirs.integers(9)
        assert torch_seed(ours) == theirs.integers(2**62)


def test_a_changed_record_is_a_replaced_one():
    updates = Updates.of(torch.ones(2, 3), torch.ones(2, 0))
    assert vars(changed(updates, judged=True)) == vars(replace(updates, judged=True))
    assert not updates.judged
    with pytest.raises(TypeError, match="jugded"):
        changed(updates, jugded=True)


def test_long_rows_are_scaled_into_aligned_memory():
    rows, factors = torch.randn(5, 5001), torch.rand(5).double() + 0.1
    result = scaled(rows, factors)
    assert torch.equal(result, rows * factors.float()[:, None]) and result.data_ptr() % 64 == 0
