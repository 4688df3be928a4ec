import signal

import numpy as np
import pytest

import fl
from fl.engine.simulation import Simulation
from fl.errors import Interrupted
from fl.store.folder import CellFolder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def stop():
    def stop(settings, out, after, number=signal.SIGTERM):
        advance = Simulation.advance

        def signalled(self):
            if self.state.round + 1 == after:
                signal.raise_signal(number)
            return advance(self)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
            patch.setattr(Simulation, "advance", signalled)
            fl.run(**settings, out=out)

    return stop


@pytest.fixture(scope="session")
def assert_ends_as_unbroken():
    def check(settings, out):
        whole, folder = CellFolder(out.with_name(f"{out.name}-unbroken")), CellFolder(out)
        want, got = fl.run(**settings, out=whole.path), fl.run(**settings, out=out)
        assert (got.weights_sha256, got.metrics) == (want.weights_sha256, want.metrics)
        assert got.remarks == want.remarks
        assert folder.rounds.read_bytes() == whole.rounds.read_bytes()
        np.testing.assert_equal(folder.read_clients(), whole.read_clients())
        if "record" in settings:
            np.testing.assert_equal(folder.read_records(), whole.read_records())
        assert not list(out.glob("*checkpoint*"))

    return check
