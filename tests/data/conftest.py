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


@pytest.fixture
def save_table():
    """Save a data frame with pandas, in the format that the file's name gives."""

    def save(frame, path):
        path.parent.mkdir(exist_ok=True)
        if ".jsonl" in path.suffixes:
            frame.to_json(path, orient="records", lines=True)
        elif path.suffix == ".parquet":
            frame.to_parquet(path)
        elif path.suffix == ".xlsx":
            frame.to_excel(path, index=False)
        else:
            frame.to_csv(path, index=False)
        return path

    return save
