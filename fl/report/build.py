"""Writing a study's folder: summary.csv, tables/, figures/ and report.html."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fl.files import atomic, write_json
from fl.report.formats.latex import to_latex
from fl.report.formats.markdown import to_markdown
from fl.report.formats.spreadsheet import table_csv, to_csv
from fl.report.load.plugin_metrics import load_metrics
from fl.report.load.rows import Row, read_rows
from fl.report.load.summary import summary_records
from fl.report.published import scoreboard, scoreboard_files
from fl.report.spec import APPENDIX, DEFAULT_TABLES, Report, read_report
from fl.report.tables import tuning
from fl.report.tables.layout import TableLayout, lay_out
from fl.report.tables.names import Names, TypedNames
from fl.report.tables.subtables import subtables_of
from fl.store.folder import CellFolder

_RECORD = ".written.json"
"""The file that lists what earlier reports wrote into a folder, with a digest of each file."""


Tables = dict[str, tuple[str, list[TableLayout]]]
"""The title and the laid-out subtables of each table, by the table's name."""


def write_study(results: Path, manifest: Mapping[str, Any], *, figures: bool = True) -> str:
    """Rebuild the study's files and the scoreboard, and return the study's tables as Markdown."""
    folder = results / manifest["name"]
    load_metrics(results, manifest)
    report, rows = read_report(manifest), read_rows(results, manifest)
    records = summary_records(rows)
    _write(folder / "summary.csv", to_csv(records, list(records[0])).encode())
    changes = ", ".join(f"{k}={v}" for k, v in manifest.get("overrides", {}).items())
    title_suffix = f" (run with {changes})" if changes else ""
    title_suffix += (
        " (as it last ran; its file has changed since)" if manifest.get("outdated") else ""
    )
    tables = _write_tables(folder / "tables", manifest, report, rows, title_suffix)
    write_scoreboard(results)
    if figures:
        from fl.report.figures import render
        from fl.report.html import to_html

        files: dict[str, bytes] = {}
        for name, figure in report.figures.items():
            title = (figure.title or "") + title_suffix
            titled = report.named(figure).model_copy(update={"title": title})
            drawn = render(
                titled, rows, ("png", "pdf", "tex"), report.published, (folder.name, name)
            )
            files |= {f"{name}.{kind}": content for kind, content in drawn.items()}
        _replace_all(folder, "figures", {f"figures/{name}": data for name, data in files.items()})
        pictures = {name: files[f"{name}.png"] for name in report.figures}
        _write(folder / "report.html", to_html(manifest, report, rows, tables, pictures).encode())
    return "\n".join(to_markdown(*table) for table in tables.values())


def drawn_arrays(results: Path, manifest: Mapping[str, Any]) -> list[Path]:
    """List the .npz files that the figures and the page draw, or that plugin metrics may read."""
    has_metrics, rows = load_metrics(results, manifest), read_rows(results, manifest)
    drawn = read_report(manifest).cells_with_drawn_arrays(rows)
    files = [file for row in drawn for file in (row.folder.clients, row.folder.records)]
    if has_metrics:
        files += [file for row in rows for file in (row.folder.clients, row.folder.answers)]
    return [file for file in files if CellFolder(file.parent).has(file)]


def _write_tables(
    folder: Path,
    manifest: Mapping[str, Any],
    report: Report,
    rows: Sequence[Row],
    title_suffix: str,
) -> Tables:
    tables: Tables = {}
    files: dict[str, bytes] = {}

    def add_files(
        name: str, printed: list[TableLayout], csv: str, width: str | None = None
    ) -> None:
        title, label = tables[name][0], f"{folder.parent.name}:{name}"
        files[f"{name}.md"] = to_markdown(*tables[name]).encode()
        files[f"{name}.tex"] = to_latex(title, printed, label, width).encode()
        files[f"{name}.csv"] = csv.encode()

    for name, table in (report.tables or DEFAULT_TABLES).items():
        subtables = subtables_of(table, rows, report.published)
        optional = not report.tables and name != "accuracy"
        if optional and not any(
            entry.values for subtable in subtables for entry in subtable.entries
        ):
            continue
        title, names = (table.title or name) + title_suffix, Names(report.named(table).names)
        tables[name] = title, [lay_out(subtable, decimals=table.decimals) for subtable in subtables]
        printed = [lay_out(subtable, names, table.decimals) for subtable in subtables]
        add_files(name, printed, table_csv(subtables), table.width)
    if "searches" in manifest:
        records = tuning.appendix_records(manifest)
        typed, printed = (
            tuning.appendix_layouts(manifest, records, names)
            for names in (TypedNames(), Names(report.names))
        )
        tables[APPENDIX] = tuning.TITLE + title_suffix, typed
        add_files(APPENDIX, printed, to_csv(records, tuning.FIELDS))
    _replace_all(folder.parent, "tables", {f"tables/{name}": data for name, data in files.items()})
    return tables


def write_scoreboard(results: Path) -> None:
    """Write the scoreboard, or remove it if no cell has the setting of the FedGraM paper."""
    scores = scoreboard.scores(results)
    files = scoreboard_files.files(scores) if scores else {}
    _replace_all(results, "scoreboard", {name: text.encode() for name, text in files.items()})


def _replace_all(folder: Path, kind: str, files: Mapping[str, bytes]) -> None:
    """Write a folder's generated files of one kind, such as `tables`, and remove the outdated ones.

    A file is removed only if a report wrote it and nobody has edited it since. The names in `files`
    may include a subfolder.
    """
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        record = {}
    known, own = record.get(kind, {}), folder / kind if (folder / kind).is_dir() else folder
    # Look at the folder's files, not the record's names: someone else's record could name any path.
    for path in filter(Path.is_file, own.glob("*")):
        name = path.relative_to(folder).as_posix()
        if name in known and name not in files and _digest(path.read_bytes()) == known[name]:
            path.unlink()
    for name, content in files.items():
        _write(folder / name, content)
    written = {name: _digest(content) for name, content in sorted(files.items())}
    if written != known:
        write_json(folder / _RECORD, record | {kind: written})


def _write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
