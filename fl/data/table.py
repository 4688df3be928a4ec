"""A CSV table as a data set: one column is the label, one may be the client, the rest features."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from fl.data.columns import Column, check_classes, check_totals, read_features, read_names
from fl.data.encoding import encode
from fl.data.errors import Problems, quoted
from fl.data.examples import Dataset, Examples
from fl.data.leaks import leaks
from fl.data.sheet import read_sheet
from fl.data.splitting import dataset_of, hold_out, numbered, numbered_classes, with_copies_together
from fl.errors import InputError, unknown
from fl.settings.schema import Settings

MAX_FILE_BYTES = 2**29


def read_table(name: str, path: Path, settings: Settings, remarks: list[str]) -> Dataset:
    check_file_size(path)
    problems = Problems()
    sheet = read_sheet(path, settings.label_column, problems)
    remarks += sheet.remarks
    label, client, features = _roles(sheet.header, settings, problems)
    objections: dict[str, str] = {}
    frame = read_features(sheet, features, problems, remarks, objections)
    owners = None
    if client is not None:
        _, owners = numbered(read_names(Column(sheet, client), problems, remarks))
    if label is not None:
        column = Column(sheet, label)
        classes = read_names(column, problems, remarks)
        check_totals(column, frame.select_dtypes(float), problems)
        with problems.collect():
            check_classes(column)
            labels, y = numbered_classes(classes)
    problems.raise_if_any()

    test = hold_out(y, settings.test_share, owners)
    remarks += leaks(frame, y, objections)
    test = (
        with_copies_together(encode(frame, ~test, []), y, owners, test)
        if frame.duplicated().any()
        else test
    )
    rows = Examples(encode(frame, ~test, remarks), y)
    owners = None if owners is None else owners[~test]
    dataset = dataset_of(name, rows.take(~test), rows.take(test), labels, owners)
    return replace(dataset, objections=objections)


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"The limit for a table is {MAX_FILE_BYTES >> 20} MiB. Save an .npz or, for text, a "
            "folder of Parquet files."
        )


def label_and_client(
    header: list[str], settings: Settings, problems: Problems
) -> tuple[int | None, int | None]:
    label = position_of(header, settings.label_column, "label_column", problems)
    client = None
    if settings.client_column is not None:
        client = position_of(header, settings.client_column, "client_column", problems)
    if client is not None and client == label:
        problems.add("label_column and client_column name the same column. Change one.")
    return label, client


def _roles(
    header: list[str], settings: Settings, problems: Problems
) -> tuple[int | None, int | None, list[int]]:
    """The positions of the label, the client and the features."""
    label, client = label_and_client(header, settings, problems)
    positions = [
        position_of(header, name, "ignore_columns", problems) for name in settings.ignore_columns
    ]
    ignored = {header[at] for at in positions if at is not None}
    if label in positions and label is not None:
        problems.add(f"ignore_columns has the label column {quoted(header[label])}. Take it out.")
    # pandas and R write row numbers into a first column with no name.
    first = 1 if header[0] in ("", "Unnamed: 0") else 0
    used = [at for at in range(first, len(header)) if header[at] not in ignored]

    for at in used:
        if not header[at]:
            problems.add(f"Column {at + 1} has no name in the header. Give it one.")
    for name, count in Counter(header[at] for at in used).items():
        if name and count > 1:
            problems.add(f"The header has the column {quoted(name)} twice. Rename one.")
    features = [at for at in used if at not in (label, client)]
    if not features:
        problems.add("It has no feature columns. Add some, or ignore fewer.")
    return label, client, features


def position_of(header: list[str], name: str, setting: str, problems: Problems) -> int | None:
    if name in header:
        return header.index(name)
    folded = [column.casefold() for column in header]
    if folded.count(name.casefold()) == 1:
        return folded.index(name.casefold())
    several = setting == "ignore_columns" and "," in name
    cure = "Write several as a list: [a, b]" if several else f"Correct {setting}"
    problems.add(f"{unknown('column', name, header[:50])} {cure}.")
    return None
