"""Text in a column of a table, or of a folder's tables, one for each split."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl.data.columns import Column, check_classes, read_names
from fl.data.errors import Problems, names, quoted
from fl.data.examples import Dataset
from fl.data.folders import splits_among
from fl.data.sheet import NoLabelColumn, at_lines, is_table, read_sheet
from fl.data.splitting import numbered, split_up
from fl.data.table import check_file_size, label_and_client, position_of
from fl.errors import InputError
from fl.settings.schema import Settings


class _Rows(NamedTuple):
    text: np.ndarray
    labels: np.ndarray
    clients: np.ndarray | None


def tables_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if is_table(file))


def read_text(name: str, path: Path, settings: Settings, remarks: list[str]) -> Dataset:
    splits = _splits(path, settings, remarks) if path.is_dir() else [_rows(path, settings, remarks)]
    owners = None if splits[0].clients is None else numbered(splits[0].clients)[1]
    x, y = [split.text for split in splits], [split.labels for split in splits]
    return split_up(name, x, y, owners, settings.test_share)


def _splits(folder: Path, settings: Settings, remarks: list[str]) -> list[_Rows]:
    """The training table, and the first test table that has labels."""
    tables = {file.name: file for file in tables_in(folder)}
    train, tests = splits_among(list(tables))
    found: dict[str, _Rows] = {}
    for file in (train, *tests):
        said: list[str] = []
        s = settings if file == train else settings.model_copy(update={"client_column": None})
        try:
            found[file] = _rows(tables[file], s, said)
        except InputError as error:
            if file == train or not isinstance(error, NoLabelColumn):
                raise InputError(f"{file}: {error}") from None
            said.append(f"It has no column {quoted(s.label_column)}, so it is not the test set.")
        remarks += [f"{file}: {line}" for line in said]
        if len(found) == 2:
            break
    if unread := sorted(tables.keys() - {train, *tests}):
        remarks.append(f"The data is {names(found)}. Not read: {names(unread)}.")
    return list(found.values())


def _rows(path: Path, settings: Settings, remarks: list[str]) -> _Rows:
    assert settings.text_column is not None
    check_file_size(path)
    problems = Problems()
    sheet = read_sheet(path, settings.label_column, problems, prose=True)
    remarks += sheet.remarks
    label, client = label_and_client(sheet.header, settings, problems)
    text = position_of(sheet.header, settings.text_column, "text_column", problems)
    if text is not None and text in (label, client):
        problems.add("text_column names the column of the label or of the client. Change it.")
    for at in {label, client, text} - {None}:
        if at is not None and sheet.header.count(sheet.header[at]) > 1:
            problems.add(f"The header has the column {quoted(sheet.header[at])} twice. Rename one.")
    problems.raise_if_any()
    assert label is not None and text is not None

    if (empty := sheet.fields[:, text] == "").all():
        raise InputError(f"The column {quoted(sheet.header[text])} has no text. Name another.")
    if empty.any():
        remarks.append(f"{at_lines(sheet.lines[empty])}: left out, since the text is empty.")
        sheet = sheet.without(empty)
    labels = read_names(Column(sheet, label), problems, remarks)
    clients = None if client is None else read_names(Column(sheet, client), problems, remarks)
    with problems.collect():
        check_classes(Column(sheet, label))
    problems.raise_if_any()
    return _Rows(sheet.fields[:, text].copy(), labels, clients)
