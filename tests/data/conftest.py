import pytest

from fl import data
from fl.store.identity import Cell


@pytest.fixture
def load(tmp_path):
    """Load a data set as a cell with these settings would."""

    def load(dataset, **given):
        settings = Cell.of({"dataset": str(dataset), "data_dir": tmp_path, **given}).settings
        return data.load(settings.dataset, settings)

    return load
