"""Make a data set from a table, or from a folder with a table for each split.

One column is the label and one may be the client. The input is the column `text_column` or, if
that is not set, all the other columns.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fl.data.errors import Problems, names, quoted
from fl.data.examples import TEXT, Dataset
from fl.data.folders import splits_among
from fl.data.splitting import hold_out, numbered, numbered_classes, split_up, with_copies_together
from fl.data.tables import tables_in
from fl.data.tables.columns import (
    MISSING,
    Column,
    check_classes,
    check_summary_rows,
    numbers_in,
    read_features,
    read_names,
)
from fl.data.tables.features import encode
from fl.data.tables.leaks import leaks
from fl.data.tables.reader import NoHeader, Table, read_table
from fl.errors import InputError, unknown
from fl.settings.schema import Settings

_SHARD = re.compile(r"-[0-9]+-of-[0-9]+")
"""The part of a name like `train-00000-of-00002.parquet` in which a split's files differ."""


def read_dataset(name: str, path: Path, settings: Settings, remarks: list[str]) -> Dataset:
    problems = Problems()
    if path.is_dir():
        table, test = _read_folder(path, settings, remarks)
    else:
        table = _read_file(path, settings, problems, remarks)
        test = np.zeros(len(table.lines), bool)
    label, client, inputs = _roles(table, settings, problems)

    objections: dict[str, str] = {}
    if settings.text_column is None:
        frame = read_features(table, inputs, problems, remarks, objections)
    else:
        problems.raise_if_any()
        empty = table.fields[:, inputs[0]] == ""
        if set(test[~empty]) != set(test):
            raise InputError(f"The column {quoted(settings.text_column)} has no text in a split.")
        if empty.any():
            remarks.append(f"{table.place(empty)}: left out, since the text is empty.")
            table, test = table.take(~empty), test[~empty]
        frame = pd.DataFrame(index=range(len(test)))  # Text has no feature columns.
    owners = None
    if client is not None:
        clients = Column(table.take(~test), client)
        _, owners = numbered(read_names(clients, problems, remarks, are_clients=True))
    if label is not None:
        column = Column(table, label)
        classes = read_names(column, problems, remarks)
        check_summary_rows(column, frame.select_dtypes(float), problems)
        with problems.collect():
            check_classes(column)
            _, y = numbered_classes(classes)
    problems.raise_if_any()

    if settings.text_column is not None:
        x = table.fields[:, inputs[0]]
    else:
        remarks += leaks(frame[~test], y[~test], objections)
        if not test.any():  # The split comes first, because features are fitted on training rows.
            test = hold_out(y, settings.test_share, owners)
            if frame.duplicated().any():
                test = with_copies_together(encode(frame, ~test, []), y, owners, test)
            owners = None if owners is None else owners[~test]
        x = encode(frame, ~test, remarks)
    splits = (~test, test) if test.any() else (~test,)
    dataset = split_up(
        name, [x[s] for s in splits], [classes[s] for s in splits], owners, settings.test_share
    )
    return replace(dataset, objections=objections)


def _read_file(path: Path, settings: Settings, problems: Problems, remarks: list[str]) -> Table:
    label = settings.label_column
    table = read_table(path, label, problems, remarks, settings.text_column)
    if not len(table.lines):
        problems.add("There are no rows under the header. Add some.")
        problems.raise_if_any()

    # In a file with no header, `label_column` can match a value in a row of data. The other fields
    # of that row are then mostly numbers, or values that come again in their columns.
    is_label = np.array([name.casefold() == label.casefold() for name in table.header])
    recurs = (table.fields == np.array(table.header, TEXT)).any(0)
    like_data = (recurs | ~np.isnan(numbers_in(table.header)))[~is_label]
    digits = [name for name in table.header if name.isdigit()]
    counts_columns = len(digits) > 1 and digits == [str(at) for at in range(len(digits))]
    if like_data.sum() > len(like_data) / 2 and (
        table.skipped or (recurs[is_label].any() and not counts_columns)
    ):
        raise InputError(
            f"The header is missing: line {table.header_line} is a row of data, in which "
            f"{quoted(label)} is a value and not a column's name. Add a first line that names the "
            "columns, and give the label's name as label_column."
        )
    if table.skipped:
        remarks.append(table.remark_on_skipped())
    return table


def _read_folder(folder: Path, settings: Settings, remarks: list[str]) -> tuple[Table, np.ndarray]:
    """Return the rows of the training split and of the first test split that has labels.

    The second result is a mask of the test rows.
    """
    splits = defaultdict(list)
    for file in tables_in(folder):
        splits[_SHARD.sub("", file.name)].append(file)
    train, tests = splits_among(list(splits))
    training = {file.name: _read_part(file, settings, remarks) for file in splits[train]}
    testing: dict[str, Table] = {}
    for split in tests:
        try:
            parts = {file.name: _read_part(file, settings, remarks) for file in splits[split]}
        except NoHeader:
            lack = f"no column {quoted(settings.label_column)}"
        else:
            if any(_has_labels(part, settings.label_column) for part in parts.values()):
                testing = parts
                break
            lack = "only -1 or gaps as labels"
        remarks.append(f"{split}: It has {lack}, so it is not the test set.")
    if unread := sorted(splits.keys() - {train, *tests}):
        remarks.append(f"The data is {names([*training, *testing])}. Not read: {names(unread)}.")

    # Columns are matched by name. A test table needs only the label and the inputs.
    parts = training | testing
    first = next(iter(parts.values()))
    problems = Problems()
    label, client, inputs = _roles(first, settings, problems)
    problems.raise_if_any()
    fields = []
    for file_name, part in parts.items():
        fields.append(np.zeros((len(part.lines), len(first.header)), TEXT))
        for at in (label, *inputs, client if file_name in training else None):
            found = [] if at is None else _matches(part.header, first.header[at])
            if len(found) == 1:
                fields[-1][:, at] = part.fields[:, found[0]]
            elif at is not None:
                problems.add(f"{file_name} needs one column {quoted(first.header[at])}.")
    problems.raise_if_any()
    files = np.repeat(list(parts), [len(part.lines) for part in parts.values()])
    table = replace(
        first,
        fields=np.concatenate(fields),
        lines=np.concatenate([part.lines for part in parts.values()]),
        nested=first.nested.union(*(part.nested for part in parts.values())),
        files=files,
    )
    return table, np.isin(files, list(testing))


def _read_part(file: Path, settings: Settings, remarks: list[str]) -> Table:
    """Read one file of a folder, and put its name in front of its errors and remarks."""
    problems = Problems()
    said: list[str] = []
    try:
        table = _read_file(file, settings, problems, said)
        problems.raise_if_any()
    except InputError as error:
        raise type(error)(f"{file.name}: {error}") from None
    remarks += [f"{file.name}: {remark}" for remark in said]
    return table


def _has_labels(table: Table, label: str) -> bool:
    """Benchmarks such as GLUE hide the labels of their test set behind -1."""
    values = np.unique(table.fields[:, _matches(table.header, label)]).tolist()
    return any(
        value.lower() not in MISSING and number != -1
        for value, number in zip(values, numbers_in(values), strict=True)
    )


def _roles(
    table: Table, settings: Settings, problems: Problems
) -> tuple[int | None, int | None, list[int]]:
    """Return the positions of the label, the client and the inputs. A faulty one is left out."""
    header = table.header

    def position(setting: str, name: str | None) -> int | None:
        found = [] if name is None else _matches(header, name)
        if len({header[at] for at in found}) == 1:
            return found[0]
        if name is not None:
            several = setting == "ignore_columns" and "," in name
            cure = "Write several as a list: [a, b]" if several else f"Correct {setting}"
            problems.add(f"{unknown('column', name, header[:50])} {cure}.")
        return None

    label = position("label_column", settings.label_column)
    client = position("client_column", settings.client_column)
    if client is not None and client == label:
        problems.add("label_column and client_column name the same column. Change one.")
    if settings.text_column is not None:
        text = position("text_column", settings.text_column)
        if text is not None and text in (label, client):
            problems.add("text_column names the column of the label or of the client. Change it.")
        wanted = {header[at] for at in (label, client, text) if at is not None}
        used = [at for at, name in enumerate(header) if name in wanted]
    else:
        positions = [position("ignore_columns", name) for name in settings.ignore_columns]
        ignored = {header[at] for at in positions if at is not None}
        if label is not None and label in positions:
            problems.add(f"ignore_columns has the label column {quoted(header[label])}. Remove it.")
        # pandas and R write row numbers into a first column with no name.
        first = 1 if header[0] in ("", "Unnamed: 0") else 0
        used = [at for at in range(first, len(header)) if header[at] not in ignored]

    for name, count in Counter(header[at] for at in used).items():
        if name and count > 1:
            problems.add(f"The header has the column {quoted(name)} twice. Rename one.")
        if name in table.nested:
            problems.add(
                f"The column {quoted(name)} holds lists, objects or bytes. Give it one plain value "
                "in each row, or add it to ignore_columns."
            )
    for at in used:
        if not header[at]:
            problems.add(f"Column {at + 1} has no name in the header. Give it one.")
    inputs = [at for at in used if at not in (label, client)]
    if not inputs and settings.text_column is None:
        problems.add("It has no feature columns. Add some, or ignore fewer.")
    return label, client, inputs


def _matches(header: list[str], name: str) -> list[int]:
    """Return the positions of the columns with this name or, if none has it, with another case."""
    exact = [at for at, column in enumerate(header) if column == name]
    return exact or [at for at, column in enumerate(header) if column.casefold() == name.casefold()]
