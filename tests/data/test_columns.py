"""Tables as they are found: text, gaps, ids and other traps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from fl import data
from fl.data import errors
from fl.data.splitting import held_out
from fl.errors import InputError
from fl.store.identity import Cell

ROWS = 300
Y = np.arange(ROWS) // 150
TEST = held_out(Y, 0.2)


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=ROWS).round(4)


def drawn(values):
    return np.random.default_rng(1).choice(np.array(values, object), ROWS)


@pytest.fixture
def read(load, tmp_path):
    """A table sorted by label, of noise and these columns."""

    def read(columns=(), header=True, **given):
        frame = pd.DataFrame({"noise": noise(), "label": Y, **dict(columns)})
        frame.to_csv(tmp_path / "t.csv", index=False, header=header)
        return load(tmp_path / "t.csv", **given)

    return read


def test_text_becomes_one_feature_for_each_category_of_the_training_rows(read):
    colour = drawn(["red", "green", "dark, blue"])
    colour[np.flatnonzero(TEST)[0]] = "amber"
    dataset = read({"colour": colour})
    expected = colour[:, None] == np.array(["dark, blue", "green", "red"])
    assert np.array_equal(dataset.train.x[:, 1:], expected[~TEST])
    assert np.array_equal(dataset.test.x[:, 1:], expected[TEST])
    assert dataset.remarks == ()


def test_gaps_are_filled_from_the_training_rows_and_counted(read):
    dose = noise(2) + 100 * TEST
    gaps = np.arange(ROWS) % 10 == 0
    written = np.where(gaps, drawn(["", "?", "NA", "nan"]), dose)
    dataset = read({"dose": written, "ward": np.where(gaps, drawn(["?", ""]), drawn(["a", "b"]))})
    filled = np.where(gaps, np.median(dose[~gaps & ~TEST]), dose)
    expected = (filled - filled[~TEST].mean()) / filled[~TEST].std()
    assert dataset.train.x[:, 1] == pytest.approx(expected[~TEST], abs=1e-5)
    assert dataset.test.x[:, 1] == pytest.approx(expected[TEST], rel=1e-5)
    assert np.array_equal(dataset.train.x[:, 2], gaps[~TEST])
    [remark] = dataset.remarks
    assert "60 in all: 30 in 'dose' and 30 in 'ward'" in remark


def test_test_rows_change_nothing_in_the_training_set(read):
    columns = {"dose": drawn([1, 2, 30, None]), "town": drawn([f"t{n}" for n in range(120)])}
    other = {name: np.where(TEST, values[0], values) for name, values in columns.items()}
    other["town"][np.flatnonzero(TEST)[:9]] = "a new town"
    assert np.array_equal(read(columns).train.x, read(other).train.x)


@pytest.mark.parametrize("typo", ["1.2.3", "12kg", "inf", "2_1", "1e99", "#DIV/0!"])
def test_a_typo_among_numbers_is_a_gap_with_a_remark(read, typo):
    dataset = read({"dose": [*noise(2)[:-1], typo]})
    assert dataset.digest == read({"dose": [*noise(2)[:-1], ""]}).digest
    assert f"Line 301, column 'dose': what is not a number ({typo!r})" in dataset.remarks[0]


def test_one_word_in_most_rows_leaves_a_column_numeric(read):
    dataset = read({"dose": np.where(np.arange(ROWS) % 5, "unknown", noise(2).astype(str))})
    assert dataset.shape == (2,)
    assert "('unknown') counts as missing" in dataset.remarks[0]


def test_a_few_numbers_and_words_are_categories(read):
    dataset = read({"doors": drawn(["2", "4", "5more"])})
    assert (dataset.shape, dataset.remarks) == ((4,), ())


@pytest.mark.parametrize(
    ("values", "width", "remark"),
    [
        (np.random.default_rng(0).permutation(ROWS), 2, "looks like an id"),
        ([f"P{n}" for n in range(ROWS)], 1, "Left out, as text that differs in most rows"),
        ([f'She said "no",\nthen {n}.' for n in range(ROWS)], 1, "Left out, as text"),
        ([""] * ROWS, 1, "Left out, with no value"),
        (np.array(["well", "ill"])[Y], 3, "enough to give the label: 'extra'.*ignore_columns"),
        (Y * 2 + np.arange(ROWS) % 2, 2, "enough to give the label"),
        (Y + noise(3) / 100, 2, "enough to give the label"),
        ([f"t{n % 110}" for n in range(ROWS)], 101, "Only the 99 commonest categories of 'extra'"),
        (drawn(["Male", "male", "f"]), 4, "are different categories"),
        (["l", *drawn([0, 1])[1:]], 4, "Line 2, column 'extra': text among numbers"),
    ],
)
def test_a_doubtful_column_gets_a_remark_until_it_is_ignored(read, values, width, remark):
    dataset = read({"extra": values})
    assert dataset.shape == (width,)
    assert pd.Series(dataset.remarks).str.contains(remark).tolist() == [True]
    ignored = read({"extra": values}, ignore_columns="Extra")
    assert (ignored.digest, ignored.remarks) == (read().digest, ())


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.arange(ROWS), "looks like an id or a row number, and the label follows"),
        (np.arange(ROWS) * 97 + 5, "looks like an id"),
        (1.7e9 + np.arange(ROWS) * 2.5, "looks like an id"),
        ([f"{n % 20} kg" for n in range(ROWS)], "values like '0 kg'"),
        ([f"${n}.50" for n in range(ROWS)], r"values like '\$0.50'"),
        ([f"EUR {n}" for n in range(ROWS)], "values like 'EUR 0'"),
        ([f"{n / 4}%" for n in range(ROWS)], "values like '0.0%'"),
        ([f"{'$' * (n % 3 == 0)}{n * 7 % 301}.5" for n in range(ROWS)], "would not be read as"),
        (pd.date_range("2020-01-01", periods=ROWS), "values like '2020-01-01'"),
    ],
)
def test_a_column_that_would_mislead_is_refused_until_ignored_or_accepted(read, values, words):
    with pytest.raises(InputError, match=f"'extra'.*{words}.*ignore_columns.*accept_columns"):
        read({"extra": values})
    assert read({"extra": values}, ignore_columns="extra").digest == read().digest
    assert read({"extra": values}, accept_columns="Extra").classes == 2


@pytest.mark.parametrize("label", ["Total", "grand total:", "Σ"])
def test_a_row_of_totals_is_refused_with_its_line(read, load, label, tmp_path):
    read()
    with (tmp_path / "t.csv").open("a") as file:
        file.write(f"{noise().sum()},{label}\n")
    with pytest.raises(InputError, match=f"Line {ROWS + 2}, column 'label': .* row of totals"):
        load(tmp_path / "t.csv")


def test_an_id_that_repeats_is_known_by_its_name(read):
    visits = drawn(range(80))
    assert "'patientID' and 'user_id'" in read({"patientID": visits, "user_id": visits}).remarks[0]
    assert read({"paid": visits, "width": visits, "useful": Y + noise(3) / 2}).remarks == ()


def test_ignored_columns_key_the_cached_digest(read, tmp_path):
    read({"id": noise(2)})
    path = str(tmp_path / "t.csv")
    cells = [Cell.of({"dataset": path, "ignore_columns": names}) for names in ([], ["id"])]
    assert len({data.digest(path, cell.settings) for cell in cells}) == 2


def test_copied_rows_stay_on_one_side_of_the_split(read):
    dataset = read({"noise": noise()[:150].repeat(2), "more": noise(2)[:150].repeat(2)})
    train, test = ({row.tobytes() for row in part.x} for part in (dataset.train, dataset.test))
    assert train.isdisjoint(test) and len(train | test) == 150 and 20 < len(test) < 40
    assert dataset.remarks == ()


def test_rows_that_repeat_by_chance_get_none(read):
    answers = np.random.default_rng(0).choice(["yes", "no"], (10, ROWS))
    assert read(zip("abcdefghij", answers, strict=True), ignore_columns="noise").remarks == ()


def test_a_table_too_wide_for_memory_is_refused(read, monkeypatch):
    monkeypatch.setattr(errors, "MAX_BYTES", ROWS * 8 * 10)
    with pytest.raises(InputError, match="11 features needs .*ignore_columns"):
        read({"town": drawn(list("abcdefghij"))})


@pytest.mark.parametrize("first", [0, 9])
def test_a_class_named_as_the_label_column_shows_a_missing_header(read, first):
    labels = np.where(np.arange(ROWS) % 10 == first, "normal", "attack")
    with pytest.raises(InputError, match=f"header is missing: line {first + 1} is a row"):
        read({"label": labels, "via": drawn(["tcp", "udp"])}, False, label_column="normal")
    with pytest.raises(InputError, match="If the header is missing"):
        read({"label": labels}, header=False)


@pytest.mark.parametrize(
    ("header", "label"),
    [(["0", "1", "2"], "1"), (["a", "1", "b"], "1"), (["400", "y", "410"], "y")],
)
def test_unusual_headers_are_headers(read, header, label):
    assert read({"x": noise(2)}, header, label_column=label).digest == read({"x": noise(2)}).digest


def test_rows_above_the_header_get_a_remark(load, tmp_path):
    rows = [f"{value},{y}\n" for value, y in zip(noise(), Y, strict=True)]
    (tmp_path / "t.txt").write_text("".join([*rows[:2], "x,label\n", *rows[2:]]))
    assert "Lines 1 and 2: skipped" in load(tmp_path / "t.txt").remarks[0]


def test_zeros_in_front_keep_labels_apart(read):
    dataset = read({"label": drawn(["01", "001", "02", "3.0", "3"])})
    assert dataset.labels == ("001", "01", "2", "3")
    assert "'001' and '01' are kept apart" in dataset.remarks[0]


def test_measurements_are_no_labels_but_half_stars_are(read):
    with pytest.raises(InputError, match="100 different decimal numbers.*Group them"):
        read({"label": np.arange(ROWS) % 100 / 7})
    assert read({"label": drawn([0.5, 1, 1.5])}).labels == ("0.5", "1", "1.5")


def test_a_refusal_names_every_cause(load, tmp_path):
    (tmp_path / "t.data").write_text("a,b,b,label\n1,2,3,x\n1,2,x\n1 000,2,3,\n4,5,6,?\n")
    with pytest.raises(InputError) as caught:
        load(tmp_path / "t.data", ignore_columns="id,name", client_column="site")
    heading, *lines = str(caught.value).splitlines()
    causes = ("Line 3 has", "'site'", "[a, b]", "'b' twice", "thousands", "Lines 4 and 5")
    assert heading.endswith("6 faults:")
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_the_label_cannot_be_ignored_and_a_feature_must_be_left(read):
    with pytest.raises(InputError, match="(?s)has the label column.*no feature columns"):
        read(ignore_columns=["label", "noise"])
    with pytest.raises(InputError, match="No feature is left.*'noise'"):
        read({"noise": [f"sentence {n}" for n in range(ROWS)]})


def test_real_adult(load, real_data):
    dataset = load(real_data / "adult.data", label_column="target")
    frame = pd.read_csv(real_data / "adult.data")
    train = frame[~held_out(np.array(frame.pop("target") == " >50K", int), 0.2)]
    assert dataset.train.x.shape == pd.get_dummies(train).shape
    assert dataset.labels == ("<=50K", ">50K")
    [remark] = dataset.remarks
    assert f"{(frame == ' ?').sum().sum():,} in all" in remark
    model = LogisticRegression(max_iter=200).fit(dataset.train.x[:4000], dataset.train.y[:4000])
    assert 0.83 < model.score(*dataset.test) < 0.87


def test_real_nsl_kdd(load, real_data):
    dataset = load(real_data / "nsl-kdd-test21.txt")
    assert (len(dataset.train.y) + len(dataset.test.y), dataset.classes) == (11850, 38)
    [remark] = dataset.remarks
    assert "no example of 7 of the 38 classes" in remark
