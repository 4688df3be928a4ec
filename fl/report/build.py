"""Writing a study's folder: summary.csv, tables/, figures/ and report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fl.report import scoreboard, scoresheet
from fl.report.cells import Row, read_rows
from fl.report.latex import to_latex
from fl.report.layout import Layout, lay_out
from fl.report.markdown import to_markdown
from fl.report.names import Names
from fl.report.own_metrics import load_metrics
from fl.report.spec import DEFAULT_TABLES, Report, read_report
from fl.report.spreadsheet import table_csv, to_csv
from fl.report.summary import summary_records
from fl.report.tables import parts_of
from fl.report.writing import replace_all, write

Tables = dict[str, tuple[str, list[Layout]]]
"""By name, each table's title and parts."""


def write_study(results: Path, manifest: Mapping[str, Any], *, figures: bool = True) -> str:
    """Rebuild the study's files and the scoreboard, and return the study's tables as Markdown."""
    folder = results / manifest["name"]
    load_metrics(results, manifest)
    report, rows = read_report(manifest), read_rows(results, manifest)
    records = summary_records(rows)
    write(folder / "summary.csv", to_csv(records, list(records[0])).encode())
    changes = ", ".join(f"{k}={v}" for k, v in manifest.get("overrides", {}).items())
    proviso = f" (run with {changes})" if changes else ""
    proviso += " (as it last ran; its file has changed since)" if manifest.get("outdated") else ""
    tables = _write_tables(folder / "tables", report, rows, proviso)
    _write_scoreboard(results)
    if figures:
        from fl.report.figures import render
        from fl.report.page import to_html

        files: dict[str, bytes] = {}
        for name, figure in report.figures.items():
            title = (figure.title or "") + proviso
            titled = report.named(figure).model_copy(update={"title": title})
            drawn = render(
                titled, rows, ("png", "pdf", "tex"), report.published, (folder.name, name)
            )
            files |= {f"{name}.{kind}": content for kind, content in drawn.items()}
        replace_all(folder, "figures", {f"figures/{name}": data for name, data in files.items()})
        pictures = {name: files[f"{name}.png"] for name in report.figures}
        write(folder / "report.html", to_html(manifest, report, rows, tables, pictures).encode())
    return "\n".join(to_markdown(*table) for table in tables.values())


def drawn_arrays(results: Path, manifest: Mapping[str, Any]) -> list[Path]:
    """The .npz files that the study's figures and page draw, or its own metrics may read."""
    has_metrics, rows = load_metrics(results, manifest), read_rows(results, manifest)
    drawn = read_report(manifest).drawn_singly(rows)
    files = [file for row in drawn for file in (row.folder.clients, row.folder.records)]
    if has_metrics:
        files += [file for row in rows for file in (row.folder.clients, row.folder.answers)]
    return [file for file in files if file.exists()]


def _write_tables(folder: Path, report: Report, rows: Sequence[Row], proviso: str) -> Tables:
    tables: Tables = {}
    files = {}
    for name, table in (report.tables or DEFAULT_TABLES).items():
        parts = parts_of(table, rows, report.published)
        optional = not report.tables and name != "accuracy"
        if optional and not any(entry.values for part in parts for entry in part.entries):
            continue
        title, names = (table.title or name) + proviso, Names(report.named(table).names)
        tables[name] = title, [lay_out(part, decimals=table.decimals) for part in parts]
        printed = [lay_out(part, names, table.decimals) for part in parts]
        files[f"{name}.md"] = to_markdown(*tables[name]).encode()
        files[f"{name}.tex"] = to_latex(
            title, printed, f"{folder.parent.name}:{name}", table.width
        ).encode()
        files[f"{name}.csv"] = table_csv(parts).encode()
    replace_all(folder.parent, "tables", {f"tables/{name}": data for name, data in files.items()})
    return tables


def _write_scoreboard(results: Path) -> None:
    """Results with no cell of the FedGraM paper get none, and lose the one that they had."""
    scores = scoreboard.scores(results)
    files = scoresheet.files(scores) if scores else {}
    replace_all(results, "scoreboard", {name: text.encode() for name, text in files.items()})
