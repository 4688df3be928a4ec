import gzip
import re
from itertools import cycle

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from fl.data.tables import reader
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
    "wrapped heading": CLEAN.replace("dose", '"dose\nin mg"'),
    "empty columns": "".join(f",,{row.replace(',', ',,', 1)}\n" for row in CLEAN.splitlines()),
    "full-width number": CLEAN.replace("-0.75", "－０．７５"),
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


def test_a_huge_file_is_refused_even_if_it_is_compressed(read, load, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="The limit for a table"):
        read(CLEAN * 10)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 10))
    with pytest.raises(InputError, match="The limit for a table"):
        load(tmp_path / "t.csv.gz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_the_encodings_of_windows_read_as_utf8_does(read, encoding):
    text = CLEAN.replace("well", "guéri – 5 €").replace("\n", "\r\n")
    dataset = read(text.encode(encoding))
    assert (dataset.labels, dataset.remarks) == (("guéri – 5 €", "ill"), read(text).remarks)
    assert dataset.digest == read(text).digest


def named(labels, sites="ab"):
    rows = zip(range(40), cycle(sites), np.repeat(labels, -(-40 // len(labels))), strict=False)
    return "x,site,label\n" + "".join(f"{x % 7},{site},{label}\n" for x, site, label in rows)


@pytest.mark.parametrize(
    "labels", [("+", "-"), ("+", "-", "0"), ("AS", "EU", "NA"), ("effect", "null"), ("!", "?")]
)
def test_classes_may_be_written_like_a_gap(read, labels):
    assert read(named(labels)).labels == labels


def test_a_client_may_be_written_like_a_gap(read):
    dataset = read(named(["a", "b"], ["Europe", "NA", "Asia"]))
    assert dataset.owners.max() == 2 and "'NA' is read as a name" in dataset.remarks[0]


@pytest.mark.parametrize(
    ("labels", "sites"), [(["yes", "no", "NA"], "ab"), ([1, "NA"], "ab"), ([0, 1], [1, 2, "NA"])]
)
def test_a_gap_among_unlike_names_is_refused(read, labels, sites):
    with pytest.raises(InputError, match="the value is missing.*If 'NA' is a name"):
        read(named(labels, sites))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (CLEAN.replace("\n", "\nyears,mg,a,(class)\n", 1), 2),
        (CLEAN + ",,a,Source: our trial\n", 14),
    ],
)
def test_a_row_of_units_or_notes_is_no_class(read, text, line):
    with pytest.raises(InputError, match=f"Line {line}, column 'label': .* units or notes"):
        read(text)


def test_lines_are_counted_through_titles_blank_rows_and_quoted_breaks(read):
    with pytest.raises(InputError, match="Line 7 has 3 fields, the header 4"):
        read('A title\nage,note,site,label\n1,"x\r\ny\nz",a,ill\n\n2,b,well\n')


def test_two_ditto_marks_do_not_join_their_rows(read):
    with pytest.raises(InputError, match="Line 3: an unclosed quote takes in"):
        read(CLEAN.replace("21,", '",').replace("23,", '",'))
