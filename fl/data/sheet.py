"""The header and the fields of a CSV file, as spreadsheets and people save it. All is text here."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from fl.data.errors import Problems, listed, quoted
from fl.data.examples import TEXT
from fl.errors import InputError, unknown

SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".tab")
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "<na>"})

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_ROWS_AT_ONCE = 2000
_QUOTED = re.compile(r'(?<![^\t\r\n])"(?:[^"]++|"")*+"(?![^\t\r\n])')
"""A whole field of a TSV file, quoted as spreadsheets and pandas do it."""
_TRUTH = {"false": 0.0, "true": 1.0}
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    fields: np.ndarray
    """(rows, columns) of text."""
    lines: np.ndarray
    """The line of the file on which each row starts."""
    delimiter: str
    remarks: list[str]

    def without(self, rows: np.ndarray) -> "Sheet":
        return replace(self, fields=self.fields[~rows], lines=self.lines[~rows])


class NoLabelColumn(InputError):
    """No line near the top of the file names it."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def number(text: str) -> float:
    """The value of a field, whose decimal mark may be a comma. NaN if it has none."""
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return _TRUTH.get(text.strip().lower(), math.nan)
    # Python would read 14_23 as 1423.
    return value if abs(value) <= _LARGEST and "_" not in text else math.nan


def at_lines(lines: list[int] | np.ndarray) -> str:
    return f"Line {lines[0]}" if len(lines) == 1 else f"Lines {listed(map(str, lines))}"


def read_sheet(path: Path, label: str, problems: Problems, prose: bool = False) -> Sheet:
    """The rows under the line that names the column `label`. Broken ones go to `problems`.

    `prose` says that fields hold sentences, in which quotes and line breaks are usual.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _read(file, label, problems, prose)
    except UnicodeDecodeError:
        raise InputError("It is not UTF-8 text. Save it as CSV in UTF-8.") from None


def _read(file: IO[str], label: str, problems: Problems, prose: bool) -> Sheet:
    top = list(islice(file, _HEADER_WITHIN))
    delimiter, header_line = _find_header(top, label)
    plain = prose and delimiter == "\t" and _quotes_are_text(file)
    rows = _rows(file, delimiter, header_line, plain, strict=prose)
    header = [name.strip() for name in next(rows)[1]]
    while not header[-1]:
        header.pop()
    whole = _whole_rows(rows, len(header), delimiter, problems, prose)
    blocks, lines = [], []
    while block := list(islice(whole, _ROWS_AT_ONCE)):
        lines += [line for line, _ in block]
        blocks.append(np.array([row for _, row in block], TEXT))
    if not blocks:
        problems.add("There are no rows under the header. Add some.")
        problems.raise_if_any()
    fields = np.strings.strip(np.concatenate(blocks))

    above = [
        line
        for line, text in enumerate(top[: header_line - 1], 1)
        if len(_filled(text, delimiter)) >= len(header)
    ]
    like_header = fields == np.array(header, TEXT)
    repeats = like_header.all(1)
    is_label = np.array([name.casefold() == label.casefold() for name in header])
    like_data = _numeric(header) | like_header[~repeats].any(0)
    mostly_data = like_data[~is_label].sum() > (~is_label).sum() / 2
    if mostly_data and (above or (like_header[:, is_label].any() and not _counts(header))):
        raise InputError(
            f"The header is missing: line {header_line} is a row of data, in which "
            f"{quoted(label)} is a value and not a column's name. Add a first line that names the "
            "columns, and give the label's name as label_column."
        )
    if repeats.any():
        problems.add(
            f"{at_lines(np.array(lines)[repeats])}: the header comes again. Keep the first."
        )
    remarks = []
    if above:
        remarks.append(
            f"{at_lines(above)}: skipped, since the header is on line {header_line}. If that is "
            "data, move the header to the top."
        )
    return Sheet(header, fields[~repeats], np.array(lines)[~repeats], delimiter, remarks)


def _filled(text: str, delimiter: str) -> list[str]:
    fields = (field.strip(' \t\r\n"\N{NO-BREAK SPACE}') for field in text.split(delimiter))
    return [field for field in fields if field]


def _find_header(top: list[str], label: str) -> tuple[str, int]:
    """The delimiter and the number of the first line that has the label column."""
    candidates: list[list[str]] = []
    for line, text in enumerate(top, 1):
        for delimiter in _DELIMITERS:
            fields = _filled(text, delimiter)
            if len(fields) > 1 and label.casefold() in map(str.casefold, fields):
                return delimiter, line
            candidates.append(fields)
    widest = max(candidates, key=len, default=[])
    if len(widest) < 2:
        raise InputError("It needs a header, and columns parted by commas, semicolons or tabs.")
    message = (
        f"{unknown('label column', label, set(widest[:50]))} The setting label_column names it."
    )
    if _numeric(widest).any():
        message += " If the header is missing, add a first line that names the columns."
    raise NoLabelColumn(message)


def _numeric(fields: list[str]) -> np.ndarray:
    return ~np.isnan([number(field) for field in fields])


def _counts(header: list[str]) -> bool:
    """Whether the columns are called 0, 1, 2, ..., as pandas calls those of an array."""
    digits = [name for name in header if name.isdigit()]
    return len(digits) > 1 and digits == [str(at) for at in range(len(digits))]


def _quotes_are_text(file: IO[str]) -> bool:
    """Many TSV files quote nothing. In one that does, a quote stands only in a quoted field."""
    file.seek(0)
    text = file.read()
    takes_in_rows = any("\t" in field and "\n" in field for field in _QUOTED.findall(text))
    return takes_in_rows or '"' in _QUOTED.sub("", text)


def _rows(
    file: IO[str], delimiter: str, first: int, plain: bool, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """The rows from line `first` on that are not blank, with their line numbers."""
    file.seek(0)
    reader = csv.reader(
        islice(file, first - 1, None),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL,
        strict=strict,
    )
    line = first
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        cure = ' Put such text in quotes, and write each quote within it as "".' if strict else ""
        raise InputError(f"Line {line}: {error}. Look for an unclosed quote there.{cure}") from None


def _whole_rows(
    rows: Iterator[tuple[int, list[str]]],
    width: int,
    delimiter: str,
    problems: Problems,
    prose: bool,
) -> Iterator[tuple[int, list[str]]]:
    """The rows that have one field for each column."""
    ragged: dict[int, list[int]] = {}
    for line, row in rows:
        if not prose and _swallowed_rows(row, width, delimiter):
            problems.add(f"Line {line}: an unclosed quote takes in the rows below it. Close it.")
        elif len(row) < width or any(map(str.strip, row[width:])):
            ragged.setdefault(len(row), []).append(line)
        else:
            yield line, row[:width]
    for count, lines in ragged.items():
        subject = f"{at_lines(lines)} {'have' if lines[1:] else 'has'}"
        problems.add(
            f"{subject} {count} fields, the header {width}. Give each column one field, and put "
            f"quotes around text that has a {delimiter!r} in it."
        )


def _swallowed_rows(row: list[str], width: int, delimiter: str) -> bool:
    """Whether a field spans lines that have a whole row's delimiters each."""
    if "".join(row).isprintable():
        return False
    for field in row:
        breaks = sum(bool(line.strip()) for line in field.splitlines()) - 1
        if breaks > 0 and field.count(delimiter) >= breaks * (width - 1):
            return True
    return False
