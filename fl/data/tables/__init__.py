"""Tables of features, text or published figures. The modules in this package load pandas."""

from pathlib import Path

DELIMITED = (".csv", ".tsv", ".txt", ".data", ".dat", ".tab")
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".parquet", ".xlsx")


def suffix_of(path: Path) -> str:
    """Return the suffix that names a file's format, such as `.csv` for `train.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    return suffix_of(path) in SUFFIXES


def tables_in(folder: Path) -> list[Path]:
    """List a folder's tables, without hidden files and Excel's lock files (`~$train.xlsx`)."""
    return sorted(file for file in folder.glob("[!.~]*") if is_table(file) and file.is_file())
