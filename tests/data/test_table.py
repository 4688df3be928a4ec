import re

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from fl.data import table
from fl.errors import InputError
from fl.store.identity import Cell

CLEAN = "age,dose,site,label\n" + "".join(
    f"{20 + row},{row / 4 - 1},{'abc'[row % 3]},{('well', 'ill')[row % 2]}\n" for row in range(12)
)


@pytest.fixture
def read(load, tmp_path):
    def read(text, **given):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / "t.csv", **{"client_column": "site", **given})

    return read


def test_features_are_standardised_by_the_training_rows(read):
    stamps = 1.7e12 + np.arange(20.0) ** 2
    rows = "".join(f"{stamp},5,{row},{row % 2}\n" for row, stamp in enumerate(stamps))
    dataset = read("stamp,constant,row,label\n" + rows, client_column=None)
    x = np.concatenate([dataset.train.x, dataset.test.x])
    raw = stamps[x[:, 2].argsort().argsort(), None]
    assert x[:, :1] == pytest.approx(StandardScaler().fit(raw[:16]).transform(raw), abs=1e-5)
    assert not x[:, 1].any()


def test_a_table_implies_an_mlp_and_its_own_clients(read, tmp_path):
    assert read(CLEAN).labels == ("ill", "well")
    s = Cell.of({"dataset": tmp_path / "t.csv", "client_column": "site"}).settings
    assert (s.model, s.partition, s.clients) == ("mlp", "natural", 3)
    assert Cell.of({"dataset": "absent.csv", "preset": "xmam"}).settings.watch is None
    assert Cell.of({"dataset": "absent.csv"}).settings.model == "mlp"


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "title": "Trial 7, second label run\n" + CLEAN,
    "header case": CLEAN.replace("label", "Label").replace("site", "SITE"),
    "row numbers": "".join(f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
    "numeric labels": CLEAN.replace("ill", "3", 2).replace("ill", "3.0").replace("well", "10"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_is_the_clean_one(read, form):
    assert read(SAVED[form]).digest == read(CLEAN).digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("21,", '"1,021",', "different decimal marks"),
        ("21,", "1 021,", "Line 3, column 'age': '1 021' has a thousands separator"),
        ("21,", '"1,021.5",', "Line 3, column 'age': '1,021.5' has a thousands separator"),
        ("21,", "age,dose,site,label\n21,", "Line 3: the header comes again"),
        ("21,", '"21,', "Line 3: an unclosed quote"),
        ("21,", "(21),", "Line 3, column 'age': .* may be a negative number"),
        ("21,", "21-,", "Line 3, column 'age': .* may be a negative number"),
        ("21,", "", "Line 3 has 3 fields, the header 4"),
        ("21,", "21,0,", "Line 3 has 5 fields, the header 4"),
        ("ill", "", "Line 3, column 'label': the value is missing"),
        (",b,", ",N/A,", "Line 3, column 'site': the value is missing"),
        ("ill", "Ill", "Line 5, column 'label': 'ill' is spelled 'Ill' on line 3"),
        ("ill", '"ill', "unclosed quote"),
        ("dose", "age", "the column 'age' twice"),
        ("dose", "", "Column 2 has no name"),
        ("label", "labels", "Did you mean 'labels'.*label_column"),
        ("site", "sites", "Unknown column 'site'"),
        (CLEAN, "", "needs a header"),
        (CLEAN, "age,site,label\n", "no rows"),
        (CLEAN, "site,label\na,b\n", "no feature columns"),
        (CLEAN, "age;site;label\n950;a;x\n1.200;a;y\n", "Line 3.*thousands separator"),
    ],
)
def test_faults_name_their_place(read, old, new, message):
    with pytest.raises(InputError, match=rf"t\.csv: .*{message}"):
        read(CLEAN.replace(old, new, 1))


def test_other_encodings_and_huge_files_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="Save it as CSV in UTF-8"):
        read(CLEAN.encode("utf-16"))
    monkeypatch.setattr(table, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="The limit for a table"):
        read(CLEAN)
