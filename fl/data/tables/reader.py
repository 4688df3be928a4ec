"""Read a CSV, JSONL, Parquet or Excel file into a header and rows of text, with pandas.

pandas takes a title for the header and fills up a row that is too short, both without a word. So
this module finds the header itself and counts each row's fields before pandas parses them.
"""

import csv
import gzip
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from fl.data.errors import Problems, check_size, listed, names, quoted
from fl.data.examples import TEXT
from fl.data.tables import suffix_of
from fl.errors import InputError, unknown
from fl.settings.decoding import decode

MAX_FILE_BYTES = 2**29

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_ROWS_AT_ONCE = 10_000
_SIGNATURE = 10
"""Binary formats, such as .xls, have a NUL within their first bytes."""
_NUL = "\uffff"
"""Stands for NUL during parsing, because pandas would cut a field at a NUL."""
_QUOTED_IN_TSV = re.compile(rb'(?<![^\t\r\n])"(?:[^"]++|"")*+"(?![^\t\r\n])')
_Place = TypeVar("_Place")


@dataclass(frozen=True)
class Table:
    header: list[str]
    fields: np.ndarray
    """The text of each field, with the shape (rows, columns)."""
    lines: np.ndarray
    """The line of its file on which each row starts. For Excel and Parquet it is the row."""
    header_line: int = 0
    """It is 0 for the formats that have no header line."""
    skipped: tuple[int, ...] = ()
    """The lines above the header that are too wide for a title, and so could be data."""
    delimiter: str = ","
    nested: frozenset[str] = frozenset()
    """The columns of a JSONL or Parquet file that hold lists or objects. Their fields are empty."""
    files: np.ndarray | None = None
    """The name of each row's file, if the rows come from a folder."""

    def take(self, rows: np.ndarray) -> Self:
        files = None if self.files is None else self.files[rows]
        return replace(self, fields=self.fields[rows], lines=self.lines[rows], files=files)

    def place(self, rows: np.ndarray) -> str:
        """Say where the rows of a mask are, as in `Lines 3 and 4 of test.csv`."""
        if self.files is None:
            return _at(self.lines[rows])
        return ", ".join(
            f"{_at(self.lines[rows & (self.files == file)])} of {file}"
            for file in dict.fromkeys(self.files[rows])
        )

    def remark_on_skipped(self) -> str:
        return (
            f"{_at(self.skipped)}: skipped, since the header is on line {self.header_line}. If "
            "that is data, move the header to the top."
        )


class NoHeader(InputError):
    """No line near the top of the file has the column that was asked for."""


def read_table(
    path: Path,
    key: str,
    problems: Problems,
    remarks: list[str],
    text_column: str | None = None,
    short_rows: bool = False,
) -> Table:
    """Read the rows below the header. Blank rows, and empty columns with no name, are dropped.

    Args:
        path: The file. Its suffix gives its format, and it may be compressed with gzip.
        key: The name of a column, in any case. The first line that has it is the header.
        problems: Broken rows are reported here, and are left out of the table.
        remarks: What the user should know about the reading is appended here.
        text_column: The column of sentences, if any. Quotes and line breaks are usual in it.
        short_rows: Whether a row may end early, when its last fields are empty.
    """
    suffix = suffix_of(path)
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        _check_bytes(len(content))
        if not content:
            raise InputError("It is empty. It needs a header and rows.")
        if suffix == ".xlsx":
            table = _read_excel(content, key)
        elif suffix == ".parquet":
            table = _read_parquet(content, key)
        elif suffix in (".jsonl", ".ndjson"):
            table = _read_jsonl(_as_utf8(content, text_column, remarks), key)
        else:
            content = _as_utf8(content, text_column, remarks)
            table = _read_delimited(content, key, problems, remarks, text_column, short_rows)
    except InputError:
        raise
    except Exception as error:  # The library of each format has errors of its own.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
        raise InputError(f"It cannot be read as a {suffix or 'CSV'} file: {cause}.") from None

    filled = table.fields != ""
    kept = filled.any(0) | (np.array(table.header) != "")
    if not kept.all():
        header = list(compress(table.header, kept))
        table = replace(table, header=header, fields=table.fields[:, kept])
    repeats = (table.fields == np.array(table.header, TEXT)).all(1)
    if repeats.any():
        problems.add(f"{table.place(repeats)}: the header comes again. Keep the first.")
    return table.take(filled.any(1) & ~repeats)


def _check_bytes(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"The limit for a table is {MAX_FILE_BYTES >> 20} MiB, unpacked. Save an .npz or, for "
            "text, a folder of Parquet files, and give that as hf:./FOLDER."
        )


def _as_utf8(content: bytes, text_column: str | None, remarks: list[str]) -> bytes:
    text, encoding = decode(content)
    # A wrong guess changes sentences, but it only misspells the names of categories.
    if text_column and not encoding.startswith("utf"):
        remarks.append(f"It is read as {encoding}. If that is wrong, save it as UTF-8.")
    return text.encode()


def _at(lines: tuple[int, ...] | np.ndarray) -> str:
    return f"Line {lines[0]}" if len(lines) == 1 else f"Lines {listed(map(str, lines))}"


def _headers(rows: Mapping[_Place, list[str]], key: str) -> list[_Place]:
    """Return the places of the rows that could be the header, given their non-empty fields."""
    folded = {place: [name.casefold() for name in row] for place, row in rows.items()}
    if found := [place for place, row in folded.items() if row[1:] and key.casefold() in row]:
        return found
    wide = [row for row in rows.values() if row[1:]]
    if not wide:
        raise NoHeader("It needs a header, and columns parted by commas, semicolons or tabs.")
    header = next(row for row in wide if len(row) > max(map(len, wide)) * 2 / 3)  # Not a title.
    raise NoHeader(
        f"{unknown('label column', key, set(header[:50]))} The setting label_column names it. If "
        "the header is missing, add a first line that names the columns."
    )


def _as_wide(above: list[list[str]], header: list[str]) -> tuple[int, ...]:
    return tuple(line for line, row in enumerate(above, 1) if len(row) >= len(header))


def _as_text(frame: pd.DataFrame) -> np.ndarray:
    """Return the values as stripped text, in which a missing value is empty."""
    text = np.empty(frame.shape, TEXT)
    for at, (_, column) in enumerate(frame.items()):
        known = column.notna().to_numpy()
        text[known, at] = column[known].to_numpy().astype(TEXT)
    return np.strings.strip(text)


def _read_excel(content: bytes, key: str) -> Table:
    """Read the one sheet that has the column `key`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()))
    frames = pd.read_excel(
        io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    sheets = {name: _as_text(frame) for name, frame in frames.items()}
    top = {
        (name, at): row[row != ""].tolist()
        for name, sheet in sheets.items()
        for at, row in enumerate(sheet[:_HEADER_WITHIN])
    }
    found = _headers(top, key)
    if len(having := dict.fromkeys(name for name, _ in found)) > 1:
        raise InputError(
            f"The sheets {names(having)} each have a column {quoted(key)}. Save the right one as "
            "a file of its own or, if they are splits, each as a file in one folder."
        )
    name, start = found[0]
    skipped = _as_wide([top[name, at] for at in range(start)], top[name, start])
    rows = sheets[name][start:]
    lines = start + 1 + np.arange(len(rows))
    return Table(rows[0].tolist(), rows[1:], lines[1:], start + 1, skipped)


def _read_parquet(content: bytes, key: str) -> Table:
    from pyarrow.parquet import read_metadata

    shape = read_metadata(io.BytesIO(content))
    check_size(shape.num_rows * shape.num_columns * TEXT.itemsize, "It")
    frame = pd.read_parquet(io.BytesIO(content))
    # A named index is a column, as it is in the CSV file that pandas would write.
    frame = frame.reset_index([name for name in frame.index.names if name is not None])
    return _from_frame(frame, np.arange(len(frame)) + 1, key)


def _read_jsonl(content: bytes, key: str) -> Table:
    """Parse line by line, because `pd.read_json` cannot say which line is broken."""
    records = {}
    for number, line in enumerate(content.splitlines(), 1):
        if line.strip():
            try:
                records[number] = json.loads(line)
            except ValueError:
                records[number] = None
            if not isinstance(records[number], dict):
                raise InputError(f"Line {number} is not one JSON object. Put one on each line.")
    frame = pd.DataFrame(list(records.values()), dtype=object)
    return _from_frame(frame, np.array(list(records)), key)


def _from_frame(frame: pd.DataFrame, lines: np.ndarray, key: str) -> Table:
    header = [str(name).strip() for name in frame]
    _headers({0: header}, key)
    nested = [
        name
        for name, column in frame.items()
        if column.dtype == object
        and any(isinstance(value, list | dict | bytes | np.ndarray) for value in column)
    ]
    frame[nested] = ""
    return Table(header, _as_text(frame), lines, nested=frozenset(str(n).strip() for n in nested))


def _read_delimited(
    content: bytes,
    key: str,
    problems: Problems,
    remarks: list[str],
    text_column: str | None,
    short_rows: bool,
) -> Table:
    if b"\0" in content[:_SIGNATURE]:
        raise InputError("It is not text. Save it as CSV or as .xlsx.")
    lines = content.replace(b"\0", _NUL.encode()).splitlines(keepends=True)
    top = {
        (at, delimiter): [
            name for field in line.decode().split(delimiter) if (name := field.strip().strip('" '))
        ]
        for at, line in enumerate(lines[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
    }
    start, delimiter = found = _headers(top, key)[0]
    if lines[start].count(b'"') % 2:  # A spreadsheet's heading may have a line break in it.
        start = max((at for at in range(start) if lines[at].count(b'"') % 2), default=start)
    skipped = _as_wide([top[at, delimiter] for at in range(start)], top[found])

    body = b"".join(lines[start:])
    literal = text_column is not None and delimiter == "\t" and _quotes_are_text(body)
    quoting = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    rows = (body if literal else _masked(body, delimiter, start, bool(text_column))).splitlines()
    separator = delimiter.encode()
    trimmed = [row.rstrip(separator + " \t\0\N{NO-BREAK SPACE}".encode()) for row in rows]
    spans = np.array([row.count(b"\0") + 1 for row in rows])
    counts = np.array([row.count(separator) + 1 for row in rows])
    filled = np.array([row.count(separator) + bool(row) for row in trimmed])
    numbers = start + 1 + spans.cumsum() - spans

    def parse(chosen: np.ndarray) -> np.ndarray:
        with pd.read_csv(
            io.BytesIO(b"".join(compress(lines[start:], np.repeat(chosen, spans)))),
            sep=delimiter,
            names=range(counts[chosen].max()),
            dtype=object,
            na_filter=False,
            quoting=quoting,
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=_ROWS_AT_ONCE,
        ) as chunks:
            fields = np.concatenate([chunk.to_numpy().astype(TEXT) for chunk in chunks])
        if b"\0" in content:
            fields = np.strings.replace(fields, _NUL, np.array("\0", TEXT))
        return np.strings.strip(fields)

    width = filled[0]
    header = parse(numbers == numbers[0])[0, :width].tolist()
    # A spreadsheet cuts a last column of unquoted text at each comma, and gives the pieces columns
    # with no name.
    spills = text_column is not None and header[-1].casefold() == text_column.casefold()
    ragged = (filled > (counts[0] if spills else width)) | ((counts < width) & (not short_rows))
    ragged &= filled > 0
    for count in dict.fromkeys(counts[ragged]):
        places = numbers[ragged & (counts == count)]
        problems.add(
            f"{_at(places)} {'have' if len(places) > 1 else 'has'} {count} fields, the header "
            f"{width}. Give each column one field, and put quotes around text that has a "
            f"{delimiter!r} in it."
        )
    whole = (filled > 0) & ~ragged
    fields, numbers = parse(whole), numbers[whole]
    if len(cut := np.flatnonzero(filled[whole] > width)):
        for row in cut:
            fields[row, width - 1] = f"{delimiter} ".join(filter(None, fields[row, width - 1 :]))
        remarks.append(f"{_at(numbers[cut])}: the text goes on in unnamed columns, and is joined.")
    for row in np.flatnonzero(spans[whole] > 1) if text_column is None else ():
        if any(_holds_rows(field, width, delimiter) for field in fields[row]):
            problems.add(f"Line {numbers[row]}: an unclosed quote takes in the rows below it.")
    return Table(header, fields[1:, :width], numbers[1:], start + 1, skipped, delimiter)


def _masked(body: bytes, delimiter: str, start: int, has_sentences: bool) -> bytes:
    """Hide what is inside quotes, so that each line is a row and each delimiter ends a field.

    A quoted field is replaced by one character and a NUL for each line break that it has.
    """

    def mask(field: re.Match[bytes]) -> bytes:
        breaks = len((field[1] + b".").splitlines()) - 1
        if not field[2] or (field[3] is None and (has_sentences or breaks)):
            line = start + len((body[: field.start()] + b".").splitlines())
            raise InputError(
                f"Line {line}: an unclosed quote, or text after a closing one. Put the whole "
                'field in quotes, and write each quote within it as "".'
            )
        return (b"x" if field[1].strip() else b" ") + b"\0" * breaks

    ends = rf"{delimiter}\r\n"
    simple = rf'[^"{ends}\s][^"{ends}]*+"(?![^{ends}])'  # Such a field has nothing to hide.
    form = rf'(?<![^{ends}]) *"(?!{simple})((?:[^"]++|"")*+)("?)( *(?![^{ends}]))?'
    return re.sub(form.encode(), mask, body) if b'"' in body else body


def _quotes_are_text(body: bytes) -> bool:
    """Many TSV files of sentences quote nothing. In one that does, all quotes are in fields."""
    joins_rows = any(b"\t" in field and b"\n" in field for field in _QUOTED_IN_TSV.findall(body))
    return joins_rows or b'"' in _QUOTED_IN_TSV.sub(b"", body)


def _holds_rows(field: str, width: int, delimiter: str) -> bool:
    """Whether a field spans several lines that each have as many delimiters as a row."""
    breaks = sum(bool(line.strip()) for line in field.splitlines()) - 1
    return breaks > 0 and field.count(delimiter) >= breaks * (width - 1)
