"""Read a table of published figures into the rows that a study's manifest stores."""

import sys
from pathlib import Path

import numpy as np

from fl.data.errors import Problems, quoted
from fl.data.tables import suffix_of
from fl.data.tables.columns import (
    PLAIN_NUMBER,
    Column,
    DecimalMarks,
    check_number_forms,
    numbers_in,
)
from fl.data.tables.reader import NoHeader, Table, read_table
from fl.errors import InputError

_FREE_TEXT = ("note", "source")


def read_published(path: Path) -> list[dict[str, str]]:
    """Return one mapping for each line from the second on, with decimal points in its numbers.

    A line that holds no figure gives an empty mapping, so that messages can name the right line.
    """
    problems = Problems()
    try:
        table = read_table(path, "metric", problems, [], short_rows=True)
        _standardise_numbers(table, problems)
        if suffix_of(path) == ".xlsx":
            _check_percent_format(table, problems)
        problems.raise_if_any()
    except NoHeader:
        raise InputError(
            f"{path}: It has no column 'metric'. A line must name the columns, as in "
            "defense,metric,percent."
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if table.skipped:
        print(f"Warning: {path}: {table.remark_on_skipped()}", file=sys.stderr)
    figures = [dict(zip(table.header, row, strict=True)) for row in table.fields.tolist()]
    # JSONL and Parquet have no header line. Their rows are numbered as if they had one.
    by_line = dict(zip(table.lines + (not table.header_line), figures, strict=True))
    return [by_line.get(line, {}) for line in range(2, max(by_line, default=1) + 1)]


def _standardise_numbers(table: Table, problems: Problems) -> None:
    """Rewrite the table's numbers with a decimal point, and refuse those that are ambiguous."""
    marks = DecimalMarks(table.delimiter)
    for at, name in enumerate(table.header):
        if name in table.header[:at] or name in table.nested:
            problems.add(f"The column {quoted(name)} must come once, with one value in each row.")
        if name.lower() not in _FREE_TEXT:
            column = Column(table, at)
            numeric = ~np.isnan(numbers_in(value.removesuffix("%") for value in column.values))
            marks.see(column, numeric)
            check_number_forms(column, ~numeric & ~column.missing, problems)
            for row in np.flatnonzero(numeric[column.codes]):
                table.fields[row, at] = table.fields[row, at].translate(PLAIN_NUMBER)
    marks.check(problems)


def _check_percent_format(table: Table, problems: Problems) -> None:
    percents = table.fields[:, [name.lower() == "percent" for name in table.header]]
    if percents.size and (numbers_in(percents.ravel()) <= 1).all():
        problems.add(
            "No 'percent' is above 1. Excel stores a cell that shows 92.7% as 0.927, so type the "
            "figures without the sign, or save the sheet as CSV."
        )
