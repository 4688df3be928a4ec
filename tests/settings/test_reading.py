import json

import pytest

from fl.errors import InputError
from fl.settings.reading import parse_assignments, read_arguments, read_yaml
from fl.store.identity import Cell

CLEAN = "dataset: cifar10\nlr: 0.001\nmalicious: 0.2\nattack: min_max\ndefense: fedgram\nseed: 10\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "c.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_yaml(tmp_path / "c.yaml")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dataset", "\ufeffdataset"),
        ("dataset", "---\n# a comment\ndataset"),
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        ("0.001", "1e-3"),
        ("0.001", "'1E-3'"),
        ("0.2", "20%"),
        ("0.2", "20 %"),
        ("cifar10", "CIFAR-10"),
        ("min_max", "MinMax"),
        ("fedgram", "FedGraM"),
        ("fedgram", "{name: FedGraM, drop: 34%}"),
        ("seed: 10", "seed: 010"),
        ("seed: 10", "seed: 1e1\nrounds: 2_000\naugment: no\npreset: FedGraM"),
        ("seed: 10", "<<: {seed: 10, lr: 5}"),
    ],
)
def test_yaml_as_people_save_it_gives_the_same_cell(read, old, new):
    assert Cell.of(read(CLEAN.replace(old, new))).id == Cell.of(read(CLEAN)).id


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 1\nseed: 1\nlr: 2", r"line 3: 'lr' is given twice \(first on line 1\)"),
        ("a:\n  b: {c: 1, c: 2}", "line 2: 'c' is given twice"),
        ("lr: 1\nattack_stop:\n", "line 2: 'attack_stop' has no value"),
        ("a:\n  - 1\n  -\n", "line 3: a list item has no value"),
        ("a:\n\tb: 1", "line 2: YAML takes spaces here, not a tab"),
        ("a: [1, 2\nb: 3", "line 2"),
        ("a: 1\n---\nb: 2", "line 2"),
        ("[1]: 2", "a key must be a name"),
        ("a: !!python/name:os.getcwd ''", "could not determine a constructor"),
        ("lr=1", "key: value"),
        ("# nothing", "is empty"),
        ("<<: {a: 1}\nb: 1\nb: 2", "line 3: 'b' is given twice"),
        pytest.param("a: " + "[" * 2000, "is not YAML", id="deep"),
        pytest.param("#" * (2**20 + 1), "the limit is 1 MiB", id="huge"),
    ],
)
def test_faults_name_the_file_and_line(read, text, message):
    with pytest.raises(InputError, match=rf"c\.yaml.*{message}"):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encodings_of_windows_are_read(read, encoding):
    assert read("a: Müller’s café\r\n".encode(encoding)) == {"a": "Müller’s café"}


def test_dates_times_and_the_word_no_stay_text(read):
    assert read("a: [2024-05-01, 1:30, no, =]") == {"a": ["2024-05-01", "1:30", "no", "="]}


def test_json_reads_as_json(read):
    values = {"a": [1e-05, None, True, "1"], "b": "caf\u00e9 \U0001f600"}
    assert read(json.dumps(values)) == values
    assert read(json.dumps(values, separators=(",", ":"))) == values


def test_assignments_read_as_in_a_file():
    words = ["lr=1e-3", "a=[x, {b: 2}]", "b=10%", "c=null", "d=my data/#1: a=b.csv", "e='7'", "f=-"]
    assert parse_assignments(words) == {
        **{"lr": 0.001, "a": ["x", {"b": 2}], "b": "10%", "c": None},
        **{"d": "my data/#1: a=b.csv", "e": "7", "f": "-"},
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lr=1", "lr=2"], "'lr' is given twice"),
        (["defense={f: 1, f: 2}"], "'f' is given twice"),
        (["lr="], "'lr' has no value"),
        (["lr=1", "seed"], "Expected KEY=VALUE"),
        (["absent.yaml"], "Cannot read absent.yaml"),
    ],
)
def test_bad_arguments(words, message):
    with pytest.raises(InputError, match=message):
        read_arguments(words)


def test_a_study_is_not_taken_for_a_cell(tmp_path):
    (tmp_path / "s.yaml").write_text("grid: {seed: [0, 1]}")
    with pytest.raises(InputError, match="is a study.*snakemake"):
        read_arguments([str(tmp_path / "s.yaml")])


def test_a_long_first_assignment_is_no_file():
    assert read_arguments(["a=" + "x" * 300]) == {"a": "x" * 300}


def test_assignments_override_the_file(tmp_path):
    (tmp_path / "lr=1.yaml").write_text("lr: 1\nseed: 2")
    assert read_arguments([str(tmp_path / "lr=1.yaml"), "lr=3"]) == {"lr": 3, "seed": 2}


def nested_aliases(form):
    lines = [f"a{i}: &a{i} " + form.format(", ".join([f"*a{i - 1}"] * 9)) for i in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nested_aliases("[{}]"), "aliases written out"),
        (nested_aliases("{{<<: [{}]}}"), "aliases written out"),
        ("a: &a [1, *a]", "line 1: this value holds an alias of itself"),
        ("a: &a {b: {<<: *a}}", "alias of itself"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000)), "deep"),
        ("a: 1\nrounds:\u00a03", "line 2: there is a non-breaking"),
        ("a:\n\u00a0\u00a0b: 3", "line 2: there is a non-breaking"),
        ("rounds\u00a0: 3", "line 1: there is a non-breaking"),
        ("a:\n  -\u00a03", "line 2: there is a non-breaking"),
        ("a: {b: 1, c:\u00a03}", "line 1: there is a non-breaking"),
    ],
    ids=range(10),
)
def test_endless_aliases_and_unusual_spaces_are_named(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "s.yaml")


def test_ordinary_aliases_and_spaces_in_prose_stay(tmp_path):
    text = "a: &a [1]  # b:\u00a0\nb: *a\nc: 5\u00a0%\nd: |\n  Note:\u00a0this\ne: x, y:\u00a0z"
    (tmp_path / "s.yaml").write_text(text)
    expected = {"a": [1], "b": [1], "c": "5\u00a0%", "d": "Note:\u00a0this\n", "e": "x, y:\u00a0z"}
    assert read_yaml(tmp_path / "s.yaml") == expected
