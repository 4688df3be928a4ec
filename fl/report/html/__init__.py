"""report.html: one file that needs nothing outside it, and holds its own downloads."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fl.report import palette
from fl.report.figures import render
from fl.report.formats.written import WrittenTable
from fl.report.html.charts import Chart, Charts
from fl.report.html.overviews import Overview, overviews
from fl.report.html.page_tables import misses, page_parts
from fl.report.load.rows import Row
from fl.report.mending import Remedy, remedy
from fl.report.spec import DEFAULT_TABLES, Figure, Report
from fl.report.tables.circumstances import troubles, what_happened
from fl.report.tables.entries import TableEntry
from fl.report.tables.layout import EMPTY
from fl.report.tables.names import Names, capitalised
from fl.report.tables.remark_lines import describer


@dataclass(frozen=True)
class Trouble:
    """Cells that went wrong in the same way."""

    which: str
    happened: str
    remedy: Remedy
    cells: Sequence[Row]


@dataclass(frozen=True)
class Detail:
    """The dialog that opens when the reader chooses an entry."""

    anchor: str
    title: str
    chart: Chart | None
    cells: Sequence[Row]
    """The cells that it lists."""
    troubles: Sequence[Trouble]


def to_html(
    results: Path,
    manifest: Mapping[str, Any],
    report: Report,
    rows: Sequence[Row],
    tables: Mapping[str, WrittenTable],
    figures: Mapping[str, Mapping[str, bytes]],
    summary: str,
) -> str:
    """Write the page. `figures` holds each figure's files by suffix, and `summary` is the CSV."""
    jinja = Environment(
        loader=PackageLoader("fl.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters["base64"] = _base64
    script = (files("fl.report.html") / "templates" / "page.js").read_text(encoding="utf-8")
    study, names, declared = manifest["name"], Names(report.names), report.tables or DEFAULT_TABLES
    shown, verdicts = overviews(study, rows, names), report.named(Figure(kind="verdicts"))
    charts = Charts(sum(len(overview.subtable.entries) for overview in shown))
    which = describer(rows, ("defense", "attack"), names)

    def troubles_of(cells: Iterable[Row]) -> list[Trouble]:
        return [
            Trouble(which(g), capitalised(what_happened(g)), remedy(results, manifest, g), g)
            for g in troubles(cells)
        ]

    details: dict[tuple[Row, ...], Detail] = {}
    for title, entry, has_chart in _entries(shown, tables.values()):
        if entry.cells not in details and (has_chart or entry.marks):
            finished = has_chart and any(row.result for row in entry.cells)
            details[entry.cells] = Detail(
                f"entry-{len(details)}",
                title,
                charts.of_entry(entry.cells) if finished else None,
                entry.cells if finished else (),
                troubles_of(entry.cells),
            )
    return jinja.get_template("report.html.j2").render(
        name=study,
        prefix=download_prefix(study),
        description=manifest["description"],
        statuses=Counter({row.id: row.status for row in rows}.values()),
        summary=summary,
        tables=[
            (name, table, page_parts(table, declared.get(name), not at), misses(table.subtables))
            for at, (name, table) in enumerate(tables.items())
        ],
        troubles=troubles_of(rows),
        overviews=[(overview, charts.by_attack(overview.subtable)) for overview in shown],
        styles=sorted({*range(4), *(style for one in shown for style in one.curves)}),
        details=details,
        figures=[(name, report.figures[name].title or name, f) for name, f in figures.items()],
        inspected={
            row: render(verdicts, [row], ("png", "pdf"), names=(study, row.id))
            for row in report.inspected(rows)
        },
        names=names,
        script=script,
        script_digest=hashlib.sha256(script.encode()).digest(),
        palette=palette,
        empty=EMPTY,
    )


def download_prefix(study: str) -> str:
    """Return the start of the names of a study's downloads, which is safe in LaTeX."""
    return re.sub(r"[^\w.+-]", "-", study)


def _base64(content: bytes | str) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


def _entries(
    shown: Sequence[Overview], tables: Iterable[WrittenTable]
) -> Iterable[tuple[str, TableEntry, bool]]:
    """Yield the page's entries, each with a title and whether it has curves of its own.

    The overviews come first, since each of their entries is one run over its seeds. An entry of
    another table shares the dialog of the entry that has the same cells.
    """
    for overview in shown:
        label, caption = overview.subtable.names.label, overview.subtable.caption
        for entry in overview.subtable.entries:
            attack = label("attack", entry.remark or entry.key["attack"])
            words = label("defense", entry.key["defense"]), attack, caption
            yield ", ".join(filter(None, words)), entry, True
    for table in (*(overview.written for overview in shown), *tables):
        for subtable in table.subtables:
            yield from ((table.title, entry, False) for entry in subtable.entries)
