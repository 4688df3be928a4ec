import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda

SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
"""The most shared memory of a block, from the CUDA C++ Programming Guide."""


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_the_kernels_compile_and_fit(architecture):
    pytest.importorskip("triton")
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.gpu.compile_kernels", str(architecture)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    assert 0 < int(printed) <= SHARED_KIB[architecture] * 1024
