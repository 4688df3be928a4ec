"""report.html: one file that needs nothing outside it. Its one script only sorts rows."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fl.report.figures import palette, render
from fl.report.html.charts import Chart, Charts
from fl.report.html.overviews import Overview, behind_leaderboards, overviews
from fl.report.load.rows import Row
from fl.report.spec import Figure, Report
from fl.report.tables.derived import WORST
from fl.report.tables.layout import EMPTY, TableLayout
from fl.report.tables.remark_lines import remarks_on

_UNFOLDED = 4
"""How many answers, and how many remarks, are visible at the top of the page.

The rest are folded.
"""


@dataclass(frozen=True)
class Detail:
    """The panel that opens when the reader clicks an entry."""

    anchor: str
    chart: Chart
    cells: tuple[Row, ...]


def to_html(
    manifest: Mapping[str, Any],
    report: Report,
    rows: Sequence[Row],
    tables: Mapping[str, tuple[str, list[TableLayout]]],
    pictures: Mapping[str, bytes],
) -> str:
    jinja = Environment(
        loader=PackageLoader("fl.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters["base64"] = lambda content: base64.b64encode(content).decode()
    jinja.filters["worst_first"] = _worst_first
    script = (files("fl.report.html") / "templates" / "sorting.js").read_text(encoding="utf-8")
    shown, verdicts = overviews(rows), report.named(Figure(kind="verdicts"))
    leading = [one for one in behind_leaderboards(shown, report, rows) if one.answer]
    shown.sort(key=lambda one: leading.index(one) if one in leading else len(leading))
    charts = Charts(sum(len(overview.subtable.entries) for overview in shown))
    return jinja.get_template("report.html.j2").render(
        name=manifest["name"],
        description=manifest["description"],
        statuses=Counter(row.status for row in rows),
        remarks=remarks_on(rows, ("attack", "defense")),
        overviews=[(overview, charts.by_attack(overview.subtable)) for overview in shown],
        answers=[(n, one.title, text) for n, one in enumerate(shown) if (text := one.answer)],
        unfolded=min(len(leading) or _UNFOLDED, _UNFOLDED),
        remarks_unfolded=_UNFOLDED,
        series=max(4, *(len(overview.heat.body) for overview in shown)),
        details=_details(shown, charts),
        tables=tables,
        figures=[(report.figures[name].title or name, png) for name, png in pictures.items()],
        inspected={row: render(verdicts, [row], ["png"])["png"] for row in report.inspected(rows)},
        script=script,
        script_digest=hashlib.sha256(script.encode()).digest(),
        palette=palette,
        empty=EMPTY,
    )


def _details(shown: Sequence[Overview], charts: Charts) -> dict[tuple[Row, ...], Detail]:
    """Build the panel of each entry.

    The key is the entry's cells, so declared tables find it too.
    """
    found: dict[tuple[Row, ...], Detail] = {}
    for overview in shown:
        for entry in overview.subtable.entries:
            if entry.cells not in found and any(row.result for row in entry.cells):
                words = (
                    f"{entry.key['defense']} under {entry.key['attack']}",
                    overview.subtable.caption,
                )
                chart = charts.of_entry(", ".join(filter(None, words)), entry.cells)
                found[entry.cells] = Detail(f"entry-{len(found)}", chart, entry.cells)
    return found


def _worst_first(layout: TableLayout) -> TableLayout:
    """Move the worst case to the first column, since a wide table's last ones are off screen."""
    order = sorted(range(len(layout.headers)), key=lambda at: layout.headers[at][0] != WORST)
    return replace(
        layout,
        headers=[layout.headers[at] for at in order],
        body=[(labels, [table_cells[at] for at in order]) for labels, table_cells in layout.body],
    )
