"""Tables in formats other than plain CSV, and folders with a table for each split."""

import numpy as np
import pandas as pd
import pytest

from fl import data
from fl.errors import InputError
from fl.store.identity import Cell

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "dose": RNG.normal(size=60).round(3),
        "visits": RNG.choice([1, 2, 3, np.nan], 60),
        "smoker": RNG.random(60) < 0.5,
        "town": RNG.choice(["Zürich", "Oslo, east", None], 60),
        "site": RNG.choice(["007", "7", "b"], 60),
        "label": np.arange(60) % 3,
    }
)
TRAIN, TEST = TABLE[:45], TABLE[45:]


@pytest.mark.parametrize("file", ["t.csv.gz", "t.jsonl", "t.jsonl.gz", "t.parquet", "t.xlsx"])
def test_every_format_gives_the_data_set_of_the_csv_file(file, load, save_table, tmp_path):
    paths = [save_table(TABLE, tmp_path / name) for name in ("t.csv", file)]
    plain, other = (load(path, client_column="site") for path in paths)
    assert (other.digest, other.labels, other.remarks) == (
        plain.digest,
        plain.labels,
        plain.remarks,
    )
    assert other.owners.max() == 2


def test_the_types_of_parquet_change_nothing(load, save_table, tmp_path):
    typed = TABLE.astype({"dose": "float32", "visits": "Int64", "town": "category"})
    path = save_table(typed.set_index("label"), tmp_path / "t.parquet")
    assert load(path).digest == load(save_table(TABLE, tmp_path / "t.csv")).digest


def test_the_sheet_with_the_label_is_read_wherever_its_table_starts(load, save_table, tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=2)
        return load(tmp_path / "t.xlsx")

    notes = pd.DataFrame({"who": ["us"], "when": ["May"]})
    assert (
        workbook(notes=notes, t=TABLE).digest == load(save_table(TABLE, tmp_path / "t.csv")).digest
    )
    with pytest.raises(InputError, match="Line 5, column 'label': the value is missing"):
        workbook(t=TABLE.assign(label=TABLE.label.drop(1)))
    with pytest.raises(InputError, match="The sheets 'train' and 'test' each have"):
        workbook(train=TRAIN, test=TEST)


@pytest.mark.parametrize("file", ["t.jsonl", "t.parquet"])
def test_a_column_of_lists_is_refused_until_it_is_ignored(file, load, save_table, tmp_path):
    path = save_table(TABLE.assign(tags=[[1, 2]] * 60), tmp_path / file)
    with pytest.raises(InputError, match="'tags' holds lists"):
        load(path)
    assert load(path, ignore_columns="tags").digest == load(save_table(TABLE, path)).digest


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("t.jsonl", b'{"a": 1, "label": 0}\n\n{"a": 1,\n', "Line 3 is not one JSON object"),
        ("t.jsonl", b'[{"a": 1, "label": 0}]', "Line 1 is not one JSON object"),
        ("t.parquet", b"a,label\n1,2\n", "cannot be read as a .parquet file"),
        ("t.xlsx", b"a,label\n1,2\n", "cannot be read as a .xlsx file"),
        ("t.csv.gz", b"a,label\n1,2\n", "Not a gzipped file"),
        ("t.csv", b"PK\3\4\x14\0\0\0", "It is not text"),
    ],
)
def test_a_damaged_file_is_refused(file, content, message, load, tmp_path):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / file)


@pytest.fixture
def folder(save_table, tmp_path):
    def folder(files, name="splits"):
        return [save_table(frame, tmp_path / name / file) for file, frame in files.items()][
            0
        ].parent

    return folder


def test_a_test_table_is_encoded_as_the_training_table_is(folder, load):
    test = TEST[["label", "town", "dose"]].assign(extra=1)
    train = TRAIN[["dose", "town", "site", "label"]]
    path = folder({"flows_training-set.csv": train, "flows_testing-set.parquet": test})
    dataset = load(path, client_column="site")
    dose = (TEST.dose - TRAIN.dose.mean()) / TRAIN.dose.std(ddof=0)
    towns = [TEST.town.isna(), TEST.town == "Oslo, east", TEST.town == "Zürich"]
    assert dataset.test.x == pytest.approx(np.column_stack([dose, *towns]), abs=1e-6)
    assert dataset.test.y.tolist() == TEST.label.tolist()
    assert dataset.owners.tolist() == TRAIN.site.map({"007": 0, "7": 1, "b": 2}).tolist()
    assert Cell.of({"dataset": path, "client_column": "site"}).settings.model == "mlp"


@pytest.mark.parametrize(
    "hidden", [TEST.assign(label=-1), TEST.assign(label="?"), TEST.drop(columns="label")]
)
def test_the_validation_split_replaces_a_test_split_with_no_labels(hidden, folder, load):
    dataset = load(folder({"train.csv": TRAIN, "test.csv": hidden, "validation.csv": TEST[:6]}))
    assert len(dataset.test.y) == 6 and "test.csv: It has" in dataset.remarks[0]


def test_the_shards_of_a_split_are_joined(folder, load):
    shards = {f"train-0000{n}-of-00002.parquet": TRAIN[n * 30 : n * 30 + 30] for n in (0, 1)}
    whole = folder({"train.csv": TRAIN, "test.csv": TEST}, "whole")
    assert load(folder(shards | {"test.jsonl": TEST})).digest == load(whole).digest


def test_the_digest_follows_a_change_in_a_folder(folder):
    path = str(folder({"train.csv": TRAIN, "test.csv": TEST}))
    settings = Cell.of({"dataset": path}).settings
    before = data.digest(path, settings)
    folder({"test.csv": TEST[1:]})
    assert data.digest(path, settings) != before


TOTAL = pd.DataFrame({"dose": [9], "label": ["Total"]})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.csv": TEST.drop(columns="dose")}, "test.csv needs one column 'dose'"),
        ({"test.csv": TEST.assign(label=7)}, "'7' has test examples but none to train on"),
        ({"test.csv": TEST.assign(label=TEST.label.drop(46))}, "Line 3 of test.csv, column"),
        ({"train.jsonl": TRAIN}, "needs one training set"),
        ({f"{s}.csv": pd.concat([TEST, TOTAL]) for s in ("train", "test")}, "row of totals"),
    ],
)
def test_a_faulty_folder_names_the_cause(files, message, folder, load):
    with pytest.raises(InputError, match=message):
        load(folder({"train.csv": TRAIN} | files))
