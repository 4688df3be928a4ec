import os
import time

import pytest
import torch

from fl.launch.grants import Grant, next_grant, record_grant
from fl.launch.worker import lacks_memory
from fl.store.attempts import write_attempt
from fl.store.folder import CellFolder

ASKED = {"memory_mb": 1000, "max_memory_mb": 5000, "minutes": 60}


@pytest.mark.parametrize(
    ("given", "state", "out_of_memory", "minutes", "expected"),
    [
        ((1000, 60), "interrupted", False, 59, (1000, 120)),
        ((1000, 120), "interrupted", False, 119, (1000, 240)),
        ((1000, 60), "interrupted", False, 10, (1000, 60)),
        ((1000, 60), "running", False, 10, (2000, 60)),
        ((4000, 60), "failed", True, 10, (5000, 60)),
        ((1000, 60), "failed", True, 10, (2000, 60)),
        ((2000, 120), "failed", False, 119, (2000, 120)),
    ],
)
def test_only_the_lacking_resource_grows(tmp_path, given, state, out_of_memory, minutes, expected):
    folder, now = CellFolder(tmp_path), time.time()
    record_grant(folder, Grant(*given), started=now)
    write_attempt(folder, state, 1, 1.0, "SIGKILL, MemoryError or any other words", out_of_memory)
    os.utime(folder.attempt, (now + 60 * minutes,) * 2)
    assert next_grant([tmp_path, tmp_path / "new"], ASKED) == expected


def test_a_job_that_died_while_starting_gets_more_memory(tmp_path):
    assert next_grant([tmp_path], ASKED) == (1000, 60)
    record_grant(CellFolder(tmp_path), Grant(1000, 60), started=time.time())
    assert next_grant([tmp_path], ASKED) == (2000, 60)


def test_only_the_hosts_memory_counts_as_lacking():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert lacks_memory(caught.value) and lacks_memory(MemoryError())
    assert not lacks_memory(torch.OutOfMemoryError("CUDA out of memory"))
    assert not lacks_memory(ValueError("MemoryError"))


@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_a_damaged_grant_is_forgotten(tmp_path, content):
    (tmp_path / "grant.json").write_text(content)
    assert next_grant([tmp_path], ASKED) == (1000, 60)
