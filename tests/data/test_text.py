"""Text in tables, as people really save it."""

import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl import data
from fl.errors import InputError
from fl.settings.resolve import resolve

SENTENCES = [
    '"great" is not the word',
    '"an opening quote with no end',
    "plain, with a comma; and more",
    'it ends in one"',
    '"all of it is quoted"',
    'a 5" disk',
    "NA",
    "déjà vu 映画",
    "3.5",
    "null",
]
ROWS = [(text, at % 2) for at, text in enumerate(SENTENCES)]


def read(path, **more):
    s = resolve({"dataset": str(path), "text_column": "sentence", **more})
    return data.load(s.dataset, s)


def plain(rows, header="sentence\tlabel"):
    return "".join(f"{line}\n" for line in [header, *("\t".join(map(str, row)) for row in rows)])


def pairs(*splits):
    return sorted(pair for x, y in splits for pair in zip(x.tolist(), y.tolist(), strict=True))


def by_pandas(**options):
    table = pd.DataFrame(ROWS, columns=["sentence", "label"])
    return lambda path: table.to_csv(path, **options)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: path.write_text(plain(ROWS), "utf-8-sig", newline="\r\n"),
        lambda path: path.write_text(plain([(y, f" {x} ") for x, y in ROWS], "Label\tSentence")),
        lambda path: path.write_text(plain([("", 1), *ROWS, ("  ", 0)])),
        by_pandas(sep="\t", index=False),
        by_pandas(sep="\t", quoting=csv.QUOTE_ALL, encoding="utf-8-sig"),
        by_pandas(),
        by_pandas(sep=";", index=False),
    ],
)
def test_every_way_of_saving_gives_the_same_texts(save, tmp_path):
    (tmp_path / "clean.tsv").write_text(plain(ROWS))
    save(tmp_path / "saved.tsv")
    clean, saved = read(tmp_path / "clean.tsv"), read(tmp_path / "saved.tsv")
    assert clean.kind == "text" and pairs(clean.train, clean.test) == sorted(ROWS)
    assert saved.digest == clean.digest


@given(
    st.lists(st.text('a ",;\n', min_size=1).map(str.strip).filter(bool), min_size=8, max_size=8),
    st.sampled_from([",", "\t", None]),
)
def test_any_text_is_read_as_it_was_written(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("any") / "texts.txt"
    rows = [
        (text if separator else text.replace("\n", "a"), at % 2) for at, text in enumerate(texts)
    ]
    rows.append(('a "word"', 0))
    if separator:
        pd.DataFrame(rows, columns=["sentence", "label"]).to_csv(path, sep=separator, index=False)
    else:
        path.write_text(plain(rows))
    dataset = read(path)
    assert pairs(dataset.train, dataset.test) == sorted(rows)


def test_two_stray_quotes_do_not_join_the_rows_between_them(tmp_path):
    rows = [('"one', 0), *((f"row {at}", at % 2) for at in range(8)), ('last"', 1)]
    (tmp_path / "a.tsv").write_text(plain(rows))
    dataset = read(tmp_path / "a.tsv")
    assert pairs(dataset.train, dataset.test) == sorted(rows)


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ('sentence,label\nfine,1\n"great" film,0\n', {}, "Line 3.*each quote within it"),
        ('sentence,label\nfine,1\n"great film,0\nbad,0\n', {}, "Line 3.*unclosed quote"),
        ("sentence,label\nfine,1\ngood, really,1\n", {}, "Line 3 has 3 fields"),
        ("sentense,label\nfine,1\n", {}, "Did you mean 'sentense'.*text_column"),
        ("sentence,label\n,1\n,0\n", {}, "has no text"),
        ("sentence,label\nfine,\nbad,0\n", {}, "Line 2, column 'label'.*missing"),
        ("sentence,label\nfine,1\n", {"text_column": "label"}, "column of the label"),
        ("sentence,label\na,1\nb,1\nc,0\nd,0\nTotal,2\n", {}, "Line 6.*row of totals"),
        ("sentence,sentence,label\na,b,1\n", {}, "twice"),
    ],
)
def test_a_faulty_table_names_the_cause(content, more, message, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", **more)


def test_empty_and_repeated_texts_are_remarked(tmp_path):
    (tmp_path / "a.tsv").write_text(plain([("", 1), *ROWS * 5]))
    empty, copies = read(tmp_path / "a.tsv").remarks
    assert empty.startswith("Line 2: left out") and "also in the training set" in copies


@pytest.mark.parametrize("prefix", ["", "hf:"])
def test_a_folder_as_glue_ships_it(prefix, tmp_path):
    owned = [(*row, "ab"[at < 3]) for at, row in enumerate(ROWS[:6])]
    (tmp_path / "train.tsv").write_text(plain(owned, "sentence\tlabel\tuser"))
    (tmp_path / "dev.tsv").write_text(plain(ROWS[6:]))
    (tmp_path / "test.tsv").write_text(plain([(0, "no label")], "index\tsentence"))
    dataset = read(f"{prefix}{tmp_path}", client_column="user")
    assert (pairs(dataset.train), pairs(dataset.test)) == (sorted(ROWS[:6]), sorted(ROWS[6:]))
    assert dataset.owners.tolist() == [1, 1, 1, 0, 0, 0]
    assert dataset.remarks == ("test.tsv: It has no column 'label', so it is not the test set.",)


def test_a_very_long_text_is_read(tmp_path):
    rows = [*ROWS, ("good, " * 30_000 + "end", 1), ("a\0b", 0)]
    pd.DataFrame(rows, columns=["sentence", "label"]).to_csv(tmp_path / "a.csv", index=False)
    dataset = read(tmp_path / "a.csv")
    assert pairs(dataset.train, dataset.test) == sorted(rows)


def test_text_that_spills_into_unnamed_columns_is_joined(tmp_path):
    rows = [(f"café {at}", at % 2) for at in range(8)] + [("one, two, £3", 0)]
    lines = [f"{y},{text}{',' * (3 - text.count(','))}" for text, y in rows]
    (tmp_path / "sms.csv").write_text("\n".join(["label,sentence,,,", *lines]), "cp1252")
    dataset = read(tmp_path / "sms.csv")
    assert pairs(dataset.train, dataset.test) == sorted(rows)
    assert "windows-1252" in dataset.remarks[0] and "Line 10: the text goes" in dataset.remarks[1]
    (tmp_path / "sms.csv").write_text("sentence,label,,\nfine,1,,\ngood, really,1,\n")
    with pytest.raises(InputError, match="Line 3 has 4 fields, the header 2"):
        read(tmp_path / "sms.csv")


@pytest.mark.parametrize("file", ["a.jsonl", "a.parquet", "a.xlsx", "a.csv.gz"])
def test_text_in_other_formats(file, tmp_path, save_table):
    save_table(pd.DataFrame(ROWS, columns=["sentence", "label"]), tmp_path / file)
    dataset = read(tmp_path / file)
    assert pairs(dataset.train, dataset.test) == sorted(ROWS)


def test_sst2_is_read_line_by_line(real_data):
    lines = (real_data / "sst2-dev.tsv").read_text().splitlines()[1:]
    rows = [(text.strip(), int(label)) for text, label in (line.split("\t") for line in lines)]
    dataset = read(real_data / "sst2-dev.tsv")
    assert len(rows) == 872 and pairs(dataset.train, dataset.test) == sorted(rows)
