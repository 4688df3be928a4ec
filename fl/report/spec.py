"""What a study may declare under `tables`, `figures` and `inspect`."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from fl.errors import InputError, unknown
from fl.report.load.axes import Arrangement, comparable, select, setting_of
from fl.report.load.metrics import CURVES, METRICS, METRICS_OF_CURVE
from fl.report.load.rows import ROLES, Row, planned_rows
from fl.report.published.own import OwnFigures
from fl.settings import registry
from fl.settings.schema import Settings, affecting
from fl.settings.server import Privacy, ServerOptimizer
from fl.settings.values import Share, Strict, validated
from fl.studies.study import about

MAX_PANELS = 48
MAX_INSPECTED = 24

RECORDS = {
    "ranking": ("gram_scores", "client_accuracy"),
    "ranks": (),
    "verdicts": (),
    "slous": ("slous",),
    "classes": ("classes",),
    "pca": ("update_pca", "slous"),
    "lambda_path": ("lambda_path",),
}
"""The kinds of figure that draw single cells, each with what those cells must record."""
KINDS = ("curves", "bars", "lines", "radar", "heatmap", *RECORDS)
_STYLES = {
    "xscale": ("curves", "lines"),
    "yscale": ("curves", "lines", "bars"),
    "highlight": ("curves", "lines", "bars", "radar"),
}
"""For each of these keys of a figure, the kinds of figure that accept it."""


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Strings = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Values = Annotated[tuple[str | bool | int | float | None, ...], BeforeValidator(_as_list)]


class Selection(Strict):
    """A choice of some of a study's cells."""

    grid: Strings = ()
    """The grids whose cells are selected. By default, all of them are."""
    filter: dict[str, Values] = {}
    """For each setting, the value or values that a cell must have."""

    def of(self, rows: Sequence[Row]) -> list[Row]:
        """Return the selected rows."""
        return select(rows, self.grid, self.filter)

    @property
    def axes(self) -> tuple[str, ...]:
        """The settings along which the selected cells are shown."""
        return ()


class Measure(Selection):
    """A column of a leaderboard: one metric under the worst of the attacks that it selects."""

    metric: str = "final_accuracy"
    versus: str | None = None


class Presentation(Selection):
    """The keys that tables and figures have in common."""

    title: str | None = None
    names: dict[str, str] = {}
    """The names to print in LaTeX and in figures, by id. They override the study's `names`."""
    decimals: Annotated[int, Field(ge=0, le=6)] | None = None
    width: Literal["column", "page"] | None = None
    """The width in a paper of two columns. The default is a column, if the content fits."""


class Significance(Strict):
    """The key `test` of a table."""

    against: str
    """The defense against which every other entry is tested."""


class Table(Presentation):
    rows: Annotated[Strings, Field(min_length=1)] = ("defense",)
    columns: Strings = ("attack",)
    split: Strings = ()
    metric: Annotated[Strings, Field(min_length=1)] = ("final_accuracy",)
    compare: str = "defense"
    """The axis along which the best entry is bold."""
    worst: bool = False
    versus: Strings = ()
    published: bool | PositiveInt = False
    breaks: Annotated[Share, Field(lt=1)] | None = None
    """A defense counts as broken when it is worse than `versus` by more than this."""
    measures: dict[str, Measure] = {}
    """The columns of a leaderboard, by heading. They replace the attack axis and `metric`."""
    order: str | None = None
    """The measure by which rows are sorted, best first."""
    test: Significance | None = None
    marks: bool = True
    """Whether entries that are not shown to be worse than the best get `≈` or `?`."""

    @field_validator("test", mode="before")
    @classmethod
    def _read_test(cls, given: Any) -> Any:
        if given is None or isinstance(given, Significance):
            return given
        if not isinstance(given, Mapping):
            raise InputError("'test' names a defense, as in `test: {against: fedavg}`.")
        return validated(Significance, given, "key of 'test'")

    @model_validator(mode="before")
    @classmethod
    def _read_measures(cls, given: Any) -> Any:
        declared = given.get("measures")
        if not declared or not isinstance(declared, Mapping):
            return given
        measures = {str(k): _parsed(Measure, v, f"Measure '{k}'") for k, v in declared.items()}
        return {"columns": (), **given, "measures": measures}

    def of(self, rows: Sequence[Row]) -> list[Row]:
        chosen = super().of(rows)
        measured = {row for measure in self.measures.values() for row in measure.of(chosen)}
        return [row for row in chosen if row in measured or not self.measures]

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self.rows, *self.columns, *self.split)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in (*self.metric, *(measure.metric for measure in self.measures.values())):
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
        if self.order is not None and self.order not in self.measures:
            raise unknown("measure in 'order':", self.order, self.measures)
        if self.measures:
            taken = self.model_fields_set & {"metric", "worst", "versus", "published"}
            taken |= {a for a in self.axes if setting_of(a) in ("attack", "metric")}
            if taken:
                raise InputError(f"'{min(taken)}' has no place in a table with 'measures'.")
            if any(m.versus for m in self.measures.values()) and "defense" not in self.axes:
                raise InputError("'versus' needs 'defense' among the rows or columns.")
        needs = {"worst": "attack", **dict.fromkeys(("versus", "published", "test"), "defense")}
        for key, axis in needs.items():
            if getattr(self, key) and axis not in (*self.rows, *self.columns):
                raise InputError(f"'{key}' needs '{axis}' among the rows or columns.")
        if self.test and "seed" in self.axes:
            raise InputError("'test' pairs the seeds of each entry, so 'seed' cannot be an axis.")
        if self.breaks is not None and not (self.versus and "malicious" in self.columns):
            raise InputError("'breaks' needs 'versus', and 'malicious' among the columns.")
        if self.breaks is not None and len(self.metric) > 1:
            raise InputError("'breaks' needs a single 'metric'.")
        if "compare" in self.model_fields_set and self.compare not in (*self.rows, *self.columns):
            raise InputError(f"'compare' names '{self.compare}', which is no row or column.")
        return self


class Figure(Presentation):
    kind: str = "curves"
    metric: str | None = None
    """What to draw. The default is accuracy by round in curves, and final accuracy elsewhere."""
    series: Annotated[Strings, Field(min_length=1)] = ("defense",)
    x: Annotated[Strings, Field(min_length=1)] = ("attack",)
    panels: Strings = ()
    reference: Selection | None = None
    """Cells that are drawn as a black curve in every panel whose settings they share."""
    published: bool = False
    """Draw the paper's figure for each curve that has its setting."""
    labels: Strings = ()
    """The names of the classes."""
    space: Literal["updates", "slous", "both"] = "both"
    xscale: Literal["linear", "log"] = "linear"
    yscale: Literal["linear", "log"] = "linear"
    highlight: Strings | None = None
    """The defenses that are drawn in bold. By default, those from plugins are."""

    @field_validator("reference", mode="before")
    @classmethod
    def _read_reference(cls, given: Any) -> Any:
        return _parsed(Selection, given, "Its reference") if isinstance(given, Mapping) else given

    @property
    def shown(self) -> str:
        """The name of the metric that is drawn."""
        return self.metric or ("accuracy" if self.kind == "curves" else "final_accuracy")

    @property
    def inner(self) -> tuple[str, ...]:
        """The axes that vary within a panel."""
        if self.kind in RECORDS:
            return ()
        return self.series if self.kind == "curves" else (*self.series, *self.x)

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self.inner, *self.panels)

    def of(self, rows: Sequence[Row]) -> list[Row]:
        chosen = super().of(rows)
        return first_seed(chosen, self) if self.kind in RECORDS else chosen

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind not in KINDS:
            raise unknown("kind of figure", self.kind, KINDS)
        known = CURVES if self.kind == "curves" else METRICS
        if self.shown not in known:
            raise unknown(f"metric for {self.kind}:", self.shown, known)
        keys: dict[str, tuple[str, ...]] = {
            "curves": ("metric", "series", "reference", "published")
        }
        keys |= dict.fromkeys(("bars", "lines", "radar", "heatmap"), ("metric", "series", "x"))
        own = {**keys, "slous": ["labels"], "classes": ["labels"]}
        own |= {"pca": ["space"], "lambda_path": ["space"]}
        usable = {"kind", "grid", "filter", "panels", *own.get(self.kind, ())}
        usable |= {"title", "names", "decimals", "width"}
        usable |= {key for key, kinds in _STYLES.items() if self.kind in kinds}
        if unusable := sorted(self.model_fields_set - usable):
            raise InputError(f"'{unusable[0]}' has no meaning in a figure of kind {self.kind}.")
        if self.published and self.shown not in METRICS_OF_CURVE:
            raise InputError(f"'published' has no meaning in a curve of {self.shown}.")
        return self


def first_seed(rows: list[Row], selection: Selection) -> list[Row]:
    """Keep only the rows of the first seed, unless the selection names `seed`.

    This is for figures that draw each cell by itself.
    """
    if "seed" in (*selection.filter, *selection.axes):
        return rows
    return [row for row in rows if row.seed == rows[0].seed]


DEFAULT_TABLES = {
    "accuracy": Table(title="Accuracy by defense and attack"),
    "backdoors": Table(title="Backdoor success", metric=("attack_success",)),
    "lifespan": Table(title="Backdoor lifespan", metric=("lifespan",)),
    "detection": Table(title="Detection rates", metric=("tpr", "fpr")),
    "privacy": Table(title="Privacy spent", metric=("epsilon",)),
}
"""The tables of a study that declares none.

The first is always written, and each of the others only if some cell has a value for it.
"""
APPENDIX = "tuning"
"""The name of the table of ranges and choices, which every tuned study gets."""


@dataclass(frozen=True)
class Report:
    """All that a study declares about its report."""

    tables: dict[str, Table]
    figures: dict[str, Figure]
    inspect: list[Selection]
    published: OwnFigures | None
    names: dict[str, str]

    def named(self, declared: "P") -> "P":
        """Return the table or figure with the study's `names` added to its own."""
        return declared.model_copy(update={"names": self.names | declared.names})

    def inspected(self, rows: Sequence[Row]) -> list[Row]:
        """Return the cells whose verdicts the page shows round by round."""
        chosen = (row for each in self.inspect for row in first_seed(each.of(rows), each))
        return list({row.id: row for row in chosen}.values())

    def cells_with_drawn_arrays(self, rows: Sequence[Row]) -> list[Row]:
        """The cells whose arrays a figure or the page draws."""
        figures = [figure for figure in self.figures.values() if figure.kind in RECORDS]
        return [*self.inspected(rows), *(row for figure in figures for row in figure.of(rows))]

    def selections(self) -> Iterator[tuple[str, Selection]]:
        """Yield every selection of cells, with the words that name it in an error message."""
        for name, table in self.tables.items():
            yield f"table '{name}'", table
            for heading, measure in table.measures.items():
                yield f"measure '{heading}' of table '{name}'", measure
        for name, figure in self.figures.items():
            yield f"figure '{name}'", figure
            if figure.reference:
                yield f"the reference of figure '{name}'", figure.reference
        yield from ((f"inspect entry {i}", each) for i, each in enumerate(self.inspect, 1))


S = TypeVar("S", bound=Selection)
P = TypeVar("P", bound=Presentation)


def read_report(manifest: Mapping[str, Any]) -> Report:
    study, declared = f"Study {manifest['name']}", manifest["report"]
    inspect = [
        _parsed(Selection, entry, f"{study}, inspect entry {number}")
        for number, entry in enumerate(_as_list(declared.get("inspect", [])), 1)
    ]
    tables = _by_name(Table, declared.get("tables", {}), study, "table")
    if "searches" in manifest and APPENDIX in map(str.casefold, tables):
        raise InputError(f"{study}: `tune` writes the table '{APPENDIX}'. Rename your own.")
    figures = _by_name(Figure, declared.get("figures", {}), study, "figure")
    names = _parsed(Presentation, {"names": declared.get("names", {})}, study).names
    if "published" not in declared:
        return Report(tables, figures, inspect, None, names)
    with about(f"{study}, {declared['published']['file']}"):
        for name, table in tables.items():
            if not isinstance(table.published, bool):
                raise InputError(
                    f"The table '{name}' asks for FedGraM's table {table.published}, but the "
                    "study's own figures take the place of FedGraM's. Write 'published: true'."
                )
        return Report(tables, figures, inspect, OwnFigures.of(declared["published"]), names)


def _by_name(schema: type[S], declared: Any, study: str, what: str) -> dict[str, S]:
    if not isinstance(declared, Mapping):
        raise InputError(f"{study}: '{what}s' must map each {what}'s name to its declaration.")
    for name in map(str, declared):
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise InputError(
                f"{study}: the {what} name '{name}' cannot name a file. Use letters, digits, "
                "'-', '.' and '_', and put other text in 'title'."
            )
    if len({str(name).casefold() for name in declared}) < len(declared):
        raise InputError(f"{study}: two {what}s have names that differ only in case.")
    return {
        str(name): _parsed(schema, {} if given is None else given, f"{study}, {what} '{name}'")
        for name, given in declared.items()
    }


def _parsed(schema: type[S], given: Any, place: str) -> S:
    try:
        if not isinstance(given, Mapping):
            raise InputError(f"It must be a mapping, not {given!r}.")
        return validated(schema, given, "key")
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def check(manifest: Mapping[str, Any]) -> None:
    """Refuse declarations that cannot be drawn, before any cell is trained.

    A declaration that selects no cell only gives a warning, since an override on the command line
    can leave it empty.
    """
    report, rows = read_report(manifest), planned_rows(manifest)
    axes = {axis for row in rows for axis in row.axes} | (
        Settings.model_fields.keys() - affecting("runtime")
    )
    for role, entry in ((r, entry) for r in ("attack", "defense") for entry in registry.entries(r)):
        axes |= {f"{role}.{parameter}" for parameter in entry.value.model_fields}
    for group, schema in (("server_optimizer", ServerOptimizer), ("dp", Privacy)):
        axes |= {f"{group}.{parameter}" for parameter in schema.model_fields.keys() - {"name"}}
    for place, selection in report.selections():
        try:
            _check_names(selection, rows, axes, bool(manifest.get("overrides")))
            if isinstance(selection, Figure):
                _check_figure(selection, selection.of(rows))
            if isinstance(selection, Table) and not manifest.get("overrides"):
                _check_test(selection, selection.of(rows))
        except InputError as error:
            raise InputError(f"Study {manifest['name']}, {place}: {error}") from None
        if not selection.of(rows):
            print(f"Warning: in {manifest['name']}, {place} selects no cell.", file=sys.stderr)
    if report.published:
        with about(f"Study {manifest['name']}, {report.published.file}"):
            report.published.check(rows, axes, bool(manifest.get("overrides")))
    if (count := len(report.inspected(rows))) > MAX_INSPECTED:
        raise InputError(
            f"Study {manifest['name']}: 'inspect' names {count} cells, and a page holds "
            f"{MAX_INSPECTED}. Narrow its entries."
        )


def _check_names(selection: Selection, rows: list[Row], axes: set[str], overridden: bool) -> None:
    grids = {grid for row in rows for grid in row.grids}
    for grid in selection.grid:
        if grid not in grids:
            raise unknown("grid", grid, grids)
    placeable = axes | {"metric"} if isinstance(selection, Table) else axes
    for axis in (*selection.filter, *selection.axes):
        if axis not in (axes if axis in selection.filter else placeable):
            raise unknown("setting", axis, axes)
        if selection.axes.count(axis) > 1:
            raise InputError(f"'{axis}' is used as an axis twice.")
    methods = [(role, name) for role in ROLES for name in selection.filter.get(role, ())]
    methods += [("defense", name) for name in _as_list(getattr(selection, "versus", None) or ())]
    methods += [("defense", name) for name in getattr(selection, "highlight", None) or ()]
    for role, name in methods:
        held = {row.axes[role] for row in rows}
        if not overridden and comparable(name) not in map(comparable, held):
            raise unknown(f"{role} of this study:", name, filter(None, held))


def _check_test(table: Table, rows: list[Row]) -> None:
    if table.test and rows:
        labels = [label for (label,) in Arrangement(rows, table.axes).groups(["defense"])]
        if comparable(table.test.against) not in map(comparable, labels):
            raise unknown("defense of this table in 'test':", table.test.against, labels)


def _check_figure(figure: Figure, rows: list[Row]) -> None:
    for record in RECORDS.get(figure.kind, ()):
        if any(f'"{record}"' not in row.settings["record"] for row in rows):
            raise InputError(f"Its cells need `record: [{', '.join(RECORDS[figure.kind])}]`.")
    if figure.kind == "lines" and figure.xscale == "log":
        values = {row.axes.get(axis) for row in rows for axis in figure.x}
        if len(figure.x) > 1 or not all(isinstance(v, int | float) and v > 0 for v in values):
            raise InputError("'xscale: log' needs one setting as 'x', whose values are above 0.")
    arrangement = Arrangement(rows, figure.axes)
    outer = (*figure.panels, *arrangement.extra)
    if (count := len(arrangement.groups(outer))) > MAX_PANELS:
        raise InputError(
            f"It would have {count} panels, one for each {', '.join(outer)}; the limit is "
            f"{MAX_PANELS}. Narrow its filter."
        )
