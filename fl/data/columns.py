"""What a table's columns hold: numbers, categories, or the names of classes and clients."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fl.data.errors import Problems, names, quoted
from fl.data.sheet import MISSING, Sheet, at_lines, number
from fl.errors import InputError

MAX_NAME_LENGTH = 100
"""Characters in a label or a client's name."""

_FEW_VALUES = 10
"""A column of numbers and words with no more values than this, like 1, 2 and `more`, is text."""
_RARE_WORDS = 0.2
_MOST_DECIMAL_CLASSES = 50
_WHOLE = re.compile(r"([-+]?)([0-9]+)([.,]0*)?")
_THOUSAND = re.compile(r"[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[0-9]{1,3}([\s,.'’][0-9]{3})+([.,][0-9]+)?")
_ACCOUNTING = re.compile(r"\([0-9][0-9.,]*\)|[0-9][0-9.,]*-")
_DECORATED = re.compile(r"[^0-9]{0,8}[0-9][0-9.,:/\sT-]*[^0-9]{0,12}")
"""A number with a unit, a currency or a bound; also a date or a time."""
_CODE = re.compile(r"(?!(USD|EUR|GBP|CHF|JPY|CNY|INR)[0-9])[^\W\d]+[_#-]?[0-9]+")
"""Such as P0042, which names something."""
_TOTALS = re.compile(
    r"(grand |sub-?)?totals?|sum|summe|somme|suma|totale|totaal|gesamt|mean|average|avg", re.I
)


class Column:
    """One column as its distinct values, in the order in which they first appear."""

    def __init__(self, sheet: Sheet, position: int) -> None:
        self.name = sheet.header[position]
        self.codes, values = pd.factorize(sheet.fields[:, position].astype(object))
        """Each row's position in `values`."""
        self.values: np.ndarray = values
        self.missing = np.array([value.lower() in MISSING for value in values], bool)
        self._lines = sheet.lines

    def lines(self, chosen: np.ndarray) -> np.ndarray:
        """The lines of the rows whose value is chosen by this mask over `values`."""
        return self._lines[chosen[self.codes]]

    def place(self, chosen: np.ndarray) -> str:
        return f"{at_lines(self.lines(chosen))}, column {quoted(self.name)}"


def read_features(
    sheet: Sheet,
    positions: Iterable[int],
    problems: Problems,
    remarks: list[str],
    objections: dict[str, str],
) -> pd.DataFrame:
    """Columns of floats and of categories, with NaN where a value is missing."""
    marks = _DecimalMarks(sheet.delimiter)
    features: dict[str, np.ndarray | pd.Categorical] = {}
    for position in positions:
        column = Column(sheet, position)
        numbers = np.array([number(value) for value in column.values])
        numeric = ~np.isnan(numbers)
        words = ~numeric & ~column.missing
        word_rows, number_rows = len(column.lines(words)), len(column.lines(numeric))
        for form, problem in (
            (_GROUPED, "has a thousands separator. Save numbers without it"),
            (_ACCOUNTING, "may be a negative number. Write it with a minus in front"),
        ):
            written = _matching(column, words, form)
            if written.sum() > words.sum() / 2:
                problems.add(
                    f"{column.place(written)}: {quoted(column.values[written][0])} {problem}, or "
                    "add the column to ignore_columns."
                )
        misread = _matching(column, words, _DECORATED) & ~_matching(column, words, _CODE)
        if misread.sum() > max(_FEW_VALUES, words.sum() / 2):
            objections[column.name] = (
                f"The column {quoted(column.name)} has values like "
                f"{quoted(column.values[misread][0])}, which would not be read as numbers. Save "
                "them as plain numbers."
            )
        if word_rows and (words.sum() >= numeric.sum() or len(numbers) <= _FEW_VALUES):
            features[column.name] = _categories(column, remarks)
            if word_rows < _RARE_WORDS * (word_rows + number_rows):
                remarks.append(
                    f"{column.place(words)}: text among numbers ({names(column.values[words])}) "
                    "makes the whole column one of categories. Correct it if it is a typo."
                )
        else:
            features[column.name] = numbers[column.codes]
            marks.see(column, numeric)
            if word_rows:
                remarks.append(
                    f"{column.place(words)}: what is not a number ({names(column.values[words])}) "
                    "counts as missing. Correct it, or add the column to ignore_columns."
                )
    marks.check(problems)
    return pd.DataFrame(features)


def _matching(column: Column, among: np.ndarray, form: re.Pattern[str]) -> np.ndarray:
    matching = among.copy()
    matching[among] = [bool(form.fullmatch(value)) for value in column.values[among]]
    return matching


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _categories(column: Column, remarks: list[str]) -> pd.Categorical:
    tidy = np.array([_tidy(value) for value in column.values], object)
    if twins := _spellings(tidy[~column.missing]):
        remarks.append(
            f"In the column {quoted(column.name)}, {names(twins[0])} are different categories. If "
            "they are one, spell them alike."
        )
    tidy[column.missing] = None
    return pd.Categorical(tidy)[column.codes]


def _spellings(values: Iterable[str]) -> list[list[str]]:
    """The groups of values that differ only in case or by a full stop at the end."""
    groups = defaultdict(list)
    for value in dict.fromkeys(values):
        # Single letters may well differ by case alone.
        groups[value.casefold().rstrip(".") if len(value) > 1 else value].append(value)
    return [group for group in groups.values() if len(group) > 1]


class _DecimalMarks:
    """A table has one decimal mark: a point or a comma."""

    def __init__(self, delimiter: str) -> None:
        self._usual = "" if delimiter == ";" else "."
        self._first: dict[str, tuple[int, str, str]] = {}
        self._proven: set[str] = set()

    def see(self, column: Column, numeric: np.ndarray) -> None:
        for mark in ".,":
            marked = numeric & np.array([mark in value for value in column.values])
            if marked.any():
                texts = column.values[marked]
                seen = (int(column.lines(marked)[0]), column.name, texts[0])
                self._first[mark] = min(self._first.get(mark, seen), seen)
                if mark == self._usual or not all(map(_THOUSAND.fullmatch, texts)):
                    self._proven.add(mark)

    def check(self, problems: Problems) -> None:
        if len(self._first) == 2:
            (line, _, one), (later, column, other) = sorted(self._first.values())
            problems.add(
                f"Line {later}, column {quoted(column)}: {other!r} and {one!r} on line {line} have "
                "different decimal marks. Save numbers with one, and without thousands separators."
            )
            return
        for mark in self._first.keys() - self._proven:
            line, column, text = self._first[mark]
            problems.add(
                f"Line {line}, column {quoted(column)}: {text!r} may have a decimal mark or a "
                "thousands separator. Save it with commas between fields and points in numbers."
            )


def read_names(column: Column, problems: Problems, remarks: list[str]) -> np.ndarray:
    """Each row's label or client. 3 and 3.0 are one, but 01 and 001 are two."""
    tidy = np.array([_tidy(value) for value in column.values], object)
    missing = np.array([name.lower() in MISSING for name in tidy], bool)
    spanning = np.array(["\n" in value for value in column.values], bool)
    long = np.array([len(name) > MAX_NAME_LENGTH for name in tidy], bool)
    for faulty, problem in (
        (missing, "the value is missing. Fill it in, or remove the row"),
        (spanning, "a name spans lines, as after an unclosed quote. Put it on one line"),
        (long, f"a name has at most {MAX_NAME_LENGTH} characters. Shorten it"),
    ):
        if faulty.any():
            problems.add(f"{column.place(faulty)}: {problem}.")
    usable = ~(missing | spanning | long)

    wholes = {at: whole for at in np.flatnonzero(usable) if (whole := _WHOLE.fullmatch(tidy[at]))}
    paddings = defaultdict(set)
    for whole in wholes.values():
        paddings[int(whole[1] + whole[2])].add(whole[2])
    for at, whole in wholes.items():
        value = int(whole[1] + whole[2])
        tidy[at] = str(value) if len(paddings[value]) == 1 else whole[1].strip("+") + whole[2]
    if padded := [digits for digits in paddings.values() if len(digits) > 1]:
        remarks.append(
            f"In the column {quoted(column.name)}, {names(sorted(padded[0]))} are kept apart. If "
            "they are one, write them alike."
        )

    for first, *others in _spellings(tidy[usable]):
        for other in others:
            problems.add(
                f"Line {column.lines(tidy == other)[0]}, column {quoted(column.name)}: "
                f"{quoted(other)} is spelled {quoted(first)} on line "
                f"{column.lines(tidy == first)[0]}. Spell it one way throughout."
            )
    tidy[~usable] = ""
    return tidy.astype(str)[column.codes]


def check_totals(column: Column, numbers: pd.DataFrame, problems: Problems) -> None:
    """Refuse a row that sums up the others, which would become a class of its own."""
    counts, values = np.bincount(column.codes), numbers.to_numpy()
    for code in np.flatnonzero(counts == 1) if np.median(counts) > 1 else ():
        label, own = column.values[code], values[column.codes == code][0]
        rest = np.nansum(values[column.codes != code], 0)
        sums = np.isclose(own, rest, rtol=1e-3)[~np.isnan(own) & (rest != 0)]
        if _TOTALS.fullmatch(label.strip(" :.")) or (
            len(sums) and sums.all() and len(values) > _FEW_VALUES
        ):
            place = column.place(np.arange(len(counts)) == code)
            problems.add(
                f"{place}: {quoted(label)} looks like a row of totals, not a class. Remove it."
            )


def check_classes(column: Column) -> None:
    """Refuse labels that are measurements. A few decimals, like half stars, are classes."""
    numbers = np.unique([number(value) for value in column.values[~column.missing]])
    most = min(_MOST_DECIMAL_CLASSES, max(_FEW_VALUES, len(column.codes) // 2))
    if len(numbers) > most and (numbers % 1 > 0).any():
        raise InputError(
            f"The label column {quoted(column.name)} holds {len(numbers):,} different decimal "
            "numbers, which are measurements and not classes. Group them into classes, or name "
            "another label_column."
        )
