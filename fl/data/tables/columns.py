"""Decide what a table's columns hold: numbers, categories, or names of classes and clients."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fl.data.errors import Problems, names, quoted
from fl.data.tables.reader import Table
from fl.errors import InputError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "<na>"})
"""The ways to write a gap, in lower case."""
MAX_NAME_LENGTH = 100
"""The most characters in a label or a client's name."""

PLAIN_NUMBER = str.maketrans("\N{MINUS SIGN}－．,", "--..")
"""Turns a decimal comma, and typographic or full-width signs, into what Python reads."""

_FEW_VALUES = 10
"""A column of numbers and words with no more values than this, like 1, 2 and `more`, is text."""
_RARE_WORDS = 0.2
_TRUTH = {"false": 0.0, "true": 1.0}
_LARGEST = float(np.finfo(np.float32).max)
_MOST_DECIMAL_CLASSES = 50
_WHOLE = re.compile(r"([-+]?)([0-9]+)([.,]0*)?")
_THOUSAND = re.compile(r"[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[0-9]{1,3}([\s,.'’][0-9]{3})+([.,][0-9]+)?")
_ACCOUNTING = re.compile(r"\([0-9][0-9.,]*\)|[0-9][0-9.,]*-")
_DECORATED = re.compile(r"[^0-9]{0,8}[0-9][0-9.,:/\sT-]*[^0-9]{0,12}")
"""A number with a unit, a currency or a bound; also a date or a time."""
_CODE = re.compile(r"(?!(USD|EUR|GBP|CHF|JPY|CNY|INR)[0-9])[^\W\d]+[_#-]?[0-9]+")
"""A code such as P0042, which is a name and not an amount."""
_TOTALS = re.compile(
    r"(grand |sub-?)?totals?|sum|summe|somme|suma|totale|totaal|gesamt|mean|average|avg", re.I
)


def numbers_in(texts: Iterable[str]) -> np.ndarray:
    """Return the value of each text, or NaN if it has none. The decimal mark may be a comma."""
    return np.array([_number(text) for text in texts], float)


def _number(text: str) -> float:
    try:
        value = float(text.translate(PLAIN_NUMBER))
    except ValueError:
        return _TRUTH.get(text.lower(), math.nan)
    # Python would read 14_23 as 1423.
    return value if abs(value) <= _LARGEST and "_" not in text else math.nan


class Column:
    """One column of a table, held as its distinct values in the order of their first rows."""

    def __init__(self, table: Table, position: int) -> None:
        self.table, self.name = table, table.header[position]
        self.codes, values = pd.factorize(table.fields[:, position].astype(object))
        """Each row's position in `values`."""
        self.values: np.ndarray = values
        self.missing = np.array([value.lower() in MISSING for value in values], bool)

    def place(self, chosen: np.ndarray, first_only: bool = False) -> str:
        """Say for a message where the values are that a mask over `values` chooses."""
        rows = chosen[self.codes]
        if first_only:
            rows &= rows.cumsum() == 1
        return f"{self.table.place(rows)}, column {quoted(self.name)}"


def read_features(
    table: Table,
    positions: Iterable[int],
    problems: Problems,
    remarks: list[str],
    objections: dict[str, str],
) -> pd.DataFrame:
    """Return the columns at `positions` as floats or categories, with NaN for a gap.

    A column of amounts or dates that would be read as categories is added to `objections`.
    """
    marks = DecimalMarks(table.delimiter)
    features: dict[str, np.ndarray | pd.Categorical] = {}
    for position in positions:
        column = Column(table, position)
        numbers = numbers_in(column.values)
        numeric = ~np.isnan(numbers)
        words = ~numeric & ~column.missing
        word_rows, number_rows = words[column.codes].sum(), numeric[column.codes].sum()
        check_number_forms(column, words, problems, ", or add the column to ignore_columns")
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


def check_number_forms(
    column: Column, words: np.ndarray, problems: Problems, other_cure: str = ""
) -> None:
    """Refuse a column if most of its `words` are numbers in a form that we do not read."""
    for form, problem in (
        (_GROUPED, "has a thousands separator. Save numbers without it"),
        (_ACCOUNTING, "may be a negative number. Write it with a minus in front"),
    ):
        written = _matching(column, words, form)
        if written.sum() > words.sum() / 2:
            example = quoted(column.values[written][0])
            problems.add(f"{column.place(written)}: {example} {problem}{other_cure}.")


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
    """Return the groups of values that differ only in case or by a full stop at the end."""
    groups = defaultdict(list)
    for value in dict.fromkeys(values):
        # Single letters may well differ by case alone.
        groups[value.casefold().rstrip(".") if len(value) > 1 else value].append(value)
    return [group for group in groups.values() if len(group) > 1]


class DecimalMarks:
    """Checks that a table's numbers have one decimal mark, and that it cannot mark thousands.

    `1,200` is ambiguous until another number, such as `0,5`, shows what the comma means. A point
    needs no such proof, except between semicolons, which are usual where points mark thousands.
    """

    def __init__(self, delimiter: str) -> None:
        self._proven = set() if delimiter == ";" else {"."}
        self._examples: dict[str, str] = {}

    def see(self, column: Column, numeric: np.ndarray) -> None:
        """Take note of those values of the column that the mask `numeric` chooses."""
        for mark in ".,":
            marked = numeric & np.array([mark in value for value in column.values], bool)
            texts = column.values[marked]
            if len(texts) and mark not in self._examples:
                self._examples[mark] = f"{column.place(marked, first_only=True)}: {texts[0]!r}"
            if not all(map(_THOUSAND.fullmatch, texts)):
                self._proven.add(mark)

    def check(self, problems: Problems) -> None:
        if len(self._examples) == 2:
            problems.add(
                f"{' and '.join(self._examples.values())} have different decimal marks. Save "
                "numbers with one, and without thousands separators."
            )
        elif unproven := self._examples.keys() - self._proven:
            problems.add(
                f"{self._examples[unproven.pop()]} may have a decimal mark or a thousands "
                "separator. Save it with commas between fields and points in numbers."
            )


def read_names(
    column: Column, problems: Problems, remarks: list[str], are_clients: bool = False
) -> np.ndarray:
    """Return each row's label or client. 3 and 3.0 are one name, but 01 and 001 are two."""
    tidy = np.array([_tidy(value) for value in column.values], object)
    missing = _missing_names(column, tidy, are_clients, remarks)
    spanning = np.array(["\n" in value for value in column.values], bool)
    long = np.array([len(name) > MAX_NAME_LENGTH for name in tidy], bool)
    gap = "the value is missing. Fill it in, or remove the row"
    if words := [word for word in tidy[missing] if word]:
        gap += f". If {names(words)} is a name and not a gap, spell it another way"
    for faulty, problem in (
        (missing, gap),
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
                f"{column.place(tidy == other, first_only=True)}: {quoted(other)} is spelled "
                f"{quoted(first)} on l{column.place(tidy == first, first_only=True)[1:]}. Spell it "
                "one way throughout."
            )
    tidy[~usable] = ""
    return tidy.astype(str)[column.codes]


def _missing_names(
    column: Column, values: np.ndarray, are_clients: bool, remarks: list[str]
) -> np.ndarray:
    """Return a mask of the values that are gaps. A word such as `NA` or `-` may also be a name.

    It is a name if it is written like the other names, as `-` beside `+` or `NA` beside `EU`.
    Among names that are not all numbers, it is also one if it is in several rows, and it either
    names a client or is one of only two classes.
    """
    missing = np.array([value.lower() in MISSING for value in values], bool)
    others = values[~missing]
    shapes = [_shape(other) for other in others]
    could_be_name = (are_clients or len(values) == 2) and np.isnan(numbers_in(others)).any()
    for at in np.flatnonzero(missing & (values != "")):
        word, count = values[at], np.count_nonzero(column.codes == at)
        alike = shapes.count(_shape(word)) > (len(others) / 2 if word.isalpha() else 0)
        missing[at] = not (alike or (could_be_name and count > 1))
        if not missing[at] and not (alike and word == "-"):
            remarks.append(
                f"In the column {quoted(column.name)}, {quoted(word)} is read as a name. If it "
                f"marks a gap, fill in or remove its rows ({count:,})."
            )
    return missing


def _shape(name: str) -> str:
    """Return how a name is written: `AA` for `EU`, `a` for `b`, and `-` for `+` or `++`."""
    if not any(map(str.isalnum, name)):
        return "-"
    return "".join("A" if c.isupper() else "a" if c.islower() else c for c in name)


def check_summary_rows(labels: Column, numbers: pd.DataFrame, problems: Problems) -> None:
    """Refuse a row of totals, units or notes, whose label would become a class of its own.

    Only labels that come at most once in each file are suspects. `numbers` has the numeric columns.
    """
    values, files = numbers.to_numpy(), labels.table.files
    files = np.zeros(len(values)) if files is None else files
    counts = np.bincount(labels.codes)
    most = len(np.unique(files))
    for code in np.flatnonzero(counts <= most) if np.median(counts) > 1 else ():
        label, rows = labels.values[code], labels.codes == code
        if labels.missing[code] or len(np.unique(files[rows])) < counts[code]:
            continue
        in_file = files == files[rows][0]
        own, rest = values[rows][0], values[in_file & ~rows]
        total = np.nansum(rest, 0)
        sums = np.isclose(own, total, rtol=1e-3)[~np.isnan(own) & (total != 0)]
        at_an_end = rows[in_file][[0, -1]].any()
        words = labels.table.fields[rows][0] if at_an_end else [label]
        if any(_TOTALS.fullmatch(word.strip(" :.")) for word in words) or (
            len(sums) and sums.all() and len(rest) >= _FEW_VALUES
        ):
            kind = "totals"
        elif at_an_end and len(own) and np.isnan(own).all():
            kind = "units or notes"
        else:
            continue
        problems.add(
            f"{labels.place(labels.values == label)}: {quoted(label)} looks like a row of {kind}, "
            "not a class. Remove it."
        )


def check_classes(column: Column) -> None:
    """Refuse labels that are measurements. A few decimals, like half stars, are classes."""
    numbers = np.unique(numbers_in(column.values[~column.missing]))
    most = min(_MOST_DECIMAL_CLASSES, max(_FEW_VALUES, len(column.codes) // 2))
    if len(numbers) > most and (numbers % 1 > 0).any():
        raise InputError(
            f"The label column {quoted(column.name)} holds {len(numbers):,} different decimal "
            "numbers, which are measurements and not classes. Group them into classes, or name "
            "another label_column."
        )
